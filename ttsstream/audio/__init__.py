"""From audio files to the waveform that features are made of: the decoders and the transforms."""

"""From audio files to the waveform that features are made of: decoding, storing, levels, segments and hooks."""

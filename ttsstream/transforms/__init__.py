"""What changes the waveform before its features are made."""

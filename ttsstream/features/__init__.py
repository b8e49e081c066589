"""The signal processing: arrays in, arrays out."""

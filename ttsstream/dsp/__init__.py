"""The signal processing kernels: arrays in, arrays out."""

# Adapts the fastpitch preset to 44,100 Hz, by doubling the FFT size, the hop and the window.
extends: fastpitch
audio:
  sample_rate: 44100
mel:
  n_fft: 2048
  hop_length: 512
  win_length: 2048
  fmax: null

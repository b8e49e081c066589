# FastPitch at 44,100 Hz, with the FFT, the hop and the window doubled.
extends: fastpitch
audio:
  sample_rate: 44100
mel:
  n_fft: 2048
  hop_length: 512
  win_length: 2048
  fmax: null

# What BigVGAN's bigvgan_v2_24khz_100band_256x computes.
extends: hifigan
audio:
  sample_rate: 24000
mel:
  n_mels: 100
  fmax: null
segment:
  samples: 65536
  level: segment
  whole_frames: true

# Matches BigVGAN's configuration bigvgan_v2_24khz_100band_256x.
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

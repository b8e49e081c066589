# Matches HiFi-GAN's configuration config_v1. The batch has random segments of audio and no text.
audio:
  peak: 0.95
mel:
  center: false
  epsilon: 1.0e-9
f0: {track: false, scale: none, fmin: 80}
energy: {kind: none}
prior: {kind: none}
text: {symbols: none}
segment:
  samples: 8192
  held_out: whole
batch:
  audio: true

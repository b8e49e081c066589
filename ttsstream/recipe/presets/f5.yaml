# Matches F5-TTS's configuration F5TTS_v1_Base, which uses Vocos's mel.
# The batch has no token ids, because the F5 model looks up the characters itself.
audio:
  sample_rate: 24000
  resampler: sinc
mel:
  n_mels: 100
  fmax: null
  scale: htk
  norm: none
f0: {track: false, scale: none, fmin: 80}
energy: {kind: none}
prior: {kind: none}
text: {symbols: none}
select:
  min_seconds: 0.3
  max_seconds: 30

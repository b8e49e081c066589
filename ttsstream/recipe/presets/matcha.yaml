# Matches Matcha-TTS's configuration for LJSpeech.
extends: vits
mel:
  epsilon: 1.0e-9
  fmax: 8000
  mean: -5.536622
  std: 2.116101
select:
  max_tokens: null
  min_seconds: null
  max_seconds: null

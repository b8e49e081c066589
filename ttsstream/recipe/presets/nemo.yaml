# What NeMo 2.4's FastPitch computes at 22,050 Hz. From 2.5 on, NeMo has mel.padding: zeros.
audio:
  peak: 0.95
mel:
  fmax: null
  window: symmetric
  norm: none
  compression: log1p
f0:
  fmin: 60
  scale: standard
energy:
  kind: norm
  standardize: true
prior:
  scaling: 1

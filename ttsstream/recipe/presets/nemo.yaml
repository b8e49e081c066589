# Matches the FastPitch of NeMo 2.4 at 22,050 Hz. For NeMo 2.5 or later, also set mel.padding to zeros.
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

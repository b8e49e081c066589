# Matches NVIDIA's FastPitch at 22,050 Hz, with ARPAbet phonemes and LJSpeech's pitch statistics.
f0:
  flavor: "0.9"
  fmin: 65.40639132514966  # the note C2
  fmax: 2093.004522404789  # the note C7
  min_rate: 22050
  scale: standard
  statistics: fixed
  mean: 214.72203
  std: 65.72038
energy:
  kind: norm
prior:
  kind: fastpitch
text:
  cleaner: english
  phonemes: arpabet
  symbols: fastpitch
speakers:
  numbered: true

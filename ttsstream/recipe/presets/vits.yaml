# Matches VITS's configurations ljs_base and vctk_base.
mel:
  center: false
  epsilon: 1.0e-6
  fmax: null
f0: {track: false, scale: none, fmin: 80}
energy: {kind: none}
prior: {kind: none}
text:
  cleaner: ascii
  phonemes: ipa_characters
  symbols: vits
  blanks: true
speakers:
  numbered: true
select:
  max_tokens: 381  # 190 characters, with their blanks
  min_seconds: 0.383  # 33 frames
  max_seconds: 11.6215  # 1,000 frames

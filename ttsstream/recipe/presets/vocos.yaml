# Matches Vocos's configuration vocos.yaml. The batch has random segments of audio and no text.
extends: f5
audio:
  peak: 0.7079457843841379  # -3 dBFS, which applies to the val and test splits
  random_peak_db: [-6, -1]
mel:
  floor: 1.0e-7
segment:
  samples: 16384
  short: repeat
  held_out: 48384
select:
  min_seconds: null
  max_seconds: null
batch:
  audio: true

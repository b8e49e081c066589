# NeMo's FastPitch. Use it as: ttsstream-shard MANIFEST --out URL --config configs/nemo.yaml
extends: nemo  # nemo-44k for 44,100 Hz

mel:
  padding: reflect  # zeros for NeMo 2.5 and later
f0:
  fmin: 60
  fmax: 640

# speakers:
#   stats: feature_stats.json  # NeMo's own statistics; paths start at this file
#   ids: speakers.json         # its speaker_path

# FastPitch. Use it as: ttsstream-shard LIST --out URL --config configs/fastpitch.yaml
extends: fastpitch  # fastpitch-44k for 44,100 Hz

f0:
  # The preset has LJSpeech's mean and deviation, which NVIDIA's checkpoints expect.
  statistics: fixed  # or dataset, or speaker; under FastPitch's train.py its own flags win

text:
  phoneme_share: 1.0  # FastPitch's --p-arpabet
  prepend_space: false
  append_space: false
  # For exactly the ids of an existing checkpoint, name its own files. Paths start at this file.
  # dictionary: cmudict/cmudict-0.7b
  # heteronyms: cmudict/heteronyms

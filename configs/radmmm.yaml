# RAD-MMM. Use it as: ttsstream-shard LIST --out URL --config configs/radmmm.yaml
extends: radmmm  # radmmm-16k for 16,000 Hz

f0:
  distance_transform: false  # RAD-MMM's distance_tx_unvoiced
prior:
  kind: radmmm  # the interpolated prior; exact is use_prior_interpolator: false
select:
  max_seconds: 10.2  # dur_max

speakers:
  combine_emotion: false  # true gives each NAME-EMOTION an id of its own
  # stats: speaker_stats.json  # in place of the measured statistics; paths start at this file
  # ids: speaker_ids.json      # a checkpoint's own table

# With the augment extra. Entry k gives the speaker the id + k * the number of speakers.
# augment:
#   changes: [[none, 1, 0.6], [formant, 0.9, 0.2], [formant, 1.1, 0.2]]

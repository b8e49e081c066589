# Adapts the radmmm preset to 16,000 Hz.
extends: radmmm
audio:
  sample_rate: 16000

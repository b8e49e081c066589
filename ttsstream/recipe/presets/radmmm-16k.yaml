extends: radmmm
audio:
  sample_rate: 16000

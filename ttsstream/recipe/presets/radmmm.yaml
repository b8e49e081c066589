# Matches NVIDIA's RAD-MMM at 22,050 Hz.
f0:
  flavor: "0.8"
  fmin: 80
prior:
  kind: radmmm
select:
  min_seconds: 0.1
  max_seconds: 10.2

"""ttsstream beside its peers, on the same real clips. `python -m benchmarks.compare --help` tells how to run it."""

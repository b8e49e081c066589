"""The made-up corpora that `ttsstream sample-corpus` writes. The tests and the benchmarks use them too."""

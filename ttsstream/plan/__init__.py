"""Which utterance goes into which batch: a pure function of the index, the options, the seed and the epoch."""

"""From featurized utterances to padded tensors."""

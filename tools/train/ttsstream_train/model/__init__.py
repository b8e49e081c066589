"""The network and its losses: tensors in, tensors out."""

"""The keys of a batch, the Utterance that they are made from, and `resolve`, which says what a batch takes."""

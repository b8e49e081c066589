"""The keys of a batch, a file for each, with its host and device forms side by side."""

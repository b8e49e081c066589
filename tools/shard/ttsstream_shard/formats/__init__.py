"""The formats that corpora come in, a file for each."""

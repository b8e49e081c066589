"""Reading and writing the files of a dataset, on any fsspec store."""

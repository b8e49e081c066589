"""Reading and writing the files of a dataset, wherever they lie."""

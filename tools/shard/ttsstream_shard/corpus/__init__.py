"""A corpus as rows with keys and splits, and what every format needs to read one: lists, files and audio."""

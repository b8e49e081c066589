"""A batch as each trainer expects it, a file for each."""

"""The kinds of dataset that a loader can read, a file for each."""

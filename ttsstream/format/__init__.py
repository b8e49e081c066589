"""The stored format: all that the writer and the reader share. docs/format.md is its specification."""

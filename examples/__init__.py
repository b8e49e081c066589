"""Programs to read and copy from."""

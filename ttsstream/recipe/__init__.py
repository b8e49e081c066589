"""The typed recipe that says how audio and text become features, and its presets."""

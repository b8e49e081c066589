"""The reference trainer: a compact FastPitch."""

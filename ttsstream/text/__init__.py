"""Cleaners and symbol tables."""

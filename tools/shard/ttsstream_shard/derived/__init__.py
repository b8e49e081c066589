"""Adds columns to a published dataset, in files of their own."""

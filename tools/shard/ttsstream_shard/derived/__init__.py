"""Adds work to a published dataset, in side shards."""

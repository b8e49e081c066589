"""Datasets as a loader reads them: a Snapshot is one version, a Mix joins several, and a View puts a recipe on top."""

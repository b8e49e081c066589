"""From shards to a published version, and from one version to the next."""

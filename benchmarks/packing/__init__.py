"""How full packs are, what planning them costs, and how fast they load."""

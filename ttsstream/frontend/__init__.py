"""What a model must know of its data: the text path, the id tables and the scalings."""

"""Pages that put a model in front of people."""

"""The files that travel with a checkpoint: flat siblings that never import the rest of the package."""

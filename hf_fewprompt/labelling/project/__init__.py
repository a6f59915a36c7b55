"""A labelling project: what it keeps on disk, and the state of the loop that the labelling page shows."""

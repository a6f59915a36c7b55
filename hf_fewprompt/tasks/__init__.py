"""What labels mean: grades of sentiment, ratings, and the checkpoints that know them."""

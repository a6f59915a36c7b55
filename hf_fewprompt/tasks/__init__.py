"""What labels mean, and the prompts and starters that suit them."""

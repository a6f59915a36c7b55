"""`fit`, its recipe, and one file for each of its steps."""

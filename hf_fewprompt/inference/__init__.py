"""Using a trained model on whole files."""

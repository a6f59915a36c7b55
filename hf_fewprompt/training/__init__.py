"""Training: the Trainer subclass, and `fit`, which wraps it in what few-shot data needs."""

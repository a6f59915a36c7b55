import numpy as np
import pytest


@pytest.fixture
def encoder_option(sentence_backbone):
    return "--sentence-backbone", sentence_backbone


def clusters(sizes, seed=0, noise=0.5, width=24):
    """Vectors around one axis for each label, their one-hot targets, and the axes as the labels' names."""
    labels, names = np.repeat(np.arange(len(sizes)), sizes), np.eye(len(sizes), width, dtype=np.float32)
    scatter = np.random.default_rng(seed).normal(0, noise / width**0.5, (len(labels), width))
    return (names[labels] + scatter).astype(np.float32), np.eye(len(sizes), dtype=bool)[labels], names

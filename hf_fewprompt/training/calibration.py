"""Makes probabilities mean something: a temperature, and a correction for the real mix of classes."""

import torch
from torch import Tensor
from torch.nn import functional

from .probes import minimize

ROUNDS = 200
# Imagined rows, spread evenly over the labels, that hold an estimated mix back from extremes.
STEADYING_ROWS = 20
STEADYING_SHARE = 0.15


def fit_scale(logits: Tensor, labels: Tensor) -> float:
    """The inverse temperature that best fits held-out rows. It changes no prediction."""

    def loss(log_scale: Tensor) -> Tensor:
        # The penalty keeps it finite when every row is right.
        return functional.cross_entropy(log_scale.exp() * logits, labels, reduction="sum") + 2 * log_scale.square()

    return float(minimize(loss, torch.zeros(()))[0].exp())


def estimate_class_mix(logits: Tensor) -> Tensor:
    """The label shares behind unlabelled rows, for a model trained on an even mix.

    Expectation-maximisation as in Saerens et al., "Adjusting the Outputs of a Classifier to New a Priori
    Probabilities", 2002, with a Dirichlet prior.
    """
    rows, labels = logits.shape
    imagined = STEADYING_ROWS + STEADYING_SHARE * rows
    mix = torch.full((labels,), 1 / labels)
    for _ in range(ROUNDS):
        mix = ((logits + mix.log()).softmax(-1).sum(0) + imagined / labels) / (rows + imagined)
    return mix


def offset_for_mix(mix: Tensor, logits: Tensor | None = None) -> Tensor:
    """The offset to the logits for a known mix. Given unlabelled rows' logits, it removes the model's own lean too."""
    offset = mix.log()
    if logits is not None:
        imagined = STEADYING_ROWS * len(mix)
        for _ in range(ROUNDS):
            found = (logits + offset).softmax(-1).sum(0) + imagined * offset.softmax(0)
            offset = offset + (mix / (found / found.sum())).log()
    return offset - offset.mean()

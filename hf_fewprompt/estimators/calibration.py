"""Temperature scaling, and the correction for a known mix of labels."""

import torch
from torch import Tensor
from torch.nn import functional

from .linear import minimize

ROUNDS = 200
SURE_MARGIN = 2.5
PSEUDO_ROWS = 20  # For each label: imagined rows that keep a small pool from moving the bias far.


def fit_scale(logits: Tensor, labels: Tensor, offset: Tensor | float = 0.0) -> float:
    """The factor on `logits` that best fits held-out rows, with `offset` added after it."""

    def loss(log_scale: Tensor) -> Tensor:
        misfit = functional.cross_entropy(log_scale.exp() * logits + offset, labels, reduction="sum")
        return misfit + 2 * log_scale.square()  # The penalty keeps it finite when every row is right.

    return float(minimize(loss, torch.zeros(()))[0].exp())


def scale_after(epochs: float, training_logits: Tensor) -> float:
    """An inverse temperature for a model that has no held-out scores, and has seen each row many times.

    On dev data, 8 epochs called for 0.4 with a few labels, and for 0.25 with 15. A model that is not sure even of its
    training rows is left as it is.
    """
    margin = float(-training_logits.topk(2).values.diff().mean())
    for_few_labels = max(0.4, (2 / epochs) ** (2 / 3))
    crowding = max(1.0, training_logits.shape[1] / 5) ** 0.4
    return min(1.0, max(for_few_labels**crowding, SURE_MARGIN / max(margin, 1e-6)))


def bias_for_mix(mix: Tensor, logits: Tensor) -> Tensor:
    """The bias that, with the log of `mix`, makes these rows' mean probabilities equal to `mix`."""
    offset = mix.log()
    for _ in range(ROUNDS):
        found = (logits + offset).softmax(-1).sum(0) + PSEUDO_ROWS * len(mix) * offset.softmax(0)
        offset = offset + (mix / (found / found.sum())).log()
    return offset - mix.log()

"""Temperature scaling, the threshold for several labels, and the correction for a known mix of labels."""

import torch
from torch import Tensor
from torch.nn import functional

from .stacking import Prior, fit_stack

ROUNDS = 200
SURE_MARGIN = 2.5
PSEUDO_ROWS = 20  # For each label: imagined rows that keep a small pool from moving the bias far.


def fit_scale(logits: Tensor, labels: Tensor, offset: Tensor | float = 0.0) -> float:
    """The factor on `logits` that best fits held-out rows, with `offset` added after it."""
    targets = functional.one_hot(labels, logits.shape[1])
    return float(fit_stack(logits[..., None], targets, Prior([1.0], shared=0.0), offset).weights)


def best_threshold(logits: Tensor) -> float:
    """The logit above which to give a label. Micro-F1 is highest when the probability is cut at half of that F1."""
    chances = logits.flatten().double().sigmoid().sort(descending=True).values
    expected_f1 = 2 * chances.cumsum(0) / (torch.arange(1, len(chances) + 1) + chances.sum())
    return float((expected_f1.max() / 2).logit(1e-6))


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

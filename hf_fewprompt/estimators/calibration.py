"""Corrects logits on held-out rows or for a known mix of labels, and finds the threshold for several labels."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .linear import balanced_weights
from .stacking import Prior, average_stacks, fit_stack

ROUNDS = 200
BIAS_DEVIATION, INTERCEPT_DEVIATION = 1.0, 3.0
# The true mix would silence a rare label, so a row counts as its label's rarity to this power.
BALANCE = 0.3
SURE_MARGIN = 2.5
PSEUDO_ROWS = 20  # For each label: imagined rows that keep a small pool from moving the bias far.


class Correction(NamedTuple):
    factor: float
    bias: Tensor  # [labels]

    def __call__(self, logits: Tensor) -> Tensor:
        return self.factor * logits + self.bias


def fit_correction(logits: Tensor, targets: Tensor, is_natural_mix: bool, offset: Tensor | float = 0.0) -> Correction:
    """The temperature that best fits held-out rows, and if they come in the labels' natural mix, each label's bias.

    The biases count as far as the rows are more probable with them than without. `offset` is added to the corrected
    logits. With several labels a row, the bias also puts the best threshold at zero.
    """
    if not len(targets):
        return Correction(1.0, torch.zeros(logits.shape[1]))
    is_multi_label = targets.ndim == 2
    if not is_multi_label:
        weights = balanced_weights(targets) ** (BALANCE * is_natural_mix)
        targets = functional.one_hot(targets, logits.shape[1]) * (weights / weights.mean())[:, None]
    plain = Prior([1.0], shared=0.0, intercept=INTERCEPT_DEVIATION * is_multi_label)
    priors = [plain, plain._replace(bias=BIAS_DEVIATION)][: 1 + is_natural_mix]
    stacks = [fit_stack(logits[..., None], targets, prior, offset, is_multi_label) for prior in priors]
    factor, bias, _ = average_stacks(stacks, [1.0] * len(stacks))
    return Correction(float(factor), bias - best_threshold(factor * logits + bias) if is_multi_label else bias)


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

"""Stacking: positive weights for several classifiers' held-out scores, under a prior."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from scipy import stats
from torch import Tensor
from torch.nn import functional

from .linear import balanced_weights, minimize

# The prior's standard deviation on the log of the factor that all weights share, which is an inverse temperature.
SHARED_DEVIATION = 0.7
SIGNIFICANCE = 0.005  # For all labels together.


class Stack(NamedTuple):
    weights: Tensor  # [parts]
    bias: Tensor  # [labels]
    log_evidence: float  # Laplace's approximation, up to a constant.


def fit_stack(scores: Tensor, labels: Tensor, expected: Tensor, deviation: float, bias_deviation: float = 0.0) -> Stack:
    """The most probable weights for `[rows, labels, parts]`, with every label counting the same.

    The prior is log-normal around `expected`, with this `deviation` for each part. A part expected at 0 stays there.
    Each label's bias has a normal prior around 0.
    """
    row_weights, scores, parts = balanced_weights(labels), scores.double(), len(expected)

    def weights_and_bias(point: Tensor) -> tuple[Tensor, Tensor]:
        shared, own, bias = point.split([1, parts, scores.shape[1]])
        return expected * (SHARED_DEVIATION * shared + deviation * own).exp(), bias_deviation * bias

    def loss(point: Tensor) -> Tensor:
        weights, bias = weights_and_bias(point)
        misfits = functional.cross_entropy(scores @ weights + bias, labels, reduction="none")
        return (row_weights * misfits).sum() + point.square().sum() / 2

    best = minimize(loss, torch.zeros(1 + parts + scores.shape[1]))[0].double()
    curvature = torch.autograd.functional.hessian(loss, best)
    weights, bias = weights_and_bias(best)
    return Stack(weights.float(), bias.float(), -float(loss(best) + torch.linalg.slogdet(curvature)[1] / 2))


def average_stacks(stacks: Sequence[Stack], odds: Sequence[float]) -> Stack:
    """Bayesian model averaging, given the prior `odds` of the stacks."""
    weights, biases, evidence = zip(*stacks, strict=True)
    joint = torch.tensor(odds).log().log_softmax(0) + torch.tensor(evidence).float()
    chances = joint.softmax(0)
    return Stack(chances @ torch.stack(weights), chances @ torch.stack(biases), float(joint.logsumexp(0)))


def recall_floor(scores: Tensor, labels: Tensor) -> Tensor:
    """The bias that lifts each label whose recall is significantly below the others' to half of theirs."""
    bias, is_right = torch.zeros(scores.shape[1]), scores.argmax(1) == labels
    for label in labels.unique():
        is_own = labels == label
        table = [[int((rows & is_right).sum()), int((rows & ~is_right).sum())] for rows in (is_own, ~is_own)]
        if stats.fisher_exact(table, alternative="less").pvalue < SIGNIFICANCE / len(bias):
            shortfalls = scores[is_own].index_fill(1, label, -torch.inf).amax(1) - scores[is_own, label]
            bias[label] = shortfalls.quantile(is_right[~is_own].float().mean() / 2).clamp(min=0)
    return bias

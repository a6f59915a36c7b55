"""Stacking: positive weights for several classifiers' held-out scores, under a prior."""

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
    log_evidence: float  # Laplace's approximation, up to a constant.


def fit_stack(scores: Tensor, labels: Tensor, expected: Tensor, deviation: float) -> Stack:
    """The most probable weights for `[rows, labels, parts]`, with every label counting the same.

    The prior is log-normal around `expected`, with this `deviation` for each part. A part expected at 0 stays there.
    """
    row_weights, scores = balanced_weights(labels), scores.double()

    def weights(point: Tensor) -> Tensor:
        return expected * (SHARED_DEVIATION * point[0] + deviation * point[1:]).exp()

    def loss(point: Tensor) -> Tensor:
        misfits = functional.cross_entropy(scores @ weights(point), labels, reduction="none")
        return (row_weights * misfits).sum() + point.square().sum() / 2

    best = minimize(loss, torch.zeros(1 + len(expected)))[0].double()
    curvature = torch.autograd.functional.hessian(loss, best)
    return Stack(weights(best).float(), -float(loss(best) + torch.linalg.slogdet(curvature)[1] / 2))


def average_stacks(first: Stack, second: Stack, log_odds: float) -> Tensor:
    """Bayesian model averaging. Returns the weights, given the prior `log_odds` on the first."""
    probability = float(torch.tensor(log_odds + first.log_evidence - second.log_evidence).sigmoid())
    return second.weights.lerp(first.weights, probability)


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

"""Stacking: positive weights for several classifiers' held-out scores, under a prior, by Newton's method."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .linear import balanced_weights

MAX_STEPS, TOLERANCE = 50, 1e-6


class Prior(NamedTuple):
    """Log-normal on the weights, and normal on the bias. A part that is expected at 0 stays there."""

    expected: Sequence[float]
    own: float = 0.5  # The deviation of each weight's logarithm.
    shared: float = 0.7  # That of a factor on all weights, which is an inverse temperature.
    bias: float = 0.0  # That of each label's bias.
    intercept: float = 0.0  # That of a bias on all labels.


class Stack(NamedTuple):
    weights: Tensor  # [parts]
    bias: Tensor  # [labels]
    log_evidence: float  # Laplace's approximation.


def balanced_targets(labels: Tensor, count: int) -> Tensor:
    """One-hot targets under which every label counts the same."""
    return torch.zeros(len(labels), count).scatter_(1, labels[:, None], balanced_weights(labels)[:, None])


def fit_stack(
    scores: Tensor, targets: Tensor, prior: Prior, offset: Tensor | float = 0.0, is_multi_label: bool = False
) -> Stack:
    """The most probable weights and bias for the logits `scores @ weights + bias + offset`.

    Args:
        scores: `[rows, labels, parts]`.
        targets: `[rows, labels]` of probabilities. With one label a row, a row's sum is its weight.
    """
    (_, labels, parts), scores, targets = scores.shape, scores.double(), targets.double()
    expected, row_weights = torch.tensor(prior.expected).double(), targets.sum(1, keepdim=True)
    # A point whose prior is a standard normal gives the weights' logarithms and the bias through these two matrices.
    to_logs, to_bias = _factors(parts, prior.own, prior.shared), _factors(labels, prior.bias, prior.intercept)

    def evaluate(point: Tensor) -> tuple[float, Tensor, Tensor, Tensor]:
        weights, bias = expected * (to_logs @ point[: to_logs.shape[1]]).exp(), to_bias @ point[to_logs.shape[1] :]
        logits = scores @ weights + (bias + offset)
        totals = functional.softplus(logits) if is_multi_label else row_weights * logits.logsumexp(1, keepdim=True)
        return float(totals.sum() - logits.flatten() @ targets.flatten() + point @ point / 2), weights, bias, logits

    def derivatives(point: Tensor, weights: Tensor, logits: Tensor, least: float) -> tuple[Tensor, Tensor]:
        chances = logits.sigmoid() if is_multi_label else logits.softmax(1)
        counts = chances if is_multi_label else row_weights * chances
        variances = chances * (1 - chances) if is_multi_label else counts
        centred = scores if is_multi_label else scores - chances[:, None] @ scores
        weighted, errors = variances[..., None] * centred, counts - targets
        slopes = weights * (errors.flatten() @ scores.flatten(0, 1))
        of_logs = weights[:, None] * (weighted.flatten(0, 1).T @ centred.flatten(0, 1)) * weights
        of_logs = to_logs.T @ (of_logs + slopes.clamp(min=least).diag()) @ to_logs
        of_bias = to_bias.T @ (variances.sum(0)[:, None] * to_bias)
        if not is_multi_label:
            of_bias -= (counts @ to_bias).T @ (chances @ to_bias)
        mixed = to_bias.T @ (weighted.sum(0) * weights) @ to_logs
        hessian = torch.cat([torch.cat([of_logs, mixed.T], 1), torch.cat([mixed, of_bias], 1)])
        return point + torch.cat([slopes @ to_logs, errors.sum(0) @ to_bias]), hessian + torch.eye(len(point))

    point = torch.zeros(to_logs.shape[1] + to_bias.shape[1]).double()
    loss, weights, bias, logits = evaluate(point)
    for _ in range(MAX_STEPS):
        # The exponential's own curvature is left out where it is negative, so that every step leads downhill.
        gradient, hessian = derivatives(point, weights, logits, least=0.0)
        step = torch.linalg.solve(hessian, gradient)
        while (gain := float(gradient @ step)) > TOLERANCE and not (tried := evaluate(point - step))[0] < loss:
            step /= 2
        if not gain > TOLERANCE:
            break
        point, (loss, weights, bias, logits) = point - step, tried
    curvature = derivatives(point, weights, logits, least=-torch.inf)[1].slogdet().logabsdet
    return Stack(weights.float(), bias.float(), -loss - float(curvature) / 2)


def _factors(size: int, own: float, shared: float) -> Tensor:
    factors = [own * torch.eye(size, size if own else 0), torch.full((size, 1 if shared else 0), shared)]
    return torch.cat(factors, 1).double()


def average_stacks(stacks: Sequence[Stack], odds: Sequence[float]) -> Stack:
    """Bayesian model averaging, given the prior `odds` of the stacks."""
    weights, biases, evidence = zip(*stacks, strict=True)
    joint = torch.tensor(odds).log().log_softmax(0) + torch.tensor(evidence).float()
    chances = joint.softmax(0)
    return Stack(chances @ torch.stack(weights), chances @ torch.stack(biases), float(joint.logsumexp(0)))

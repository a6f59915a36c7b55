"""For rows with several labels: ridge regression around a prior, stacking by logistic regression, and the threshold."""

import torch
from torch import Tensor
from torch.nn import functional

from .linear import Linear, minimize

# For centred features whose mean squared length is 1: the penalty, and the length of each label's prior vector.
PENALTY = 0.7
PRIOR_LENGTH = 1.3
WEIGHT_DEVIATION = 0.5  # On a log scale.
INTERCEPT_DEVIATION = 3.0


def _standardized(features: Tensor, targets: Tensor, prior: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The points, their centre and length, the prior vectors, and what those leave of the centred targets."""
    points = features.mean(1).double()
    centre = points.mean(0)
    length = (points - centre).square().sum(1).mean().sqrt().clamp(min=1e-4)
    start = PRIOR_LENGTH * functional.normalize(
        (prior - prior.mean(0)).double(), eps=1e-3 * float(prior.norm()) + 1e-12
    )
    points = (points - centre) / length
    return points, centre, length, start, targets - targets.double().mean(0) - points @ start.T


def fit_ridge(features: Tensor, targets: Tensor, prior: Tensor, penalty: float = PENALTY) -> Linear:
    """Predicts by how much a row's 0 or 1 for each label exceeds that label's rate.

    Args:
        features, targets: `[rows, views, features]` and `[rows, labels]`.
        prior: `[labels, features]`, vectors that point to the labels, of any length.
    """
    points, centre, length, start, residuals = _standardized(features, targets, prior)
    change = torch.linalg.solve(points.T @ points + penalty * torch.eye(len(centre)), points.T @ residuals)
    weight = (start + change.T) / length
    return Linear(weight.float(), (-weight @ centre).float())


def ridge_held_out(features: Tensor, targets: Tensor, prior: Tensor, is_related: Tensor) -> Tensor:
    """Each row's scores from the regression without it and the rows that are related to it, in closed form."""
    points, _, _, _, residuals = _standardized(features, targets, prior)
    # The 1 is an intercept, without which the centring would give each row's label away.
    inverse = torch.linalg.inv(points @ points.T + 1 + PENALTY * torch.eye(len(points)))
    coefficients, errors = inverse @ residuals, torch.zeros_like(residuals)
    for row, group in enumerate(is_related | torch.eye(len(points), dtype=torch.bool)):
        errors[row] = torch.linalg.solve(inverse[group][:, group], coefficients[group])[int(group[:row].sum())]
    return (targets - targets.mean(0) - errors).float()


def fit_binary_stack(scores: Tensor, targets: Tensor, expected: Tensor, intercept: float = 0.0) -> tuple[Tensor, float]:
    """Positive weights for `[rows, labels, parts]` and an intercept, near those expected, that all labels share."""

    def loss(logs: Tensor, shift: Tensor) -> Tensor:
        logits = scores.double() @ (expected * logs.exp()) + intercept + shift
        misfit = functional.binary_cross_entropy_with_logits(logits, targets.double(), reduction="sum")
        return misfit + ((logs / WEIGHT_DEVIATION).square().sum() + (shift / INTERCEPT_DEVIATION).square()) / 2

    logs, shift = minimize(loss, torch.zeros(len(expected)), torch.zeros(()))
    return expected * logs.exp(), intercept + float(shift)


def best_threshold(logits: Tensor) -> float:
    """The logit above which to give a label. Micro-F1 is highest when the probability is cut at half of that F1."""
    chances = logits.flatten().double().sigmoid().sort(descending=True).values
    expected_f1 = 2 * chances.cumsum(0) / (torch.arange(1, len(chances) + 1) + chances.sum())
    return float((expected_f1.max() / 2).logit(1e-6))

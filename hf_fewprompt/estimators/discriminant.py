"""Regularised linear discriminant analysis, with a prior on each label's mean."""

import torch
from torch import Tensor
from torch.nn import functional

from .linear import Linear

# Added to the within-label scatter of features whose mean squared length is 1.
SHRINKAGE = 1.0
# A label's prior direction counts as this many of its examples.
PRIOR_ROWS = 2.0
# A label with no example lies along its prior direction, at this share of the others' distance from their centre.
UNSEEN_LENGTH = 0.6
# Added to the covariance of features whose mean squared length is 1, when every label is a guess.
SOFT_SHRINKAGE = 0.015


def fit_discriminant(
    features: Tensor,
    labels: Tensor,
    prior: Tensor,
    guess_weights: Tensor | None = None,
    shrinkage: float = SHRINKAGE,
    prior_rows: float = PRIOR_ROWS,
) -> Linear:
    """Scores for labels that are equally common, however many rows each has.

    Args:
        features, labels: `[rows, views, features]` and `[rows]`.
        prior: `[labels, features]`, vectors that point to the labels, of any length. A zero vector says nothing.
        guess_weights: Weights for the last rows, whose labels are guesses. Every other row has a weight of 1.
    """
    guesses = torch.zeros(0) if guess_weights is None else guess_weights
    examples, views = torch.ones(len(labels) - len(guesses)), features.shape[1]
    weights = torch.cat([examples, guesses]).double().repeat_interleave(views) / views
    points, labels = features.flatten(0, 1).double(), labels.repeat_interleave(views)
    members = functional.one_hot(labels, len(prior)) * weights[:, None]
    counts = members.sum(0)
    means = members.T @ points / counts.clamp(min=1e-9)[:, None]
    centre = means[counts > 0].mean(0)
    length = (points - points.mean(0)).square().sum(1).mean().sqrt().clamp(min=1e-4)
    residuals = (points - means[labels]) / length
    scatter = (residuals * weights[:, None]).T @ residuals
    precision = torch.linalg.inv(scatter + shrinkage * torch.eye(len(scatter)))

    directions = functional.normalize((prior - prior.mean(0)).double(), eps=1e-3 * float(prior.norm()) + 1e-12)
    means = (means - centre) * (counts > 0)[:, None] / length + prior_rows / counts.mean() * directions
    means[counts == 0] = UNSEEN_LENGTH * means[counts > 0].norm(dim=1).mean() * directions[counts == 0]
    weight = means @ precision
    # A mean of few rows lies further out than the true one, which would silence a rare label. Its expected excess
    # is the variance of an unseen row over the count, and leave-one-out leverages give that variance.
    leverages = weights * ((residuals @ precision) * residuals).sum(1)
    variance = (leverages / (1 - leverages).clamp(min=1e-6)).sum() / (counts - 1).clamp(min=0).sum().clamp(min=1)
    excess = variance * members[: len(examples) * views].sum(0) / counts.clamp(min=1).square()
    bias = (excess - (weight * means).sum(1)) / 2 - weight @ centre / length
    return Linear((weight / length).float(), bias.float())


def held_out_scores(features: Tensor, labels: Tensor, prior: Tensor, folds: Tensor) -> Tensor:
    """Each row's scores from the discriminant of the other folds."""
    scores = torch.zeros(len(labels), len(prior))
    for fold in folds.unique():
        if (others := folds != fold).any():
            scores[~others] = fit_discriminant(features[others], labels[others], prior)(features[~others])
    return scores


def fit_soft_discriminant(features: Tensor, probabilities: Tensor, shrinkage: float = SOFT_SHRINKAGE) -> Linear:
    """The M step of a Gaussian mixture with one shared covariance, for labels that are equally common."""
    points, shares = features.mean(1).double(), probabilities.double()
    centre = points.mean(0)
    length = (points - centre).square().sum(1).mean().sqrt().clamp(min=1e-4)
    points, counts = (points - centre) / length, shares.sum(0)[:, None]
    means = shares.T @ points / counts.clamp(min=1e-9)
    covariance = (points.T @ points - means.T @ (counts * means)) / len(points)
    weight = torch.linalg.solve(covariance + shrinkage * torch.eye(len(covariance)), means.T).T
    return Linear((weight / length).float(), (-(weight * means).sum(1) / 2 - weight @ centre / length).float())

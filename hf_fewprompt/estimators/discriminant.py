"""Regularised linear discriminant analysis, with a prior on each label's mean."""

import torch
from torch import Tensor

from .linear import Linear, directions, ridge_solve, standardized

# Added to the within-label scatter of features whose mean squared length is 1.
SHRINKAGE = 1.0
# A label's prior direction counts as this many of its examples.
PRIOR_ROWS = 1.0
# The variance within a label, as if this many rows had shown it: labels with one row each show none.
USUAL_VARIANCE, VARIANCE_ROWS = 0.9, 4
# A label with no example lies along its prior direction, at this share of the others' distance from their centre.
UNSEEN_LENGTH = 0.6
# Added to the covariance of features whose mean squared length is 1, when every label is a guess.
SOFT_SHRINKAGE = 0.015


class Discriminant:
    """Scores for labels that are equally common, however many rows each has. `head` is the fitted classifier.

    Args:
        features, labels: `[rows, views, features]` and `[rows]`.
        prior: `[labels, features]`, vectors that point to the labels, of any length. A zero vector says nothing.
        guesses: Weights for the last rows, whose labels are guesses. Every other row has a weight of 1.
    """

    def __init__(
        self,
        features: Tensor,
        labels: Tensor,
        prior: Tensor,
        guesses: Tensor | None = None,
        shrinkage: float | None = None,
    ) -> None:
        views, restore = standardized(features)
        known = len(labels) - (0 if guesses is None else len(guesses))
        weights = torch.cat([torch.ones(known), torch.ones(0) if guesses is None else guesses]).double()
        self.points, self.labels, self.shrinkage = views.mean(1), labels, shrinkage or SHRINKAGE
        self.counts = counts = torch.bincount(labels, weights, len(prior))
        sums = self.points.new_zeros(prior.shape).index_add_(0, labels, weights[:, None] * self.points)
        means, is_seen = sums / counts.clamp(min=1e-9)[:, None], counts > 0
        self.residuals = weights.sqrt()[:, None] * (self.points - means[labels])
        if views.shape[1] > 1:  # How a row's views differ is noise too.
            between = (views - self.points[:, None]) * (weights / views.shape[1]).sqrt()[:, None, None]
            self.residuals = torch.cat([self.residuals, between.flatten(0, 1)])
        self.solved = ridge_solve(self.residuals, self.shrinkage)

        self.centre, towards = means[is_seen].mean(0), directions(prior)
        means = means - self.centre + PRIOR_ROWS / counts.mean() * towards
        self.unseen = UNSEEN_LENGTH * means[is_seen].norm(dim=1).mean() * towards
        self.means = torch.where(is_seen[:, None], means, self.unseen)
        self.points = self.points - self.centre
        self.weight = self._times_precision(self.means)
        # A mean of few rows lies further out than the true one, which would silence a rare label. Its expected excess
        # is the variance of an unseen row over the count, and leave-one-out leverages give that variance.
        self.leverages = torch.linalg.vecdot(self.solved, self.residuals)
        self.variance = _unseen_variance(self.leverages, counts, self.shrinkage)
        excess = self.variance * torch.bincount(labels[:known], minlength=len(prior)) / counts.clamp(min=1).square()
        self.bias = (excess - torch.linalg.vecdot(self.weight, self.means)) / 2
        self.head = restore(self.weight, self.bias - self.weight @ self.centre)

    def _times_precision(self, vectors: Tensor) -> Tensor:
        return (vectors - torch.linalg.multi_dot([vectors, self.residuals.T, self.solved])) / self.shrinkage

    def leave_one_out(self) -> Tensor:
        """Each row's scores without it, in closed form: it moves its label's mean, and is one term of the scatter."""
        rows, labels, counts = torch.arange(len(self.labels)), self.labels, self.counts[self.labels]
        solved, leverages, step = self.solved[rows], self.leverages[rows], (counts > 1) / (counts - 1).clamp(min=1)
        scores = self.points @ self.weight.T + self.bias
        along = torch.linalg.vecdot(solved, self.points)[:, None] - solved @ self.means.T
        scores[rows, labels] += step * ((self.variance / counts - step * leverages) / 2 - along[rows, labels])
        along[rows, labels] += step * leverages
        scores -= along.square() * ((1 + step) / (1 - (1 + step) * leverages).clamp(min=1e-9) / 2)[:, None]
        # Without its only row, a label is unseen, and the centre is that of the others.
        points, own = self.points[counts == 1], labels[counts == 1]
        means = self.unseen[own] - points / max(1, int(self.counts.count_nonzero()) - 1)
        scores[counts == 1, own] = torch.linalg.vecdot(self._times_precision(means), points - means / 2)
        return (scores - scores.mean(1, keepdim=True)).float()


def _unseen_variance(leverages: Tensor, counts: Tensor, shrinkage: float) -> Tensor:
    found = (leverages / (1 - leverages).clamp(min=1e-6)).sum() + VARIANCE_ROWS * USUAL_VARIANCE / shrinkage
    return found / ((counts - 1).clamp(min=0).sum() + VARIANCE_ROWS)


def fit_soft_discriminant(features: Tensor, probabilities: Tensor) -> Linear:
    """The M step of a Gaussian mixture with one shared covariance, for labels that are equally common."""
    views, restore = standardized(features.mean(1, keepdim=True))
    points, counts = views[:, 0], probabilities.double().sum(0)[:, None]
    means = probabilities.double().T @ points / counts.clamp(min=1e-9)
    covariance = (points.T @ points - means.T @ (counts * means)) / len(points)
    weight = torch.linalg.solve(covariance + SOFT_SHRINKAGE * torch.eye(len(covariance)), means.T).T
    return restore(weight, -torch.linalg.vecdot(weight, means) / 2)

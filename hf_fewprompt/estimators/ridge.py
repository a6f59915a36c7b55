"""Ridge regression to each label's 0 or 1, around a prior, for rows with several labels."""

import torch
from torch import Tensor
from torch.nn import functional

from .linear import Linear, directions, ridge_with_errors, standardized

# For centred features whose mean squared length is 1: the penalty, and the length of each label's prior vector.
PENALTY = 0.7
PRIOR_LENGTH = 1.3


def fit_ridge(
    features: Tensor, targets: Tensor, prior: Tensor, penalty: float | None = None, extra_weight: float = 0.0
) -> tuple[Linear, Tensor]:
    """Predicts by how much a row's 0 or 1 for each label exceeds that label's rate.

    Args:
        features, targets: `[rows, views, features]` and `[rows, labels]`. Rows past the last target have no label, and
            each has the `extra_weight`.
        prior: `[labels, features]`, vectors that point to the labels, of any length.

    Returns:
        The regression, and each labelled row's scores without it, in closed form.
    """
    rows, (views, restore) = len(targets), standardized(features.mean(1, keepdim=True), len(targets))
    roots = torch.where(torch.arange(len(features)) < rows, 1.0, extra_weight**0.5)[:, None]
    # The 1 is an intercept, without which the centring would give a held-out row's labels away.
    points = roots * functional.pad(views[:, 0], (0, 1), value=1.0)
    excess = roots * (functional.pad(targets.double(), (0, 0, 0, len(features) - rows)) - targets.mean(0))
    start = PRIOR_LENGTH * functional.pad(directions(prior), (0, 1))
    change, errors = ridge_with_errors(points, excess - points @ start.T, penalty or PENALTY)
    weight = start + change
    return restore(weight[:, :-1], weight[:, -1]), (excess - errors)[:rows].float()

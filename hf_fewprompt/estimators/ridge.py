"""Ridge regression to each label's 0 or 1, around a prior, for rows with several labels."""

import torch
from torch import Tensor
from torch.nn import functional

from .linear import directions, ridge_solve, standardized

# For centred features whose mean squared length is 1: the penalty, and the length of each label's prior vector.
PENALTY = 0.7
PRIOR_LENGTH = 1.3


class Ridge:
    """Predicts by how much a row's 0 or 1 for each label exceeds that label's rate. `head` is the fitted regression.

    Args:
        features, targets: `[rows, views, features]` and `[rows, labels]`.
        prior: `[labels, features]`, vectors that point to the labels, of any length.
        weights: For further rows at the end of `features`, which have no label.
    """

    def __init__(
        self, features: Tensor, targets: Tensor, prior: Tensor, penalty: float = 0.0, weights: Tensor | None = None
    ) -> None:
        views, restore = standardized(features.mean(1, keepdim=True), len(targets))
        roots = torch.cat([torch.ones(len(targets)), torch.ones(0) if weights is None else weights.sqrt()])[:, None]
        padded = functional.pad(targets.double(), (0, 0, 0, len(features) - len(targets)))
        # The 1 is an intercept, without which the centring would give a held-out row's labels away.
        self.points, self.targets = (
            roots * functional.pad(views[:, 0], (0, 1), value=1.0),
            roots * (padded - targets.mean(0)),
        )
        self.solved, start = ridge_solve(self.points, penalty or PENALTY), functional.pad(directions(prior), (0, 1))
        weight = PRIOR_LENGTH * start + (self.targets - PRIOR_LENGTH * self.points @ start.T).T @ self.solved
        self.errors = self.targets - self.points @ weight.T
        self.head = restore(weight[:, :-1], weight[:, -1])

    def leave_out(self, is_related: Tensor | None = None) -> Tensor:
        """Each row's scores without it, and without the rows that `is_related[row]` marks, in closed form."""
        errors = self.errors / (1 - torch.linalg.vecdot(self.solved, self.points))[:, None]
        for row in () if is_related is None else (is_related.sum(1) > 1).nonzero()[:, 0].tolist():
            group = is_related[row].nonzero()[:, 0]
            remainder = torch.eye(len(group)) - self.solved[group] @ self.points[group].T
            errors[row] = torch.linalg.solve(remainder, self.errors[group])[group == row]
        return (self.targets - errors).float()

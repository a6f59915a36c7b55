"""A linear classifier as a value, and the algebra that the estimators share."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Linear:
    weight: Tensor  # [labels, features]
    bias: Tensor  # [labels]

    def __call__(self, features: Tensor) -> Tensor:
        """`[rows, views, features]` to `[rows, labels]`. A row's views, such as its masks, are averaged."""
        return features.mean(1) @ self.weight.T + self.bias

    def __add__(self, other: "Linear") -> "Linear":
        return Linear(self.weight + other.weight, self.bias + other.bias)

    def __mul__(self, factor: float) -> "Linear":
        return Linear(factor * self.weight, factor * self.bias)

    def shifted(self, bias: Tensor | float) -> "Linear":
        return Linear(self.weight, self.bias + bias)

    def with_spread(self, target: float, features: Tensor) -> "Linear":
        """Rescaled, so that its scores on these rows have the `target` spread."""
        return self * (target / spread(self(features)))

    def centred(self, features: Tensor, labels: Tensor | None = None) -> "Linear":
        """With a bias under which the mean row scores zero. Given their `labels`, each counts the same in that mean."""
        weights = torch.ones(len(features)) if labels is None else balanced_weights(labels)
        return Linear(self.weight, -self.weight @ (weights @ features.mean(1)) / len(features))


def spread(scores: Tensor) -> float:
    """The root mean square of the scores around each row's mean, kept above zero."""
    return float((scores - scores.mean(1, keepdim=True)).square().mean().sqrt().clamp(min=1e-6))


def balanced_weights(labels: Tensor) -> Tensor:
    """Row weights with a mean of 1, under which every label counts the same."""
    weights = 1 / torch.bincount(labels)[labels]
    return weights / weights.mean()


def standardized(features: Tensor, rows: int | None = None) -> tuple[Tensor, Callable[[Tensor, Tensor], Linear]]:
    """Features whose first `rows` are centred, with a mean squared length of 1, and a way back for a fitted head."""
    centre = features[:rows].mean((0, 1), dtype=torch.double)
    points = features - centre
    length = (points[:rows].norm() / points[:rows, :, 0].numel() ** 0.5).clamp(min=1e-4)

    def restore(weight: Tensor, bias: Tensor) -> Linear:
        return Linear((weight / length).float(), (bias - weight @ centre / length).float())

    return points.div_(length), restore


def directions(vectors: Tensor) -> Tensor:
    """Unit vectors from the labels' centre to each. A label that lies at the centre has none."""
    return functional.normalize((vectors - vectors.mean(0)).double(), eps=1e-3 * float(vectors.norm()) + 1e-12)


def ridge_solve(points: Tensor, penalty: float) -> Tensor:
    """`X (X'X + penalty I)^-1`. With fewer rows than features it solves the dual, `(XX' + penalty I)^-1 X`."""
    is_dual = len(points) < points.shape[1]
    gram = points @ points.T if is_dual else points.T @ points
    gram.diagonal().add_(penalty)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
    return inverse @ points if is_dual else points @ inverse


def ridge_with_errors(points: Tensor, targets: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """The weights `[outputs, features]`, and each row's errors if it is left out, in closed form."""
    weight = targets.T @ (solved := ridge_solve(points, penalty))
    return weight, (targets - points @ weight.T) / (1 - torch.linalg.vecdot(solved, points))[:, None]


def minimize(loss: Callable[..., Tensor], *starts: Tensor, iterations: int = 100, history: int = 100) -> list[Tensor]:
    """L-BFGS, for problems with too many parameters for Newton's method."""
    values = [start.double().clone().requires_grad_() for start in starts]
    optimizer = torch.optim.LBFGS(values, max_iter=iterations, history_size=history, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimizer.zero_grad()
        value = loss(*values)
        value.backward()
        return value

    with torch.enable_grad():
        optimizer.step(step)
    return [value.detach().float() for value in values]

"""A linear classifier as a value, and what the estimators share."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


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

    def with_spread(self, target: float, features: Tensor) -> "Linear":
        """Rescaled, so that its scores on these rows have the `target` spread."""
        return self * (target / spread(self(features)))

    def centred(self, features: Tensor, labels: Tensor) -> "Linear":
        """With a bias under which every label scores alike on a balanced sample."""
        mean = (features.mean(1) * balanced_weights(labels)[:, None]).mean(0)
        return Linear(self.weight, -self.weight @ mean)


def spread(scores: Tensor) -> float:
    """The root mean square of the scores around each row's mean, kept above zero."""
    return float((scores - scores.mean(1, keepdim=True)).square().mean().sqrt().clamp(min=1e-6))


def balanced_weights(labels: Tensor) -> Tensor:
    """Row weights with a mean of 1, under which every label counts the same."""
    weights = 1 / torch.bincount(labels)[labels]
    return weights / weights.mean()


def minimize(loss: Callable[..., Tensor], *starts: Tensor, iterations: int = 100, history: int = 100) -> list[Tensor]:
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

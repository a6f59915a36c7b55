"""A ridge probe, weighted by how much it adds to other scores on rows that it has not seen."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .linear import balanced_weights, minimize, spread

RIDGE_PENALTIES = (1.0, 4.0, 16.0)
# The priors on the probe's weight (an L1 penalty and a normal), and on the other scores' log scale and bias.
L1_PENALTY = 3.0
WEIGHT_DEVIATION = 3.0
SCALE_DEVIATION = 0.5
BIAS_DEVIATION = 0.25


class Probe(NamedTuple):
    weight: Tensor  # [labels, features]
    held_out: Tensor  # [rows, labels]: each row's scores from the probe fitted without it, with a mean square of 1.


def ridge_probe(features: Tensor, targets: Tensor, weights: Tensor) -> Probe:
    """Weighted ridge regression from centred features, of about unit length, to label probabilities."""
    features, targets = features.double(), (targets - targets.mean(1, keepdim=True)).double()
    kernel = features @ features.T

    def solve(penalty: float) -> tuple[Tensor, Tensor]:
        inverse = torch.linalg.inv(kernel + torch.diag(penalty / weights.double()))
        coefficients = inverse @ targets
        return coefficients, targets - coefficients / inverse.diagonal()[:, None]

    def agreement(solution: tuple[Tensor, Tensor]) -> float:
        return float((weights[:, None] * solution[1] * targets).sum() / solution[1].norm().clamp(min=1e-9))

    coefficients, held_out = max(map(solve, RIDGE_PENALTIES), key=agreement)
    size = spread(held_out)
    return Probe((coefficients.T @ features / size).float(), (held_out / size).float())


def added_probe(features: Tensor, labels: Tensor, logits: Tensor) -> Tensor:
    """The weights of a probe to add to `logits`. They are near zero unless it tells what those do not."""
    weights = balanced_weights(labels)
    probe = ridge_probe(features, functional.one_hot(labels, logits.shape[1]).float(), weights)

    def loss(log_scale: Tensor, bias: Tensor, root: Tensor) -> Tensor:
        share = root.square()
        scores = log_scale.exp() * logits + bias + share * probe.held_out
        misfit = (functional.cross_entropy(scores, labels, reduction="none") * weights).sum()
        priors = ((log_scale, SCALE_DEVIATION), (bias, BIAS_DEVIATION), (share, WEIGHT_DEVIATION))
        return misfit + L1_PENALTY * share + sum((value / size).square().sum() / 2 for value, size in priors)

    return minimize(loss, torch.zeros(()), torch.zeros(logits.shape[1]), torch.tensor(0.5))[2].square() * probe.weight

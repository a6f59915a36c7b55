"""Linear probes in closed form, each trusted only as far as it predicts rows that it has not seen."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .readings import row_weights

RIDGE_PENALTIES = (1.0, 4.0, 16.0)
# The prior on a probe's weight: its spread, and the log-likelihood that each unit of weight must earn.
PROBE_SPREAD = 3.0
PHOTO_TOLL = 3.0
TEXT_TOLL = 2.0
SCALE_SPREAD = 0.5
BIAS_SPREAD = 0.25


class Probe(NamedTuple):
    weight: Tensor  # [labels, features]
    held_out: Tensor  # [rows, labels]: each row's scores from the probe fitted without it, with a mean square of 1.


def score_size(scores: Tensor) -> Tensor:
    """The root mean square, kept above zero."""
    return scores.square().mean().sqrt().clamp(min=1e-6)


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
    size = score_size(held_out)
    return Probe((coefficients.T @ features / size).float(), (held_out / size).float())


def minimize(loss: Callable[..., Tensor], *starts: Tensor) -> list[Tensor]:
    values = [start.double().clone().requires_grad_() for start in starts]
    optimizer = torch.optim.LBFGS(values, max_iter=100, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimizer.zero_grad()
        value = loss(*values)
        value.backward()
        return value

    with torch.enable_grad():
        optimizer.step(step)
    return [value.detach().float() for value in values]


def blend(
    logits: Tensor, votes: Tensor, targets: Tensor, weights: Tensor, toll: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The most probable `scale`, `bias` and `trust` for `scale * logits + bias + trust * votes`, from 1, 0 and 0."""

    def loss(log_scale: Tensor, bias: Tensor, root_trust: Tensor) -> Tensor:
        trust = root_trust.square()
        scores = log_scale.exp() * logits + bias + trust * votes
        misfit = (functional.cross_entropy(scores, targets.double(), reduction="none") * weights).sum()
        spreads = ((log_scale, SCALE_SPREAD), (bias, BIAS_SPREAD), (trust, PROBE_SPREAD))
        return misfit + toll * trust + sum((value / spread).square().sum() / 2 for value, spread in spreads)

    log_scale, bias, root_trust = minimize(loss, torch.zeros(()), torch.zeros(logits.shape[1]), torch.tensor(0.5))
    return log_scale.exp(), bias, root_trust.square()


def centre_labels(model: Any, features: Tensor, labels: Tensor) -> None:
    """Takes out the LM's liking for some label words, so that each label scores alike on a balanced sample."""
    verbalizer = model.prompt.verbalizer
    mean = (features.mean(1) * row_weights(labels)[:, None]).mean(0)
    verbalizer.assign(verbalizer.weight, -verbalizer.weight.cpu() @ mean)


def refitted(weight: Tensor, bias: Tensor, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Rescales label vectors to fit the examples, and adds whatever a probe on the masks' features finds.

    Returns the new weight and bias, and each row's logits as they would be had the probe not seen it.
    """
    weights, features = row_weights(labels), features.mean(1)
    targets, logits = functional.one_hot(labels, len(bias)).float(), features @ weight.T + bias
    mean = (features * weights[:, None]).mean(0)
    size = (features - mean).square().sum(1).mean().sqrt().clamp(min=1e-6)
    probe = ridge_probe((features - mean) / size, targets, weights)
    scale, shift, trust = blend(logits, probe.held_out, targets, weights, TEXT_TOLL)
    added = trust * probe.weight / size
    return scale * weight + added, scale * bias + shift - added @ mean, scale * logits + shift + trust * probe.held_out


def label_vectors_of(model: Any) -> tuple[Tensor, Tensor]:
    verbalizer = model.prompt.verbalizer
    return verbalizer.weight.detach().cpu().clone(), verbalizer.bias.detach().cpu().clone()


def trusted_probe(features: Tensor, targets: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    """How far to trust a photo probe, and its weights. The trust is zero unless it tells what `logits` do not."""
    shares = targets.mean(0).clamp(min=1e-6)
    weights = targets @ (1 / shares) / len(shares)
    probe = ridge_probe(features, targets, weights)
    return blend(logits, probe.held_out, targets, weights, PHOTO_TOLL)[2], probe.weight

"""Self-training in closed form: linear discriminants from a few labelled rows and many whose labels are guessed."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .probes import label_vectors_of, score_size, trusted_probe
from .readings import row_weights

# A label's guessed rows together count as this many labelled ones, however many they are.
GUESSED_ROWS = 40
# Added to the covariance of features whose mean squared length is 1.
TEXT_SHRINKAGE = 0.008
PHOTO_SHRINKAGE = 0.1
DISCRIMINANT_SHARE = 0.6
MIN_CLARITY = 0.25


def discriminant(pool: Tensor, guesses: Tensor, known: Tensor, labels: Tensor, shrinkage: float) -> Tensor:
    """Fisher's directions, `[labels, features]`, scaled so that the pool's scores have a mean square of 1.

    Args:
        pool, guesses: Unlabelled rows' centred features, and their label probabilities.
        known, labels: Labelled rows' features, centred alike, and their label ids.
    """
    pool, guesses, targets = pool.double(), guesses.double(), functional.one_hot(labels, guesses.shape[1]).double()
    worth = guesses.sum(0).clamp(max=GUESSED_ROWS)
    weights = torch.cat([targets, guesses * worth / guesses.sum(0).clamp(min=1e-9)])
    means = weights.T @ torch.cat([known.double(), pool]) / weights.sum(0).clamp(min=1e-9)[:, None]
    covariance = pool.T @ pool / len(pool) + shrinkage * torch.eye(pool.shape[1])
    directions = torch.linalg.solve(covariance, (means - means.mean(0)).T).T
    return (directions / score_size(pool @ directions.T)).float()


def adapt_label_vectors(model: Any, pool: Tensor, guesses: Tensor, known: Tensor, labels: Tensor) -> None:
    """Turns the label vectors toward the discriminant. The pool's logits keep their mean, and about their spread."""
    weight, bias = label_vectors_of(model)
    mean = pool.mean(0)
    pool, known = pool - mean, known - mean
    length = pool.square().sum(1).mean().sqrt().clamp(min=1e-6)
    found = discriminant(pool / length, guesses, known / length, labels, TEXT_SHRINKAGE) / length
    turned = weight.lerp(found * score_size(pool @ weight.T), DISCRIMINANT_SHARE)
    model.prompt.verbalizer.assign(turned, bias + (weight - turned) @ mean)


def clarity(logits: Tensor, labels: Tensor) -> float:
    """How far the right label's mean probability is along the way from chance to 1."""
    right, chance = logits.softmax(-1).gather(1, labels[:, None])[:, 0], 1 / logits.shape[1]
    return (float((right * row_weights(labels)).mean()) - chance) / (1 - chance)


def co_trained(
    probe: Tensor, pool: Tensor, guesses: Tensor, known: Tensor, labels: Tensor, text_clarity: float
) -> Tensor:
    """The photo probe, with what it can learn from the many photos that the texts label.

    Photos count as far as they predict the guesses of rows held out. Unclear guesses understate that, in proportion.
    """
    trust = trusted_probe(pool, guesses, torch.zeros_like(guesses))[0] / max(text_clarity, MIN_CLARITY)
    pool, known = pool - pool.mean(0), known - pool.mean(0)
    unspent = (trust - score_size(pool @ probe.T)).clamp(min=0)
    return probe + unspent * discriminant(pool, guesses, known, labels, PHOTO_SHRINKAGE)

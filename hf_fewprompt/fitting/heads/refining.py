"""Learns from unlabelled rows: the readers label them together, and each fits its label vectors again."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from ...estimators.discriminant import Discriminant
from ...estimators.linear import Linear, spread
from ...estimators.neighbours import nearest_rows, smoothed
from ...estimators.ridge import fit_ridge
from .features import Features, Heads, unlabeled_texts

ROUNDS = 2
# The guessed rows together count as this many examples for each label, or as themselves if they are fewer.
GUESSED_ROWS = 40
SHRINKAGE = 4.0
# The new vectors get up to this share, and half of it with that many unlabelled rows for each label.
NEW_SHARE, ROWS_FOR_HALF = 0.8, 30


def refined(heads: Heads, learned: Mapping[str, Linear], features: Mapping[str, Features], targets: Tensor) -> Heads:
    """Classification EM on smoothed guesses. `learned` is the part of each reader's vectors that the examples taught.

    Each new discriminant gets the spread that this part had on the unlabelled rows, so that guesses do not make the
    model surer, and takes the place of a share of it.
    """
    if not (pool := unlabeled_texts(features)):
        return heads
    (count, labels), result = heads(pool).shape, heads
    neighbours = nearest_rows(pool.values(), count / labels)
    weights = torch.full((count,), min(1.0, GUESSED_ROWS * labels / count))
    for _ in range(ROUNDS):
        guesses, vectors = smoothed(result(pool).softmax(1), neighbours).argmax(1), dict(heads.vectors)
        for name, rows in pool.items():
            reader, own = features[name], learned[name]
            known = torch.cat([reader.examples, rows]), torch.cat([targets[reader.rows], guesses])
            found = Discriminant(*known, reader.start.weight, weights, SHRINKAGE).head
            vectors[name] += (found.with_spread(spread(own(rows)), rows) + own * -1) * _share(count / labels)
        result = replace(heads, vectors=vectors)
    return result


def _share(rows_per_label: float) -> float:
    return NEW_SHARE * rows_per_label / (rows_per_label + ROWS_FOR_HALF)


def refined_tags(heads: Heads, features: Mapping[str, Features], targets: Tensor) -> Heads:
    """Each reader's regression is fitted to the smoothed probabilities too.

    Its scores on the unlabelled rows keep their mean and deviation, so that the thresholds still hold.
    """
    if not (pool := unlabeled_texts(features)):
        return heads
    chances, vectors = heads(pool).sigmoid(), dict(heads.vectors)
    rows_per_tag = len(chances) * float(targets.mean())
    guesses = smoothed(chances, nearest_rows(pool.values(), rows_per_tag))
    share = _share(rows_per_tag)
    for name, rows in pool.items():
        reader, earlier = features[name], vectors[name](rows)
        known = torch.cat([reader.examples, rows]), torch.cat([targets[reader.rows], guesses])
        found = fit_ridge(*known, reader.start.weight)[0].centred(rows)
        found *= float((earlier - earlier.mean(0)).norm() / found(rows).norm().clamp(min=1e-6))
        vectors[name] = vectors[name] * (1 - share) + found.shifted(earlier.mean(0)) * share
    return replace(heads, vectors=vectors)

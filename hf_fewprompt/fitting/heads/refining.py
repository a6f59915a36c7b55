"""Learns from unlabelled rows: the readers label them together, and each fits its discriminant again."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from ...estimators.discriminant import Discriminant
from ...estimators.linear import Linear, spread
from .features import Features, Heads, unlabeled_texts

# The guessed rows together count as this many examples for each label, or as themselves if they are fewer.
GUESSED_ROWS = 10
NEW_SHARE = 0.5


def refined(heads: Heads, learned: Mapping[str, Linear], features: Mapping[str, Features], targets: Tensor) -> Heads:
    """One step of classification EM. `learned` is the part of each reader's vectors that came from the examples.

    Each new discriminant gets the spread that this part had on the unlabelled rows, so that guesses do not make the
    model surer, and takes the place of a share of it.
    """
    if not (pool := unlabeled_texts(features)):
        return heads
    logits, vectors = heads(pool), dict(heads.vectors)
    weights = torch.full((len(logits),), min(1.0, GUESSED_ROWS * logits.shape[1] / len(logits)))
    for name, rows in pool.items():
        reader, own = features[name], learned[name]
        labels = torch.cat([targets[reader.rows], logits.argmax(1)])
        found = Discriminant(torch.cat([reader.examples, rows]), labels, reader.start.weight, weights).head
        vectors[name] += (found.with_spread(spread(own(rows)), rows) + own * -1) * NEW_SHARE
    return replace(heads, vectors=vectors)

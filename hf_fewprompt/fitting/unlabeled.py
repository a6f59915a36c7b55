"""Learns from unlabelled rows: the readers label them together, and each fits its discriminant again."""

import dataclasses
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ..data.examples import Example
from ..estimators.discriminant import fit_discriminant
from ..estimators.linear import spread
from ..registration import FewPromptModel
from .weighing import Ensemble

# The work is planned for a slow 2-core CPU and not by the clock, so that a seed gives one model on any machine.
OPERATIONS_PER_SECOND = 85e9
TEMPLATE_TOKENS = 6
ROUNDS = 3
# The guessed rows together count as this many examples for each label, or as themselves if they are fewer.
GUESSED_ROWS = 10


def affordable_rows(model: FewPromptModel, examples: Sequence[Example], seconds: float) -> int:
    """How many rows can be read in this time."""
    sample = examples[:200]
    ids = model.processor.tokenize([row.text for row in sample], [row.second for row in sample], {})
    tokens = sum(len(row) + TEMPLATE_TOKENS for row in ids) / max(1, len(ids))
    # Counted from the layer's shape: ALBERT runs one layer's weights many times.
    per_token = sum(24 * part.num_hidden_layers * part.hidden_size**2 for part in model.config.encoder_configs.values())
    views = 2 if model.config.parsed_template.count("image") else 1
    return int(seconds * OPERATIONS_PER_SECOND / max(1, tokens * per_token * views))


def refined(
    ensemble: Ensemble,
    priors: Mapping[str, Tensor],
    known: Mapping[str, Tensor],
    labels: Tensor,
    pool: Mapping[str, Tensor],
) -> Ensemble:
    """Classification EM. `known` and `pool` hold each reader's features of the examples and of the unlabelled rows.

    Each new discriminant gets the spread that the examples' own had on the pool, so that guesses do not make the model
    surer, and is averaged with that one: taken whole, it lost on some dev tasks.
    """
    current = ensemble
    for _ in range(ROUNDS):
        logits = current.logits(pool)
        weights = torch.full((len(logits),), min(1.0, GUESSED_ROWS * logits.shape[1] / len(logits)))
        targets, learned = torch.cat([labels, logits.argmax(1)]), {}
        for name, own in ensemble.learned.items():
            found = fit_discriminant(torch.cat([known[name], pool[name]]), targets, priors[name], weights)
            learned[name] = (own + found.with_spread(spread(own(pool[name])), pool[name])) * 0.5
        current = dataclasses.replace(ensemble, learned=learned)
    return current

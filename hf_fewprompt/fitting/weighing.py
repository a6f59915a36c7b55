"""Weighs the readers, and a checkpoint against the examples, by their scores on held-out rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..estimators.linear import Linear
from ..estimators.stacking import average_stacks, fit_stack, recall_floor
from .readers import ReaderFit

# The priors of the stacks: the weights to expect, and how far they may stray on a log scale.
LEARNED_WEIGHT, DEVIATION = 1.0, 0.5
# If a checkpoint is right about the labels, the examples add a little to it. If not, any reader may be the best.
CARRIED_WEIGHT, ADDED_WEIGHT = 0.6, 0.2
WIDE_DEVIATION = 1.5
LOG_ODDS_ON_CHECKPOINT = 2.0


@dataclass(frozen=True)
class Ensemble:
    """Each reader's label vectors are its `learned` and `fixed` ones added. Their scores times `scale` are logits."""

    learned: Mapping[str, Linear]
    fixed: Mapping[str, Linear]
    scale: float

    @property
    def vectors(self) -> dict[str, Linear]:
        return {name: part + self.fixed[name] if name in self.fixed else part for name, part in self.learned.items()}

    def logits(self, features: Mapping[str, Tensor]) -> Tensor:
        return self.scale * torch.stack([part(features[name]) for name, part in self.vectors.items()]).sum(0)


def weigh(fits: Mapping[str, ReaderFit], labels: Tensor) -> tuple[Ensemble, Tensor, dict[str, float]]:
    """Returns the ensemble, its logits for the held-out rows, and each part's share of the weight."""
    carried = {name: fit.carried for name, fit in fits.items() if fit.carried is not None}
    parts = [fit.learned.held_out for fit in fits.values()]
    scores = torch.stack([*parts, sum((part.held_out for part in carried.values()), 0 * parts[0])], -1)
    alone = torch.tensor([LEARNED_WEIGHT] * len(fits) + [0.0])
    if carried:
        agreeing = fit_stack(scores, labels, torch.tensor([ADDED_WEIGHT] * len(fits) + [CARRIED_WEIGHT]), DEVIATION)
        weights = average_stacks(agreeing, fit_stack(scores, labels, alone, WIDE_DEVIATION), LOG_ODDS_ON_CHECKPOINT)
    else:
        weights = fit_stack(scores, labels, alone, DEVIATION).weights
    scale, logits = float(weights.sum()), scores @ weights
    shares = dict(zip([*fits, "checkpoint"], (weights / scale).tolist(), strict=True))
    learned = {name: fit.learned.vectors * shares[name] for name, fit in fits.items()}
    fixed = {name: part.vectors * shares["checkpoint"] for name, part in carried.items()}
    floor, last = recall_floor(logits, labels), list(fits)[-1]
    base = fixed.get(last, learned[last] * 0)
    fixed[last] = replace(base, bias=base.bias + floor / scale)
    return Ensemble(learned, fixed, scale), logits + floor, {name: share for name, share in shares.items() if share}

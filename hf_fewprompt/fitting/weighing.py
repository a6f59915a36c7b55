"""Weighs the readers, and a checkpoint against the examples, by their scores on held-out rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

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
# A checkpoint may know what the labels are about, while the user draws their borders elsewhere.
BORDER_DEVIATION = 1.0
# That it is right, that it is right but for the borders, and that it is wrong.
PRIOR_ODDS = (4.0, 3.0, 1.0)


@dataclass(frozen=True)
class Ensemble:
    """Each reader's label vectors are its `learned` and `fixed` ones added. Their scores times `scale` are logits."""

    learned: Mapping[str, Linear]
    fixed: Mapping[str, Linear]
    scale: float

    @property
    def vectors(self) -> dict[str, Linear]:
        return {name: part + self.fixed[name] if name in self.fixed else part for name, part in self.learned.items()}

    def scores(self, features: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: part(features[name]) for name, part in self.vectors.items()}

    def logits(self, features: Mapping[str, Tensor]) -> Tensor:
        return self.scale * torch.stack(list(self.scores(features).values())).sum(0)


class Weighed(NamedTuple):
    ensemble: Ensemble
    held_out: dict[str, Tensor]  # Each reader's scores. Their sum times the ensemble's scale is the logits.
    shares: dict[str, float]  # Of the weight, for each part.
    log_evidence: float


def weigh(fits: Mapping[str, ReaderFit], labels: Tensor) -> Weighed:
    carried = {name: fit.carried for name, fit in fits.items() if fit.carried is not None}
    parts = [fit.learned.held_out for fit in fits.values()]
    scores = torch.stack([*parts, sum((part.held_out for part in carried.values()), 0 * parts[0])], -1)
    alone = torch.tensor([LEARNED_WEIGHT] * len(fits) + [0.0])
    if carried:
        expected = torch.tensor([ADDED_WEIGHT] * len(fits) + [CARRIED_WEIGHT])
        agreeing = [fit_stack(scores, labels, expected, DEVIATION, border) for border in (0.0, BORDER_DEVIATION)]
        stack = average_stacks([*agreeing, fit_stack(scores, labels, alone, WIDE_DEVIATION)], PRIOR_ODDS)
    else:
        stack = fit_stack(scores, labels, alone, DEVIATION)
    weights, bias, log_evidence = stack
    scale, logits = float(weights.sum()), scores @ weights + bias
    shares = dict(zip([*fits, "checkpoint"], (weights / scale).tolist(), strict=True))
    learned = {name: fit.learned.vectors * shares[name] for name, fit in fits.items()}
    fixed = {name: part.vectors * shares["checkpoint"] for name, part in carried.items()}
    floor, last = recall_floor(logits, labels), list(fits)[-1]
    base = fixed.get(last, learned[last] * 0)
    fixed[last] = replace(base, bias=base.bias + (bias + floor) / scale)
    held_out = {name: fit.learned.held_out * shares[name] for name, fit in fits.items()}
    for name, part in carried.items():
        held_out[name] += part.held_out * shares["checkpoint"]
    held_out[last] += (bias + floor) / scale
    shares = {name: share for name, share in shares.items() if share}
    return Weighed(Ensemble(learned, fixed, scale), held_out, shares, log_evidence)

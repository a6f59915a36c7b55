"""Estimates what tells rows that are out of scope. Generic texts stand in for examples of such rows."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from sklearn.linear_model import Ridge
from torch import Tensor
from torch.nn import functional

from ..model.novelty import nearest_distances

MIN_ROWS, EARLIER_MEANS = 12, 64
THRESHOLD = 3.0  # Both scores are shifted to reach it at their limits.
# The dev runs behind the rest are those of `python -m benchmarks.novelty`.
SHRINKAGE = 10.0  # Added to a covariance, as a multiple of its mean variance.
DEVIATIONS, DEVIATIONS_FOR_FEW = 2.35, 14.0  # How far past their mean the user's rows may lie.
# However narrow the examples are, a row is in scope if it lies this many deviations nearer than generic texts do.
GENERIC_LEAD, GENERIC_LEAD_FOR_ANY_TOPIC = 0.9, -1.0
DEVIATIONS_FOR_PICKED = 1.0  # Further, for rows that may have been picked for being typical.
WORDING_LIMIT = 0.15  # The probe's targets are -1 and 1.

Tensors = Mapping[str, Tensor]


class States(NamedTuple):
    """Mean states are `[rows, 2, features]`: at the depth that shows the topic, and at that which shows the wording."""

    known: Tensor  # The examples, and the labels' names.
    unlabeled: Tensor
    generic: Tensor
    strays: Tensor  # Other languages, and gibberish.
    members: Tensor  # [known, groups]: 1 for each group that it is in.
    folds: Tensor  # [known]: -1 for a name, which is never held out.
    is_picked: Tensor  # [known]: it is no part of a random sample.


def estimate_novelty(states: States, rank: int, is_topical: bool, earlier: Tensors) -> dict[str, Tensor]:
    """A `Novelty`'s tensors. Each score is in deviations of the generic texts' own, and `earlier` limits only grow."""
    topics, members, is_example = states.known[:, :1], states.members, states.folds >= 0
    held_out, (means, usual) = torch.zeros(len(topics), 1), describe(topics, members, rank, earlier)
    for is_held in states.folds[is_example].unique()[:, None] == states.folds:
        others = describe(topics[~is_held], members[~is_held], rank, earlier)
        held_out[is_held] = nearest_distances(topics[is_held], *others)
    found, wordings = {**earlier, "means": means, "usual": usual}, states.known[is_example, 1]
    generic = nearest_distances(states.generic[:, :1], means, usual)
    lead, deviation = GENERIC_LEAD if is_topical else GENERIC_LEAD_FOR_ANY_TOPIC, generic.std().clamp(min=1e-3)
    # Tuning moves all rows away from earlier means, so the floor is measured each time.
    bias = THRESHOLD - (generic.mean(0) - lead * deviation) @ found.setdefault("weight", 1 / deviation.view(1, 1))
    found["bias"] = bias.minimum(earlier.get("bias", bias))
    if not earlier:
        weight, bias = wording_probe(wordings, states.generic[:, 1], states.strays[:, 1])
        unit = (states.generic[:, 1] @ weight).std().clamp(min=1e-3)
        found["wording_weight"], found["wording_bias"] = weight / unit, THRESHOLD + (bias - WORDING_LIMIT) / unit
    distances = held_out[is_example], nearest_distances(states.unlabeled[:, :1], means, usual)
    for name, inputs in {"": distances, "wording_": (wordings, states.unlabeled[:, 1])}.items():
        examples, unlabeled = (part @ found[f"{name}weight"] for part in inputs)
        highest = usual_limit(examples, unlabeled, states.is_picked[is_example])
        found[f"{name}bias"] = found[f"{name}bias"].clamp(max=THRESHOLD - highest)
    return found


def describe(states: Tensor, members: Tensor, rank: int, earlier: Tensors) -> tuple[Tensor, Tensor]:
    """The `means` and `usual` of `nearest_distances`. Past a limit, the earlier means nearest to new ones make way."""
    points, present = states.transpose(0, 1), members[:, members.sum(0) > 0]
    means = present.T @ points / present.sum(0)[:, None]
    if earlier:
        order = functional.pad(torch.cdist(earlier["means"], means)[0], (0, 1), value=2.0).amin(1).argsort()
        kept = earlier["means"][:, order[-max(EARLIER_MEANS, members.shape[1]) :]]
        return torch.cat([kept, means], 1), earlier["usual"]
    _, singular, directions = torch.linalg.svd(points - functional.normalize(present, p=1) @ means, full_matrices=False)
    variances, rank = singular.square(), min(rank, points.shape[2])
    discounts = variances / (variances + SHRINKAGE * variances.sum(1, keepdim=True) / points.shape[2] + 1e-12)
    usual = (discounts.sqrt()[..., None] * directions)[:, :rank]
    return means, functional.pad(usual, (0, 0, 0, rank - usual.shape[1]))


def wording_probe(examples: Tensor, generic: Tensor, strays: Tensor) -> tuple[Tensor, Tensor]:
    """A ridge regression to 1 for the strays, which weigh as much as the other two together."""
    points, sizes = torch.cat([examples, generic, strays]), torch.tensor([len(examples), len(generic), len(strays)])
    weights = (torch.tensor([0.25, 0.25, 0.5]) / sizes).repeat_interleave(sizes)
    ridge = Ridge(SHRINKAGE * float(points.T.cov(correction=0, aweights=weights).diagonal().mean()))
    ridge.fit(points.numpy(), torch.tensor([-1, -1, 1]).repeat_interleave(sizes).numpy(), weights.numpy())
    return torch.tensor(ridge.coef_)[:, None], torch.tensor([ridge.intercept_])


def usual_limit(examples: Tensor, unlabeled: Tensor, is_picked: Tensor) -> float:
    """The highest score that is usual. Unlabelled rows may hold strays, so their lower half gives their deviation.

    Picked examples count only if there is no random sample.
    """
    limits, has_sample = [-torch.inf], max(len(unlabeled), int((~is_picked).sum())) >= MIN_ROWS
    examples, further = (examples[~is_picked], 0.0) if has_sample else (examples, DEVIATIONS_FOR_PICKED)
    if len(examples) >= MIN_ROWS:
        deviations = DEVIATIONS + DEVIATIONS_FOR_FEW / len(examples) + further
        limits.append(float(examples.mean() + deviations * examples.std()))
    if len(unlabeled) >= MIN_ROWS:
        limits.append(float(unlabeled.median() + DEVIATIONS * (unlabeled.median() - unlabeled.quantile(0.16))))
    return max(limits)

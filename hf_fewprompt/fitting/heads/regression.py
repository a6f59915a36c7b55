"""Several labels a row: a regression for each reader, stacked, and one threshold."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ...estimators.calibration import INTERCEPT_DEVIATION, best_threshold
from ...estimators.linear import spread
from ...estimators.ridge import fit_ridge
from ...estimators.stacking import Prior, fit_stack
from .features import Features, Heads, joined, of_texts
from .refining import refined_tags

# The weights to expect, which turn a regression's scores into logits: for each unit of say, and on the labels' rates.
EXPECTED_WEIGHT, RATES_WEIGHT = 2.0, 6.0
# A text that has nothing to do with the examples would get each label's rate, so a row of background counts as this
# many examples times the mean rate.
BACKGROUND_WEIGHT = 0.3


def _rates(targets: Tensor, is_picked: Tensor | None) -> Tensor:
    """A picked row shows how many labels a row has, and not which are common."""
    return (targets if is_picked is None else torch.where(is_picked[:, None], targets.mean(), targets)).mean(0)


def by_regression(features: Mapping[str, Features], targets: Tensor) -> Heads:
    rates = _rates(targets, next(iter(features.values())).is_picked)
    is_judged = torch.zeros(len(targets), dtype=torch.bool)
    vectors = {name: reader.start * 0 for name, reader in features.items()}
    held_out = {name: torch.zeros_like(targets) for name in features}
    for name, reader in features.items():
        is_judged[reader.judged] = True
        if len(reader.before_tuning) < 2:
            continue
        first = fit_ridge(reader.before_tuning, targets[reader.judged], reader.start.weight)
        vectors[name], held_out[name][reader.judged] = first
        if reader.untuned is not None or len(reader.background):
            rows, weight = joined(reader.examples, reader.background), BACKGROUND_WEIGHT * float(rates.mean())
            vectors[name], _ = fit_ridge(rows, targets[reader.rows], reader.start.weight, extra_weight=weight)

    held_out = {name: found[is_judged] for name, found in held_out.items()}
    scores = torch.stack([*held_out.values(), (rates - rates.mean()).expand(int(is_judged.sum()), -1)], -1)
    expected = [*(EXPECTED_WEIGHT * reader.say for reader in features.values()), RATES_WEIGHT]
    offset, prior = rates.mean().logit(1e-3), Prior(expected, shared=0.0, intercept=INTERCEPT_DEVIATION)
    stack = fit_stack(scores, targets[is_judged], prior, offset, is_multi_label=True)
    threshold = best_threshold(scores @ stack.weights + stack.bias + offset)
    by_reader = dict(zip(features, stack.weights.tolist(), strict=False))
    says = {name: weight * spread(held_out[name]) for name, weight in by_reader.items()}
    heads = Heads(
        vectors={name: vectors[name] * weight for name, weight in by_reader.items()},
        held_out={name: held_out[name] * by_reader[name] for name in of_texts(features)},
        scale=sum(by_reader.values()),
        bias=stack.weights[-1] * (rates - rates.mean()) + stack.bias + offset - threshold,
        shares={name: say / sum(says.values()) for name, say in says.items()},
    )
    return refined_tags(heads, features, targets)

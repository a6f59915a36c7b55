"""One label a row: a discriminant for each reader, weighed against the others and a checkpoint on held-out scores."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from ...estimators.discriminant import Discriminant
from ...estimators.linear import Linear, spread
from ...estimators.stacking import Prior, average_stacks, balanced_targets, fit_stack
from .features import Features, Heads, of_photos, of_texts, total
from .photos import photo_start, weigh_photos
from .refining import refined

MAX_OVERFIT = 10.0  # With one row of each label, held-out scores may not spread at all.
# If a checkpoint is right about the labels, the examples add a little to it.
CARRIED_WEIGHT, ADDED_WEIGHT = 0.6, 0.2
# It may also know what the labels are about, while the user draws their borders elsewhere.
BORDER_DEVIATION = 1.0
PRIOR_ODDS = (4.0, 3.0, 1.0)  # That it is right, that it is right but for the borders, and that it is wrong.


def by_discriminant(features: Mapping[str, Features], targets: Tensor) -> Heads:
    texts = of_texts(features)
    judged = next(iter(texts.values())).judged
    if len(targets[judged].unique()) > 1:
        heads = _weigh_texts(texts, targets)
    else:  # The photos are all there is to learn from.
        heads = Heads({name: reader.start * reader.is_carried for name, reader in texts.items()})
    for name, reader in of_photos(features).items():
        if set(targets[reader.judged].tolist()) != set(targets.tolist()):  # Having a photo would give the label away.
            kept = photo_start(reader, targets) * (reader.is_carried and not len(reader.examples))
            heads = replace(heads, vectors={**heads.vectors, name: kept}, shares={**heads.shares, name: 0.0})
            continue
        text_logits = torch.zeros(len(targets), len(reader.start.bias))
        text_logits[judged] = total(heads.held_out) if heads.held_out else 0.0
        heads = weigh_photos(heads, name, reader, *_discriminant(reader, targets), text_logits, targets)
    return heads


def _discriminant(reader: Features, targets: Tensor) -> tuple[Linear, Tensor]:
    """Label vectors, and the judged rows' held-out scores, both scaled for unseen rows' scores to have a spread of 1.

    The vectors for tuned features are scaled to score the examples as widely as those for the earlier ones did.
    """
    first = Discriminant(reader.before_tuning, targets[reader.judged], reader.start.weight)
    is_final = reader.untuned is None
    last = first if is_final else Discriminant(reader.examples, targets[reader.rows], reader.start.weight)
    held_out = first.leave_one_out()
    overfit = min(MAX_OVERFIT, max(1.0, spread(first.head(reader.before_tuning)) / spread(held_out)))
    return last.head.with_spread(overfit, reader.examples), held_out / spread(held_out)


def _weigh_texts(features: Mapping[str, Features], targets: Tensor) -> Heads:
    fits = {name: _discriminant(reader, targets) for name, reader in features.items()}
    carried = {name: reader.start(reader.before_tuning) for name, reader in features.items() if reader.is_carried}
    parts = [held_out for _, held_out in fits.values()]
    scores = torch.stack([*parts, total(carried)] if carried else parts, -1)
    labels = targets[next(iter(features.values())).judged]
    priors = _hypotheses(len(fits)) if carried else {Prior((1.0,) * len(fits)): 1.0}
    stacks = [fit_stack(scores, balanced_targets(labels, scores.shape[1]), prior) for prior in priors]
    stack = average_stacks(stacks, list(priors.values()))
    weights, scale = dict(zip([*fits, "checkpoint"], stack.weights.tolist(), strict=False)), float(stack.weights.sum())

    learned = {name: head * weights[name] for name, (head, _) in fits.items()}
    vectors, held_out = dict(learned), {name: found * weights[name] for name, (_, found) in fits.items()}
    for name, found in carried.items():
        reader = features[name]
        own = (reader.tuned or reader.start).with_spread(spread(found), reader.examples)
        vectors[name] += own * weights["checkpoint"]
        held_out[name] += found * weights["checkpoint"]
    last = list(features)[-1]
    vectors[last], held_out[last] = vectors[last].shifted(stack.bias), held_out[last] + stack.bias
    shares = {name: weight / scale for name, weight in weights.items() if weight}
    return refined(Heads(vectors, held_out, scale, 0.0, shares, stack.log_evidence), learned, features, targets)


def _hypotheses(readers: int) -> dict[Prior, float]:
    """How a checkpoint, which is the last part, may stand to the examples, with the odds of each."""
    right = Prior((*[ADDED_WEIGHT] * readers, CARRIED_WEIGHT))
    priors = right, right._replace(bias=BORDER_DEVIATION), Prior((*[1.0] * readers, 0.0))
    return dict(zip(priors, PRIOR_ODDS, strict=True))

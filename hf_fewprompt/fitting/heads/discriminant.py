"""One label a row: a discriminant for each reader, weighed against the others and a checkpoint on held-out scores."""

import math
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from ...estimators import confidence
from ...estimators.discriminant import Discriminant
from ...estimators.linear import Linear, directions, spread
from ...estimators.stacking import Prior, Stack, average_stacks, balanced_targets, fit_stack
from .features import Features, Heads, joined, of_photos, of_texts, total
from .photos import photo_start, weigh_photos
from .refining import refined

MAX_OVERFIT = 10.0  # With one row of each label, held-out scores may not spread at all.
# If a checkpoint is right about the labels, the examples add a little to it.
CARRIED_WEIGHT, ADDED_WEIGHT = 0.6, 0.2
# It may also know what the labels are about, while the user draws their borders elsewhere.
BORDER_DEVIATION = 1.0
PRIOR_ODDS = (4.0, 3.0, 1.0)  # That it is right, that it is right but for the borders, and that it is wrong.
# A few rows may happen to score alike. This is a share of the spread that random directions would give them.
MIN_NAMES_SPREAD = 0.5
NAMES_WEIGHT, ODDS_OF_NAMES = 0.5, 3.0  # The weight to expect on the names, and the odds that they mean anything.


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
    """The last part of the stack is what was known before the examples: a checkpoint's scores, or else the names'."""
    fits = {name: _discriminant(reader, targets) for name, reader in features.items()}
    carried = {name: _carried(reader) for name, reader in features.items() if reader.is_carried}
    known, source = (carried, "checkpoint") if carried else (_named(features, targets), "names")
    parts = [held_out for _, held_out in fits.values()]
    scores = torch.stack([*parts, total({name: found for name, (_, found) in known.items()})] if known else parts, -1)
    labels = targets[next(iter(features.values())).judged]
    priors = _hypotheses(len(fits), bool(carried)) if known else {Prior((1.0,) * len(fits)): 1.0}
    stacks = [fit_stack(scores, balanced_targets(labels, scores.shape[1]), prior) for prior in priors]
    stack = average_stacks(stacks, list(priors.values()))
    factor = 1.0 if carried else _correction(features, targets, stack)  # A checkpoint was calibrated on many rows.
    stack = stack._replace(weights=factor * stack.weights)
    weights, scale = dict(zip([*fits, source], stack.weights.tolist(), strict=False)), float(stack.weights.sum())

    learned = {name: head * weights[name] for name, (head, _) in fits.items()}
    vectors, held_out = dict(learned), {name: found * weights[name] for name, (_, found) in fits.items()}
    for name, (head, found) in known.items():
        vectors[name] += head * weights[source]
        held_out[name] += found * weights[source]
    last = list(features)[-1]
    vectors[last], held_out[last] = vectors[last].shifted(stack.bias), held_out[last] + stack.bias
    if known and not carried:  # Names that have faded have less say than their weight.
        weights[source] *= spread(scores[..., -1])
    shares = {name: weight / sum(weights.values()) for name, weight in weights.items() if weight}
    return refined(Heads(vectors, held_out, scale, 0.0, shares, stack.log_evidence), learned, features, targets)


def _correction(features: Mapping[str, Features], targets: Tensor, stack: Stack) -> float:
    is_tuned, is_picked = any(reader.epochs for reader in features.values()), next(iter(features.values())).is_picked
    picked = 0 if is_picked is None else int(is_picked.sum())
    return confidence.with_examples(len(targets), float(stack.weights.sum()), is_tuned, picked)


def _carried(reader: Features) -> tuple[Linear, Tensor]:
    found = reader.start(reader.before_tuning)
    return (reader.tuned or reader.start).with_spread(spread(found), reader.examples), found


def _named(features: Mapping[str, Features], targets: Tensor) -> dict[str, tuple[Linear, Tensor]]:
    """The names' vectors, and their scores of the judged rows, which add up to a spread of 1."""
    found = {}
    for name, reader in features.items():
        if not reader.has_seen_examples and reader.start.weight.std(0).any():
            first = _centred_names(reader, reader.before_tuning, targets[reader.judged])
            trust = _trust(scores := first(reader.before_tuning), targets[reader.judged])
            found[name] = _centred_names(reader, reader.examples, targets[reader.rows]) * trust, scores * trust
    # On very few rows the readers may cancel out, which says nothing of the rows to come.
    size = max(spread(total({name: s for name, (_, s) in found.items()})), len(found) ** 0.5) if found else 1.0
    return {name: (head * (1 / size), scores / size) for name, (head, scores) in found.items()}


def _trust(scores: Tensor, labels: Tensor) -> float:
    """Beside sure readers, useless names cost the examples nothing. So they fade if alone they do worse than chance."""
    alone = fit_stack(scores[..., None], balanced_targets(labels, scores.shape[1]), Prior([1.0])).log_evidence
    return math.exp(min(0.0, alone + len(labels) * math.log(scores.shape[1])))


def _centred_names(reader: Features, rows: Tensor, labels: Tensor) -> Linear:
    """The mean label scores zero. Its name stands in for a label that has no example."""
    lacking = (torch.bincount(labels, minlength=len(reader.start.bias)) == 0).nonzero()[:, 0]
    lacking = lacking[: len(lacking) * (len(reader.names) == len(reader.start.bias))]
    head = Linear(directions(reader.start.weight).float(), reader.start.bias)
    head = head.centred(joined(rows, reader.names[lacking]), torch.cat([labels, lacking]))
    at_random = float((rows - rows.mean(0)).square().mean().sqrt())
    return head * (1 / max(spread(head(rows)), MIN_NAMES_SPREAD * at_random))


def _hypotheses(readers: int, is_carried: bool) -> dict[Prior, float]:
    """How the last part may stand to the examples, with the odds of each."""
    wrong = Prior((*[1.0] * readers, 0.0))
    if not is_carried:
        return {Prior((*[1.0] * readers, NAMES_WEIGHT)): ODDS_OF_NAMES, wrong: 1.0}
    right = Prior((*[ADDED_WEIGHT] * readers, CARRIED_WEIGHT))
    return dict(zip((right, right._replace(bias=BORDER_DEVIATION), wrong), PRIOR_ODDS, strict=True))

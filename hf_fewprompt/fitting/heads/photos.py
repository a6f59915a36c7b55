"""Lets a photo reader count as far as the examples show that their photos bear on the label."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from ...estimators.linear import Linear, spread
from ...estimators.stacking import Prior, balanced_targets, fit_stack
from .features import Features, Heads

# How photos may bear on the label: the weights to expect on the examples' vectors and on the starting ones, and the
# log odds of each hypothesis against photos that say nothing.
HYPOTHESES = {(0.3, 1.0): 0.0, (1.0, 0.0): -1.0}
MIN_PROBABILITY = 0.05  # A less likely hypothesis is dropped, so that useless photos have no say at all.
# Photos that are all alike must not magnify the scores. Varied ones spread three times as far as this, in units of
# what random directions would.
MIN_SPREAD = 0.5


def photo_start(reader: Features, targets: Tensor) -> Linear:
    """In logits: a checkpoint's vectors, or else the captions', under which the mean photo favours no label."""
    photos = reader.examples if len(reader.examples) else reader.unlabeled
    if reader.is_carried or not len(photos):
        return reader.start
    start = reader.start.centred(photos, targets[reader.rows] if targets.ndim == 1 and len(reader.examples) else None)
    return start * (1 / max(spread(start(photos)), MIN_SPREAD * spread(start.weight.T)))


def weigh_photos(
    heads: Heads, name: str, reader: Features, learned: Linear, held_out: Tensor, text_logits: Tensor, targets: Tensor
) -> Heads:
    """Adds a reader to the text readers' `heads`, given its `learned` vectors and both sides' held-out scores.

    Whether photos matter is judged on the photos alone, which is the stronger test. How much they count is then fitted
    beside the text.
    """
    start, (rows, labels) = photo_start(reader, targets), held_out.shape
    scores = torch.stack([text_logits[reader.judged], held_out, start(reader.before_tuning)], -1)
    truth = balanced_targets(targets[reader.judged], labels)
    evidence, weights = [-rows * math.log(labels)], [torch.tensor([1.0, 0.0, 0.0])]
    for expected, log_odds in HYPOTHESES.items():
        evidence.append(log_odds + fit_stack(scores[..., 1:], truth, Prior(expected)).log_evidence)
        weights.append(fit_stack(scores, truth, Prior((1.0, *expected))).weights)
    chances = functional.threshold(torch.tensor(evidence).softmax(0), MIN_PROBABILITY, 0.0)
    found = chances / chances.sum() @ torch.stack(weights)
    on_text, on_learned, on_start = found.tolist()
    by_text, by_photo = spread(scores[..., 0] * on_text), spread(scores[..., 1:] @ found[1:])
    share = by_photo / (by_text + by_photo) if found[1:].any() else 0.0
    return replace(
        heads,
        vectors={n: head * on_text for n, head in heads.vectors.items()}
        | {name: learned * on_learned + start * on_start},
        held_out={n: part * on_text for n, part in heads.held_out.items()},
        scale=heads.scale and heads.scale * on_text,
        shares={n: (1 - share) * part for n, part in heads.shares.items()} | {name: share},
    )

"""Fits the photo reader, and lets it count as far as the examples show that their photos bear on the label."""

import math
from typing import NamedTuple

import torch
from datasets import Dataset
from torch import Tensor
from torch.nn import functional

from ..estimators.discriminant import fit_discriminant, held_out_scores
from ..estimators.linear import Linear, spread
from ..estimators.stacking import fit_stack
from .initial_model import InitialModel
from .readers import seen_spread
from .readings import column, label_vectors_of
from .samples import folds_of, rows_where

# Two accounts of how photos bear on the label: the weights to expect on the examples' vectors and on the starting
# ones, and the log odds of each against photos that say nothing.
ACCOUNTS = (((0.3, 1.0), 0.0), ((1.0, 0.0), -1.0))
DEVIATION = 0.5
MIN_PROBABILITY = 0.05  # A less likely account is dropped, so that useless photos have no say at all.
# Photos that are all alike must not magnify the scores. Varied ones spread three times as far as this, in units of
# what random directions would.
MIN_SPREAD = 0.5


class PhotoFit(NamedTuple):
    vectors: Linear  # In logits.
    text_weight: float  # The factor on the text readers' logits.
    share: float


def photo_features(rows: Dataset) -> Tensor:
    return functional.normalize(column(rows, "image_features"))[:, None]


def with_photos(rows: Dataset) -> Dataset:
    return rows_where(rows, rows["image_mask"] if "image_mask" in rows.column_names else ())


def starting_photo_vectors(initial: InitialModel, rows: Dataset) -> Linear:
    """In logits: a checkpoint's, or else the captions', under which these rows' mean photo favours no label."""
    start, rows = label_vectors_of(initial.model, "photo"), with_photos(rows)
    if "photo" in initial.carried:
        return start * initial.calibration.scale
    if not len(rows):
        return start
    features = photo_features(rows)
    is_balanced = "labels" in rows.column_names and not initial.model.config.is_multi_label
    start = start.centred(features, column(rows, "labels") if is_balanced else torch.zeros(len(rows), dtype=torch.long))
    return start * (1 / max(spread(start(features)), MIN_SPREAD * spread(start.weight.T)))


def fit_photo_reader(initial: InitialModel, rows: Dataset, sample: Dataset, text_logits: Tensor, seed: int) -> PhotoFit:
    """`text_logits` are the held-out ones of `sample`, which is a part of `rows`.

    Whether photos matter is judged on the photos alone, which is the stronger test. How much they count is then fitted
    beside the text.
    """
    start, shown = starting_photo_vectors(initial, rows), with_photos(sample)
    label_count = len(start.bias)
    if set(shown["labels"]) != set(sample["labels"]):  # Having a photo would give the label away.
        has_no_photos = "image_mask" not in rows.column_names
        return PhotoFit(start * float(has_no_photos and "photo" in initial.carried), 1.0, 0.0)
    features, labels, every = photo_features(shown), column(shown, "labels"), with_photos(rows)
    held_out = held_out_scores(features, labels, start.weight, folds_of(shown, seed))
    size = seen_spread(fit_discriminant(features, labels, start.weight)(features), held_out)
    learned = fit_discriminant(photo_features(every), column(every, "labels"), start.weight).with_spread(size, features)

    scores = torch.stack(
        [text_logits[column(sample, "image_mask") != 0], held_out / spread(held_out), start(features)], -1
    )
    evidence, weights = [-len(labels) * math.log(label_count)], [torch.tensor([1.0, 0.0, 0.0])]
    for expected, log_odds in ACCOUNTS:
        evidence.append(log_odds + fit_stack(scores[..., 1:], labels, torch.tensor(expected), DEVIATION).log_evidence)
        weights.append(fit_stack(scores, labels, torch.tensor([1.0, *expected]), DEVIATION).weights)
    probabilities = functional.threshold(torch.tensor(evidence).softmax(0), MIN_PROBABILITY, 0.0)
    found = probabilities / probabilities.sum() @ torch.stack(weights)
    by_text, by_photo = spread(scores[..., 0] * found[0]), spread(scores[..., 1:] @ found[1:])
    vectors = learned * float(found[1]) + start * float(found[2])
    return PhotoFit(vectors, float(found[0]), by_photo / (by_text + by_photo) if found[1:].any() else 0.0)

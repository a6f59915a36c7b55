"""Scores the training recipe on the training rows themselves, each held out in turn."""

import logging
import random

import torch
from torch import Tensor

from ..model.errors import FewPromptError, listed
from .adaptation import adapt
from .options import FitOptions
from .photos import with_image_features
from .readings import read
from .task import Task

logger = logging.getLogger(__name__)


def assign_folds(task: Task, folds: int, seed: int) -> list[int]:
    """Spreads each label evenly over the folds. Copies of a text share a fold, or one would give the other away."""
    labels = list(task.train["labels"])
    photos = task.train["image"] if "image" in task.train.column_names else [None] * len(labels)
    keys = [
        (text.casefold(), aspect, str(photo))
        for text, aspect, photo in zip(task.train["text"], task.train["aspect"], photos, strict=True)
    ]
    label_of = dict(zip(keys, labels, strict=True))
    distinct = sorted(random.Random(seed).sample(list(label_of), len(label_of)), key=label_of.__getitem__)
    scarce = [name for label, name in enumerate(task.labels.names) if list(label_of.values()).count(label) < 2]
    if scarce:
        raise FewPromptError(
            f"Cross-validation needs two different examples of each label, and {listed(scarce)} has fewer."
        )
    fold_of = {key: turn % folds for turn, key in enumerate(distinct)}
    return [fold_of[key] for key in keys]


def held_out_logits(task: Task, options: FitOptions) -> Tensor:
    """For each training row, the logits of a model trained without it. Unlabelled rows play no part."""
    folds = assign_folds(task, options.cross_validate, options.seed)
    logits = torch.zeros(len(folds), len(task.labels.names))
    for fold in sorted(set(folds)):
        logger.info(f"Cross-validation: fold {fold + 1} of {len(set(folds))}.")
        held_out = [row for row, found in enumerate(folds) if found == fold]
        model = adapt(task, task.train.select([row for row, found in enumerate(folds) if found != fold]), options).model
        logits[held_out] = read(
            model, with_image_features(model, task.train.select(held_out)), options.precision
        ).logits
    return logits

"""Scores the recipe on the training rows themselves, each held out in turn."""

import logging
from collections import Counter
from dataclasses import replace

import torch
from torch import Tensor

from ..model.errors import FewPromptError, listed
from ..training.photos import with_image_features
from .building import build
from .image_tokens import with_new_photo_features
from .learning import learn
from .reading import read
from .recipe import Recipe
from .samples import assign_folds, row_keys, rows_where
from .task import Task

logger = logging.getLogger(__name__)

MIN_ROWS = 4


def check_folds(task: Task) -> None:
    distinct = dict(zip(row_keys(task.train), task.train["labels"], strict=True))
    if len(distinct) < MIN_ROWS:
        raise FewPromptError(f"Cross-validation needs {MIN_ROWS} different examples, and there are {len(distinct)}.")
    counts = Counter(() if task.labels.is_multi_label else distinct.values())
    if scarce := [name for label, name in enumerate(task.labels.names) if counts[label] == 1]:
        raise FewPromptError(
            f"Cross-validation needs two different examples of each label, and {listed(scarce)} has fewer."
        )


def with_photo_features(task: Task, recipe: Recipe) -> Task:
    """Encodes the photos once, for every fold and the final model."""
    has_photos = recipe.options.cross_validate and "image" in task.columns
    return replace(task, train=with_image_features(build(task, recipe).model, task.train)) if has_photos else task


def cross_validate(task: Task, recipe: Recipe) -> Tensor | None:
    """If asked for, each example's logits from a model trained without it, and with no unlabelled rows or known mix."""
    options = recipe.options
    if not options.cross_validate:
        return None
    folds = assign_folds(task.train, options.cross_validate, options.seed)
    logits = torch.zeros(len(folds), len(task.labels.names))
    for fold in folds.unique().tolist():
        logger.info(f"Cross-validation: fold {fold + 1} of {len(folds.unique())}.")
        rows, held_out = (rows_where(task.train, is_kept) for is_kept in (folds != fold, folds == fold))
        model = learn(replace(task, train=rows, unlabeled=[]), recipe).model
        found = read(model, with_new_photo_features(model, held_out), options.precision).logits
        logits[folds == fold] = found - model.calibration.log_prior.cpu()
    return logits

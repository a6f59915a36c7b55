"""Scores the recipe on the training rows themselves, each held out in turn."""

import dataclasses
import logging
from collections import Counter

import torch
from torch import Tensor

from ..model.errors import FewPromptError, listed
from ..training.photos import with_image_features
from .image_tokens import with_new_photo_features
from .initial_model import initial_model
from .options import FitOptions
from .readings import read
from .recipe import Recipe
from .samples import assign_folds, row_keys
from .steps import fit_rows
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


def with_photo_features(task: Task, recipe: Recipe, options: FitOptions) -> Task:
    """Encodes the photos once, for every fold and the final model."""
    if "image" not in task.columns:
        return task
    return dataclasses.replace(task, train=with_image_features(initial_model(task, recipe, options).model, task.train))


def held_out_logits(task: Task, recipe: Recipe, options: FitOptions) -> Tensor:
    """For each training row, the logits of a model trained without it. Unlabelled rows play no part."""
    folds, labelled = (
        assign_folds(task.train, options.cross_validate, options.seed),
        dataclasses.replace(task, unlabeled=[]),
    )
    logits = torch.zeros(len(folds), len(task.labels.names))
    for fold in folds.unique().tolist():
        logger.info(f"Cross-validation: fold {fold + 1} of {len(folds.unique())}.")
        rows, held_out = (task.train.select(part.nonzero()[:, 0].tolist()) for part in (folds != fold, folds == fold))
        model, calibration, *_ = fit_rows(labelled, rows, recipe, options)
        scores = read(model, with_new_photo_features(model, held_out), options.precision).logits
        logits[folds == fold] = calibration.scale * scores + calibration.bias * task.labels.is_multi_label
    return logits

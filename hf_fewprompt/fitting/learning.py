"""Carries out a recipe on the examples. The pilot runs, each fold and the final model all take this one path."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import torch

from ..api.registration import FewPromptModel
from ..model.errors import FewPromptError
from ..training.photos import with_image_features
from .building import Start, build
from .finder import teaches_finder
from .heads import Features, Heads, fit_heads
from .image_tokens import fit_photo_probe, prepare_photo_modules
from .reading import targets_of
from .recipe import Recipe
from .samples import balanced_part
from .task import Task
from .tuning import tune_and_read

# With nothing to learn, examples only centre the names' scores, or show where a checkpoint's rows may stop.
ROWS_FOR_CENTRE, ROWS_FOR_STOP = 512, 100


class Learned(NamedTuple):
    model: FewPromptModel  # It answers with the heads, and has no thresholds of its own yet.
    features: Mapping[str, Features]
    heads: Heads
    scale: float  # The heads' logits are this many times the model's scores.


def learn(task: Task, recipe: Recipe) -> Learned:
    start = build(task, recipe)
    task = _prepared(start, task, recipe)
    features = tune_and_read(start, task, recipe)
    heads = fit_heads(features, targets_of(task.train, task.labels), recipe.estimator)
    return _install(start, heads, features, task, recipe)


def _prepared(start: Start, task: Task, recipe: Recipe) -> Task:
    """With the examples that are needed, and their photos encoded."""
    model, rows = start.model, task.train
    photo_readers = model.readers.keys() - model.encoders.keys()
    if photo_readers and model.config.train_image_backbone:
        raise FewPromptError("The photo reader's backbone stays as it is, so train_image_backbone needs a timm model.")
    if model.finder is not None and teaches_finder(task, recipe.options):
        model.config.finder_is_stale = True  # Otherwise tuning would warn of what is about to be put right.
    if recipe.is_zero_shot:
        rows = balanced_part(rows, ROWS_FOR_STOP if start.carried else ROWS_FOR_CENTRE, recipe.options.seed)
    if not recipe.is_zero_shot or photo_readers - set(start.carried):
        rows = with_image_features(model, rows)
        prepare_photo_modules(model, rows)
    return replace(task, train=rows)


def _install(start: Start, heads: Heads, features: Mapping[str, Features], task: Task, recipe: Recipe) -> Learned:
    model, (scale, bias, log_prior) = start.model, start.calibration
    scale = heads.scale or scale
    for name, head in heads.vectors.items():
        model.readers[name].verbalizer.assign(head.weight / scale, head.bias / scale, not model.config.is_multi_label)
    if not recipe.is_zero_shot and (probe := fit_photo_probe(model, task.train, heads)) is not None:
        model.prompt.image.probe.copy_(probe / scale)
    # A checkpoint's bias made up for its lean, which is no longer this model's once it has learned or has a new mix.
    bias = bias * (recipe.answers_as_saved and task.class_prior is None) + heads.bias
    log_prior = log_prior if task.class_prior is None else torch.tensor(task.class_prior).log()
    model.calibration.load_state_dict({"scale": torch.tensor([scale]), "bias": bias, "log_prior": log_prior})
    return Learned(model, features, heads, scale)

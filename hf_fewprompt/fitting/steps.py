"""Carries out a recipe on labelled rows: fits each reader, weighs them, and refines them on unlabelled rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import torch
from datasets import Dataset, concatenate_datasets
from torch import Tensor

from ..data.examples import as_dataset
from ..estimators.calibration import scale_after
from ..estimators.linear import spread
from ..model.errors import FewPromptError
from ..registration import FewPromptModel
from ..training.photos import with_image_features
from .descriptions import from_descriptions
from .image_tokens import photo_probe, prepare_photo_modules
from .initial_model import Calibrated, InitialModel, initial_model
from .learned import Learned
from .multi_label import by_regression
from .options import FitOptions
from .photos import fit_photo_reader, photo_features, starting_photo_vectors, with_photos
from .readers import descend, fit_reader, rows_before_descent, starting_vectors
from .readings import column, label_vectors_of, read, read_views
from .recipe import Recipe
from .samples import balanced_part, rows_where
from .task import Task
from .unlabeled import affordable_rows, refined
from .weighing import Ensemble, weigh

MAX_ROWS_READ = 512
ROWS_FOR_SCALE = 16
ROWS_FOR_STOP = 100
PHOTOS_FOR_CENTRE = 64
MAX_PROBE_PHOTOS = 4000


class Fitted(NamedTuple):
    model: FewPromptModel  # Whole but for its calibration, which is still neutral.
    calibration: Calibrated  # What the examples, and any checkpoint, suggest for it.
    shares: Mapping[str, float]
    pool_logits: Tensor | None  # Of the unlabelled rows that were read, under that calibration's scale.
    unseen: Mapping[str, Tensor]  # Each reader's scores, from which early stopping is set.
    log_evidence: float


def fit_rows(task: Task, rows: Dataset, recipe: Recipe, options: FitOptions) -> Fitted:
    initial = initial_model(task, recipe, options)
    model, pool = initial.model, dict[str, Tensor]()
    if model.photo is not None and model.config.train_image_backbone:
        raise FewPromptError("The photo reader's backbone stays as it is, so train_image_backbone needs a timm model.")
    unlabeled = as_dataset(task.unlabeled[: affordable_rows(model, task.unlabeled, options.time_budget)])
    if recipe.estimator == "descriptions":
        texts = rows if len(rows) else unlabeled
        if initial.carried and task.class_prior is None:  # A checkpoint that knows the labels has no use for them.
            texts = texts.select([])
        photos = with_image_features(
            model,
            balanced_part(rows, PHOTOS_FOR_CENTRE, options.seed)
            if len(rows)
            else unlabeled.take(min(len(unlabeled), PHOTOS_FOR_CENTRE)),
        )
        learned, pool = from_descriptions(initial, texts, photos, options)
        pool = {} if len(rows) else pool
    else:
        if recipe.estimator != "names":
            rows = with_image_features(model, rows)
            prepare_photo_modules(model, rows)
        steps = {
            "names": _from_names,
            "descent": _by_descent,
            "discriminant": _by_discriminant,
            "regression": by_regression,
        }
        learned = steps[recipe.estimator](initial, rows, recipe, options)
        if len(unlabeled) and (learned.priors or task.class_prior is not None):
            pool = _features(model, unlabeled, options)
    ensemble = learned.ensemble
    if pool and learned.priors:
        texts = _with_texts(model, rows)
        ensemble = refined(ensemble, learned.priors, _features(model, texts, options), column(texts, "labels"), pool)
    _install(model, replace(learned, ensemble=ensemble))
    # A checkpoint's bias made up for its lean, which is no longer this model's once it has learned.
    is_as_saved = recipe.estimator in ("names", "descriptions")
    bias = initial.calibration.bias * is_as_saved if learned.bias is None else learned.bias
    calibration = Calibrated(ensemble.scale, bias, initial.calibration.log_prior)
    has_larger_pool = pool and len(unlabeled) > len(learned.unseen.get("prompt", ()))
    unseen = dict(ensemble.scores(pool) if has_larger_pool else learned.unseen)
    if model.photo is not None and len(shown := with_photos(rows)):
        unseen["photo"] = label_vectors_of(model, "photo")(photo_features(shown))
    pool_logits = ensemble.logits(pool) if pool else None
    return Fitted(model, calibration, learned.shares, pool_logits, unseen, learned.log_evidence)


def _install(model: FewPromptModel, learned: Learned) -> None:
    vectors, scale = learned.ensemble.vectors, learned.ensemble.scale
    if learned.photo is not None:
        vectors["photo"] = learned.photo * (1 / scale)
    for name, part in vectors.items():
        model.readers[name].verbalizer.assign(part.weight, part.bias, centre=not model.config.is_multi_label)
    if learned.probe is not None:
        model.prompt.image.probe.copy_(learned.probe / scale)


def _features(model: FewPromptModel, rows: Dataset, options: FitOptions) -> dict[str, Tensor]:
    return {name: read_views(model, rows, options.precision, name) for name in model.encoders}


def _with_texts(model: FewPromptModel, rows: Dataset) -> Dataset:
    """The rows that the text readers have a say on."""
    return rows if model.photo is None else rows_where(rows, rows["text"])


def _from_names(initial: InitialModel, rows: Dataset, recipe: Recipe, options: FitOptions) -> Learned:
    """Zero-shot: a checkpoint as it is, or the labels' names, with each reader given the same say."""
    model, sample = initial.model, balanced_part(rows, MAX_ROWS_READ, options.seed)
    if model.image_model is not None and ("photo" if model.photo else "prompt") not in initial.carried:
        sample = with_image_features(model, sample)
    photo = model.photo and starting_photo_vectors(initial, sample)
    sample = _with_texts(model, sample)
    if initial.carried or not len(sample):
        own = {name: label_vectors_of(model, name) for name in model.encoders}
        ensemble, few = Ensemble(own, {}, initial.calibration.scale), balanced_part(sample, ROWS_FOR_STOP, options.seed)
        needs_stop = len(few) and len(own) > 1 and model.config.stop_margin is None
        return Learned(
            ensemble, {}, photo=photo, unseen=ensemble.scores(_features(model, few, options)) if needs_stop else {}
        )
    features = {name: read(model, sample, options.precision, name).features for name in model.encoders}
    vectors = {name: starting_vectors(initial, name, features[name], column(sample, "labels")) for name in features}
    size = [spread(vectors[name](features[name])) for name in features][-1] / len(features)
    scaled = {name: vectors[name].with_spread(size, features[name]) for name in features}
    ensemble = Ensemble(scaled, {}, 1.0)
    return Learned(ensemble, {}, photo=photo, unseen=ensemble.scores(features))


def _by_descent(initial: InitialModel, rows: Dataset, recipe: Recipe, options: FitOptions) -> Learned:
    """The papers' way: the prompt reader alone, whose label vectors train with the rest."""
    model, sample = initial.model, balanced_part(rows, MAX_ROWS_READ, options.seed)
    features = read(model, sample, options.precision).features
    start = starting_vectors(initial, "prompt", features, column(sample, "labels"))
    if len(sample) == len(rows):
        probe = photo_probe(model, sample, start(features))
    else:
        photos = balanced_part(rows, MAX_PROBE_PHOTOS, options.seed)
        probe = photo_probe(model, photos, features.new_zeros(len(photos), len(start.bias)))
    trained = descend(model, "prompt", start, rows, recipe.prompt, options)
    seen = read(model, balanced_part(sample, ROWS_FOR_SCALE, options.seed), options.precision).logits
    ensemble = Ensemble({"prompt": trained}, {}, scale_after(recipe.prompt.epochs, seen))
    return Learned(ensemble, {"prompt": start.weight}, probe)


def _by_discriminant(initial: InitialModel, rows: Dataset, recipe: Recipe, options: FitOptions) -> Learned:
    model, texts = initial.model, _with_texts(initial.model, rows)
    if len(set(texts["labels"])) < 2:  # The photos are all there is to learn from.
        own = {name: label_vectors_of(model, name) * (name in initial.carried) for name in model.encoders}
        learned, sample = Learned(Ensemble(own, {}, initial.calibration.scale), {}), rows.select([])
        held_out = torch.zeros(0, len(model.config.labels))
    else:
        fits = {name: fit_reader(initial, name, texts, recipe, options) for name in model.encoders}
        sample = rows_before_descent(texts, recipe, options.seed)
        ensemble, unseen, shares, log_evidence = weigh(fits, column(sample, "labels"))
        held_out = ensemble.scale * torch.stack(list(unseen.values())).sum(0)
        priors = {name: fit.prior for name, fit in fits.items()}
        learned = Learned(
            ensemble, priors, photo_probe(model, sample, held_out), shares, unseen=unseen, log_evidence=log_evidence
        )
    if model.photo is None:
        return learned
    blank = rows_where(rows, (not text or not len(sample) for text in rows["text"]))
    blank = balanced_part(blank, MAX_ROWS_READ, options.seed)
    text_logits = torch.cat([held_out, held_out.new_zeros(len(blank), held_out.shape[1])])
    photo = fit_photo_reader(initial, rows, concatenate_datasets([sample, blank]), text_logits, options.seed)
    shares = {**{name: (1 - photo.share) * share for name, share in learned.shares.items()}, "photo": photo.share}
    ensemble = replace(learned.ensemble, scale=learned.ensemble.scale * photo.text_weight)
    return replace(learned, ensemble=ensemble, shares=shares, photo=photo.vectors)

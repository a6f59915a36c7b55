"""Carries out a recipe on labelled rows: fits each reader, weighs them, and refines them on unlabelled rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from datasets import Dataset
from torch import Tensor

from ..data.examples import as_dataset
from ..estimators.calibration import scale_after
from ..estimators.linear import spread
from ..registration import FewPromptModel
from ..training.photos import with_image_features
from .initial_model import Calibrated, InitialModel, initial_model
from .options import FitOptions
from .photos import photo_probe, prepare_photo_modules
from .readers import descend, fit_reader, rows_before_descent, starting_vectors
from .readings import column, label_vectors_of, read, read_views
from .recipe import Recipe
from .samples import balanced_part
from .task import Task
from .unlabeled import affordable_rows, refined
from .weighing import Ensemble, weigh

MAX_ROWS_READ = 512
ROWS_FOR_SCALE = 16
MAX_PROBE_PHOTOS = 4000


@dataclass(frozen=True)
class Learned:
    ensemble: Ensemble
    priors: Mapping[str, Tensor]  # The vectors that each reader's labels started from.
    probe: Tensor | None = None  # For the photos, in logits.
    shares: Mapping[str, float] = field(default_factory=dict)


class Fitted(NamedTuple):
    model: FewPromptModel  # Whole but for its calibration, which is still neutral.
    calibration: Calibrated  # What the examples, and any checkpoint, suggest for it.
    shares: Mapping[str, float]
    pool_logits: Tensor | None  # Of the unlabelled rows that were read, under that calibration's scale.


def fit_rows(task: Task, rows: Dataset, recipe: Recipe, options: FitOptions) -> Fitted:
    initial = initial_model(task, recipe, options)
    model = initial.model
    if recipe.estimator != "names":
        rows = with_image_features(model, rows)
        prepare_photo_modules(model, rows)
    steps = {"names": _from_names, "descent": _by_descent, "discriminant": _by_discriminant}
    learned = steps[recipe.estimator](initial, rows, recipe, options)
    ensemble, pool_logits = learned.ensemble, None
    has_use = recipe.estimator != "names" or task.class_prior is not None
    if has_use and (examples := task.unlabeled[: affordable_rows(model, task.unlabeled, options.time_budget)]):
        pool = _features(model, as_dataset(examples), options)
        if recipe.estimator != "names":
            ensemble = refined(ensemble, learned.priors, _features(model, rows, options), column(rows, "labels"), pool)
        pool_logits = ensemble.logits(pool)
    for name, vectors in ensemble.vectors.items():
        model.readers[name].verbalizer.assign(vectors.weight, vectors.bias)
    if learned.probe is not None:
        model.prompt.image.probe.copy_(learned.probe / ensemble.scale)
    # The bias made up for the checkpoint's lean, which is no longer this model's once it has learned.
    bias = initial.calibration.bias * (recipe.estimator == "names")
    return Fitted(model, Calibrated(ensemble.scale, bias, initial.calibration.log_prior), learned.shares, pool_logits)


def _features(model: FewPromptModel, rows: Dataset, options: FitOptions) -> dict[str, Tensor]:
    return {name: read_views(model, rows, options.precision, name) for name in model.readers}


def _from_names(initial: InitialModel, rows: Dataset, recipe: Recipe, options: FitOptions) -> Learned:
    """Zero-shot: a checkpoint as it is, or the labels' names, with each reader given the same say."""
    model, sample = initial.model, balanced_part(rows, MAX_ROWS_READ, options.seed)
    if initial.carried:
        own = {name: label_vectors_of(model, name) for name in model.readers}
        return Learned(Ensemble(own, {}, initial.calibration.scale), {})
    sample = with_image_features(model, sample)
    features = {name: read(model, sample, options.precision, name).features for name in model.readers}
    vectors = {name: starting_vectors(initial, name, features[name], column(sample, "labels")) for name in features}
    size = [spread(vectors[name](features[name])) for name in features][-1] / len(features)
    return Learned(Ensemble({name: vectors[name].with_spread(size, features[name]) for name in features}, {}, 1.0), {})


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
    fits = {name: fit_reader(initial, name, rows, recipe, options) for name in initial.model.readers}
    sample = rows_before_descent(rows, recipe, options.seed)
    ensemble, held_out, shares = weigh(fits, column(sample, "labels"))
    priors = {name: fit.prior for name, fit in fits.items()}
    return Learned(ensemble, priors, photo_probe(initial.model, sample, held_out), shares)

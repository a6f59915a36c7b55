"""Fits one reader to the examples: gradient descent as the recipe says, and a discriminant on its features."""

from dataclasses import dataclass

import torch
from datasets import Dataset, concatenate_datasets
from torch import Tensor

from ..data.examples import Example, as_dataset
from ..estimators.discriminant import fit_discriminant, held_out_scores
from ..estimators.linear import Linear, spread
from ..model.labels import described
from ..registration import FewPromptModel
from ..training.arguments import default_learning_rate, passing_arguments
from ..training.collator import FewPromptCollator
from ..training.progress import show_progress
from ..training.trainer import FewPromptTrainer
from .image_tokens import with_new_photo_features
from .initial_model import InitialModel
from .label_words import find_label_words
from .options import FitOptions
from .readings import column, label_vectors_of, read_views
from .recipe import Recipe, Schedule
from .samples import balanced_part, folds_of

MAX_ROWS_BEFORE_DESCENT = 1000
MAX_OVERFIT = 10.0
# A sentence encoder is tuned against the labels' plain means, with logits of this spread.
NEAREST_MEAN_SHRINKAGE = 1e3
STARTING_SPREAD = 1.0


@dataclass(frozen=True)
class Part:
    """Label vectors for a reader's final features, and the scores that they gave rows that they had not seen."""

    vectors: Linear
    held_out: Tensor


@dataclass(frozen=True)
class ReaderFit:
    learned: Part  # Its held-out scores have a spread of 1.
    carried: Part | None  # A checkpoint's own vectors.
    prior: Tensor  # The vectors that the labels started from.


def rows_before_descent(rows: Dataset, recipe: Recipe, seed: int) -> Dataset:
    """The rows that get held-out scores. Where descent follows, it and the last discriminant use all the others."""
    return (
        balanced_part(rows, MAX_ROWS_BEFORE_DESCENT, seed) if recipe.prompt.epochs or recipe.sentence.epochs else rows
    )


def starting_vectors(initial: InitialModel, name: str, features: Tensor, labels: Tensor) -> Linear:
    """A checkpoint's vectors, or else those of the labels' names, less the encoder's liking for some of them."""
    model = initial.model
    if name in initial.carried:
        return label_vectors_of(model, name) * initial.calibration.scale
    if name == "prompt" and not all(model.config.label_words.values()):
        model.set_label_words(find_label_words(model, features, labels))
    return label_vectors_of(model, name).centred(features, labels)


def seen_spread(seen: Tensor, held_out: Tensor) -> float:
    """The spread to give the examples' scores, for unseen rows' to be 1. Those can be spread less, and never more."""
    return min(MAX_OVERFIT, max(1.0, spread(seen) / spread(held_out)))


def descend(
    model: FewPromptModel, name: str, start: Linear, rows: Dataset, schedule: Schedule, options: FitOptions
) -> Linear:
    """Trains one reader alone from these label vectors, and returns them as trained."""
    model.readers[name].verbalizer.assign(start.weight, start.bias, centre=not model.config.is_multi_label)
    rate = default_learning_rate(model.config, name) * schedule.rate_share
    settings = {
        "reader": name,
        "num_train_epochs": schedule.epochs,
        "learning_rate": rate if options.learning_rate is None else options.learning_rate,
        "prompt_learning_rate": options.prompt_learning_rate,
        "per_device_train_batch_size": options.batch_size,
        "seed": options.seed,
    }
    with passing_arguments(options.torch_device, options.precision, **settings) as arguments:
        trainer = FewPromptTrainer(model, arguments, FewPromptCollator(model.processor, {"text": "text"}), rows)
        show_progress(trainer, f"Training the {name} reader")
        trainer.train()
    model.eval()
    return label_vectors_of(model, name)


def label_texts(model: FewPromptModel) -> Dataset:
    """Each label's name and description, as an example of it."""
    config = model.config
    texts = [described(label, config.label_map, config.label_descriptions) for label in config.labels]
    targets = torch.eye(len(texts)).tolist() if config.is_multi_label else range(len(texts))
    named = [(Example(0, text, "", None, None), target) for text, target in zip(texts, targets, strict=True) if text]
    return as_dataset([example for example, _ in named], [target for _, target in named])


def with_names(model: FewPromptModel, rows: Dataset) -> Dataset:
    """To a sentence encoder, each label's name is one more example, unless it compares pairs."""
    names = label_texts(model)
    rows = rows.select_columns(names.column_names)
    return rows if model.config.reads_pairs or not len(names) else concatenate_datasets([rows, names])


def fit_reader(initial: InitialModel, name: str, rows: Dataset, recipe: Recipe, options: FitOptions) -> ReaderFit:
    """Held-out scores come from before descent: afterwards the features have seen every row.

    The vectors for the tuned features are then scaled to score the examples as widely as the earlier ones did.
    """
    model, sample = initial.model, rows_before_descent(rows, recipe, options.seed)
    features, labels = read_views(model, sample, options.precision, name), column(sample, "labels")
    start = starting_vectors(initial, name, features, labels)
    held_out = held_out_scores(features, labels, start.weight, folds_of(sample, options.seed))
    learned, carried, start_scores = fit_discriminant(features, labels, start.weight), start, start(features)
    size = seen_spread(learned(features), held_out)
    if (schedule := getattr(recipe, name)).epochs:
        if name == "sentence" and name not in initial.carried:
            means = fit_discriminant(features, labels, start.weight, shrinkage=NEAREST_MEAN_SHRINKAGE)
            carried = means.with_spread(STARTING_SPREAD, features)
        carried = descend(
            model, name, carried, with_names(model, rows) if name == "sentence" else rows, schedule, options
        )
    if schedule.epochs or len(sample) < len(rows):
        features = read_views(model, with_new_photo_features(model, rows), options.precision, name)
        learned = fit_discriminant(features, column(rows, "labels"), start.weight)
        carried = carried.with_spread(spread(start_scores), features)
    return ReaderFit(
        Part(learned.with_spread(size, features), held_out / spread(held_out)),
        Part(carried, start_scores) if name in initial.carried else None,
        start.weight,
    )

"""Tunes each reader as the recipe says, and reads the features that its label vectors are fitted to."""

from dataclasses import replace

import torch
from datasets import Dataset, concatenate_datasets
from torch import Tensor
from torch.nn import functional

from ..api.registration import FewPromptModel
from ..data.examples import as_dataset
from ..estimators.discriminant import Discriminant
from ..estimators.linear import Linear
from ..estimators.ridge import fit_ridge
from ..training.arguments import default_learning_rate, passing_arguments
from ..training.collator import FewPromptCollator
from ..training.optimizing import frozen_layers_in_bf16
from ..training.photos import with_image_features
from ..training.progress import show_progress
from ..training.trainer import FewPromptTrainer
from .background import background_rows, negation_among
from .building import Start
from .heads import Features
from .heads.features import NO_ROWS
from .image_tokens import with_new_photo_features
from .label_words import find_label_words
from .reading import column, label_texts, label_vectors_of, read_views, targets_of
from .recipe import Recipe
from .samples import balanced_places, is_drawn_at_random, rows_where
from .task import Task
from .unlabeled import rows_to_read

MAX_JUDGED_ROWS = 1000
PHOTOS_FOR_CENTRE = 64
# A sentence encoder is tuned against the labels' plain means, with logits whose spread is 1.
NEAREST_MEAN_SHRINKAGE = 1e3
# With several labels, an encoder is tuned against a smooth regression, as logits that cross zero at this score.
TUNING_PENALTY, TUNING_SLOPE, TUNING_THRESHOLD = 2.0, 6.0, 0.4


def tune_and_read(start: Start, task: Task, recipe: Recipe) -> dict[str, Features]:
    return {name: features_of(start, name, task, recipe) for name in start.model.readers}


def features_of(start: Start, name: str, task: Task, recipe: Recipe) -> Features:
    """The judged examples are read before tuning too, for held-out scores: afterwards the encoder has seen them."""
    judged = torch.tensor(balanced_places(task.train, MAX_JUDGED_ROWS, recipe.options.seed), dtype=torch.long)
    reader, is_carried = start.model.readers[name], name in start.carried
    vectors = label_vectors_of(start.model, name) * (start.calibration.scale if is_carried else 1.0)
    blank = Features(NO_ROWS, vectors, is_carried, reader.embeds_text, reader.reads == "image")
    blank = replace(blank, is_picked=~is_drawn_at_random(task.train))
    read = _read_photos if blank.reads_photos else _tune_and_read_texts
    return read(start.model, name, blank, task, judged, recipe)


def _read_photos(
    model: FewPromptModel, name: str, blank: Features, task: Task, chosen: Tensor, recipe: Recipe
) -> Features:
    """The backbone is never tuned. With no examples, some unlabelled photos centre the scores."""

    def photos(rows: Dataset) -> tuple[Tensor, Tensor]:
        if "image_mask" not in rows.column_names:
            return torch.zeros(0, dtype=torch.long), NO_ROWS
        places = column(rows, "image_mask").nonzero()[:, 0]
        return places, functional.normalize(column(rows, "image_features"))[places, None]

    places, features = photos(task.train)
    is_judged, wanted = torch.isin(places, chosen), 0 if len(task.train) else PHOTOS_FOR_CENTRE
    others = photos(with_image_features(model, as_dataset(task.unlabeled[:wanted])))[1]
    return replace(
        blank, examples=features, rows=places, judged=places[is_judged], untuned=features[is_judged], unlabeled=others
    )


def _tune_and_read_texts(
    model: FewPromptModel, name: str, blank: Features, task: Task, chosen: Tensor, recipe: Recipe
) -> Features:
    def read(rows: Dataset) -> Tensor:
        return read_views(model, rows, recipe.options.precision, name)

    # Beside a photo reader, a row with no text is that reader's alone.
    has_say = [bool(text) or len(model.readers) == len(model.encoders) for text in task.train["text"]]
    rows, places = rows_where(task.train, has_say), torch.tensor(has_say).nonzero()[:, 0]
    judged, targets = places[torch.isin(places, chosen)], targets_of(task.train, task.labels)
    found = replace(blank, examples=read(task.train.select(judged.tolist())), rows=judged, judged=judged)
    has_every_label = recipe.estimator != "discriminant" or len(targets.unique()) == len(model.config.labels)
    needs_names = recipe.estimator == "descriptions" or not has_every_label
    if needs_names and not (found.is_carried or model.config.spec.reads_pairs):
        found = replace(found, names=read(label_texts(model)), negation=None if len(targets) else negation_among(task))
    if model.readers[name].has_label_words and not found.is_carried and not all(model.config.label_words.values()):
        found = _with_label_words(model, name, found, targets)
    epochs = recipe.schedule(model.readers[name]).epochs if len(targets[judged].unique()) > 1 else 0
    if epochs:
        tuned = descend(model, name, _start_for_tuning(found, targets), rows, recipe)
        found = replace(found, tuned=tuned, epochs=epochs)
    if recipe.estimator == "descent":  # Its label vectors are trained, so the judged rows are enough.
        rows, places = task.train.select(judged.tolist()), judged
    if epochs or len(judged) < len(places):
        found = replace(found, untuned=found.examples, examples=read(with_new_photo_features(model, rows)), rows=places)
    learns_tags = task.labels.is_multi_label and not (recipe.answers_as_saved or model.config.spec.reads_pairs)
    lacks_rows = len(found.names) and not len(targets)
    background = read(background_rows(task.language)) if learns_tags or lacks_rows else NO_ROWS
    return replace(found, unlabeled=read(rows_to_read(model, task, recipe)), background=background)


def _with_label_words(model: FewPromptModel, name: str, found: Features, targets: Tensor) -> Features:
    """Labels whose names say nothing get words from their descriptions, or else from their examples."""
    if len(found.names) == len(model.config.labels):
        model.set_label_words(find_label_words(model, found.names, torch.arange(len(found.names))))
    elif targets.ndim == 1 and len(found.examples):
        model.set_label_words(find_label_words(model, found.examples, targets[found.rows]))
        found = replace(found, has_seen_examples=True)
    return replace(found, start=label_vectors_of(model, name))


def _start_for_tuning(reader: Features, targets: Tensor) -> Linear:
    examples = reader.examples, targets[reader.rows], reader.start.weight
    if targets.ndim == 2:
        return fit_ridge(*examples, TUNING_PENALTY)[0].shifted(targets.mean(0) - TUNING_THRESHOLD) * TUNING_SLOPE
    if reader.embeds_text and not reader.is_carried:
        return Discriminant(*examples, shrinkage=NEAREST_MEAN_SHRINKAGE).head.with_spread(1.0, reader.examples)
    return reader.centred_start(targets)


def descend(model: FewPromptModel, name: str, start: Linear, rows: Dataset, recipe: Recipe) -> Linear:
    """Trains one reader alone from these label vectors, and returns them as trained."""
    reader, options = model.readers[name], recipe.options
    if reader.embeds_text and not model.config.spec.reads_pairs and len(names := label_texts(model)):
        rows = concatenate_datasets([rows.select_columns(names.column_names), names])
    reader.verbalizer.assign(start.weight, start.bias, centre=not model.config.is_multi_label)
    rate = default_learning_rate(model.config, name) * recipe.schedule(reader).rate_share
    settings = {
        "reader": name,
        "num_train_epochs": recipe.schedule(reader).epochs,
        "learning_rate": rate if options.learning_rate is None else options.learning_rate,
        "prompt_learning_rate": options.prompt_learning_rate,
        "per_device_train_batch_size": options.batch_size,
        "seed": options.seed,
    }
    kept, trained = recipe.schedule(reader).kept, [p for p in model.encoders[name].parameters() if p.requires_grad]
    before = {parameter: parameter.detach().clone() for parameter in trained if kept < 1}
    with passing_arguments(options.torch_device, options.precision, **settings) as arguments:
        trainer = FewPromptTrainer(model, arguments, FewPromptCollator(model.processor, {"text": "text"}), rows)
        show_progress(trainer, f"Training the {name} reader")
        with frozen_layers_in_bf16(model.encoders[name].base_model, bool(arguments.bf16)):
            trainer.train()
    for parameter, earlier in before.items():
        parameter.data.lerp_(earlier, 1 - kept)
    model.eval()
    return label_vectors_of(model, name)

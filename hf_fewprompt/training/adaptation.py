"""Fits a model to its labelled rows: what has a closed form first, then gradient descent."""

import random
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from datasets import Dataset
from torch import Tensor
from torch.nn import functional
from transformers import set_seed

from ..model.errors import FewPromptError
from ..model.hardware import choose_device
from .arguments import passing_arguments
from .calibration import scale_after
from .initial_model import InitialModel, initial_model
from .options import FitOptions
from .photos import standard_photos, with_image_features
from .probes import centre_labels, label_vectors_of, refitted, trusted_probe
from .progress import show_progress
from .readings import column, read, row_weights
from .schedule import plan, would_be_spoiled
from .task import Task
from .trainer import FewPromptTrainer
from .wording import choose_wording, find_label_words

MAX_ROWS_READ = 512
MAX_WORDING_ROWS = 96
ROWS_FOR_SCALE = 16
MAX_PROBE_PHOTOS = 4000
# A checkpoint fits the labels if its held-out accuracy covers this share of the way from chance to perfect.
FITTING_SKILL = 0.1


class Refit(NamedTuple):
    """What is known of the examples when only a checkpoint's label vectors were fitted to them."""

    features: Tensor  # [rows, features]
    labels: Tensor
    held_out_logits: Tensor  # As if each row were unseen.
    earlier_vectors: tuple[Tensor, Tensor]  # The checkpoint's own weight and bias.


@dataclass
class Adapted:
    model: Any
    started_from: str | None
    rows: Dataset  # The labelled rows, with their photos' features.
    refit: Refit | None


def training_device(options: FitOptions) -> torch.device:
    device = choose_device(options.device)
    if device.index:
        raise FewPromptError(f"Trainer uses the first visible GPU: choose it with CUDA_VISIBLE_DEVICES={device.index}.")
    return device


def descend(
    model: Any, rows: Dataset, options: FitOptions, epochs: float, rate: float, title: str, *callbacks: Any
) -> None:
    settings = {"num_train_epochs": epochs, "per_device_train_batch_size": options.batch_size, "learning_rate": rate}
    with passing_arguments(training_device(options), options.precision, seed=options.seed, **settings) as arguments:
        if options.prompt_learning_rate is not None:
            arguments.prompt_learning_rate = options.prompt_learning_rate
        trainer = FewPromptTrainer(model, arguments, train_dataset=rows, callbacks=list(callbacks))
        show_progress(trainer, title)
        trainer.train()
    model.eval()


def balanced_part(rows: Dataset, limit: int, seed: int) -> Dataset:
    """About `limit` rows, taken from each label in turn, and two of each at least."""
    labels = list(rows["labels"])
    order = random.Random(seed).sample(range(len(rows)), len(rows))
    taken: dict[int, int] = {}
    turns = {}
    for row in order:
        turns[row] = taken[labels[row]] = taken.get(labels[row], 0) + 1
    return rows.select(sorted(sorted(order, key=turns.__getitem__)[: max(limit, 2 * len(taken))]))


def adapt(task: Task, rows: Dataset, options: FitOptions) -> Adapted:
    set_seed(options.seed)
    initial = initial_model(task, options)
    model = initial.model.to(training_device(options))
    config, verbalizer = model.config, model.prompt.verbalizer
    rows = with_image_features(model, rows)
    if initial.knows_labels and options.epochs == 0:
        return Adapted(model, initial.started_from, rows, None)

    sample = balanced_part(rows, MAX_ROWS_READ, options.seed)
    labels, features = column(sample, "labels"), _start_labels(initial, task, sample, options)
    weight, bias = label_vectors_of(model)
    logits = features.mean(1) @ weight.T + bias
    probe = _fit_photos(model, rows, sample, logits, options) if options.epochs != 0 else None
    gentle, refit = initial.knows_labels, None
    if initial.knows_labels and options.method == "auto":
        *vectors, unseen_logits = refitted(weight, bias, features, labels)
        verbalizer.assign(*vectors)
        accuracy, chance = ((unseen_logits.argmax(1) == labels) * row_weights(labels)).mean(), 1 / config.num_labels
        gentle = bool(accuracy > chance + FITTING_SKILL * (1 - chance))
        if (
            gentle
            and not options.asks_for_descent
            and would_be_spoiled(len(rows), config.num_labels, initial.earlier_rows)
        ):
            refit = Refit(features.mean(1), labels, unseen_logits, (weight, bias))
            config.training_summary["settings"] = {"trained": "label vectors"}
    epochs, rate = plan(config, len(rows), options, gentle)
    if epochs and refit is None:
        descend(model, rows, options, epochs, rate, "Training")
        seen = balanced_part(sample, ROWS_FOR_SCALE, options.seed)
        scale = scale_after(epochs, read(model, seen, options.precision).logits)
        verbalizer.assign(scale * verbalizer.weight, scale * verbalizer.bias)
    if config.train_image_backbone and "image_features" in rows.column_names:
        rows = with_image_features(model, rows.remove_columns(["image_features", "image_mask"]))
    if probe is not None:
        model.prompt.image.probe.copy_(probe)  # Only now: it must not vote on the rows that it was fitted to.
    return Adapted(model, initial.started_from, rows, refit)


def _start_labels(initial: InitialModel, task: Task, sample: Dataset, options: FitOptions) -> Tensor:
    """Chooses what is still open of wording and label words, and returns the sample's features at the masks."""
    model, labels = initial.model, column(sample, "labels")
    is_free = options.template is None and options.label_words is None and not initial.started_from
    if options.method == "auto" and options.epochs != 0 and is_free and not task.grades:
        few = balanced_part(sample, MAX_WORDING_ROWS, options.seed)
        choose_wording(model, few, "aspect" in task.columns, "image" in task.columns, options.precision)
    features = read(model, sample, options.precision).features
    if not initial.knows_labels:
        if not all(model.config.label_words.values()):
            model.set_label_words(find_label_words(model, features, labels))
        centre_labels(model, features, labels)
    return features


def _fit_photos(model: Any, rows: Dataset, sample: Dataset, logits: Tensor, options: FitOptions) -> Tensor | None:
    """Centres the photos' features, and returns the probe's weights. `logits` are the sample's, from its texts."""
    if "image_features" not in rows.column_names:
        return None
    config, image = model.config, model.prompt.image
    if len(sample) < len(rows):
        sample = balanced_part(rows, MAX_PROBE_PHOTOS, options.seed)
        logits = torch.zeros(len(sample), config.num_labels)
    present = column(sample, "image_mask").bool()
    features, labels = column(sample, "image_features")[present], column(sample, "labels")[present]
    if present.any() and not image.centre.any():
        image.centre.copy_(features.mean(0))
    image.probe.zero_()
    if not config.image_probe or config.train_image_backbone or len(labels.unique()) < config.num_labels:
        return None
    targets = functional.one_hot(labels, config.num_labels).float()
    trust, weight = trusted_probe(standard_photos(model, sample)[0], targets, logits[present])
    return trust * weight

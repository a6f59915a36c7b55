"""Fits a model to its labelled rows: what has a closed form first, then gradient descent."""

import math
import random
import tempfile
from dataclasses import dataclass
from typing import Any

import torch
from datasets import Dataset
from torch.nn import functional
from transformers import set_seed

from ..model.errors import FewPromptError
from ..model.hardware import choose_device, uses_bf16
from .arguments import LEARNING_RATES, FewPromptTrainingArguments
from .initial_model import InitialModel, initial_model
from .options import FitOptions
from .photos import with_image_features
from .probes import centre_labels, photo_probe, refit_labels
from .progress import show_progress
from .readings import column, read
from .task import Task
from .trainer import FewPromptTrainer
from .wording import choose_wording, find_label_words

MAX_ROWS_READ = 512
MAX_WORDING_ROWS = 96
MAX_PROBE_PHOTOS = 4000
EPOCHS = 8
MIN_STEPS = 24
STARTER_EPOCHS = 3
STARTER_RATE_SHARE = 1 / 3
PROMPT_RATE = FewPromptTrainingArguments.prompt_learning_rate
LABEL_RATE = FewPromptTrainingArguments.label_learning_rate
# Fitted to zero loss on a few rows, a model is too sure of itself on new ones.
TRAINED_SCALE = 1.0
REFIT = "before"


@dataclass
class Adapted:
    model: Any
    started_from: str | None
    rows: Dataset  # The labelled rows, with their photos' features.
    learning_rate: float


def training_device(options: FitOptions) -> torch.device:
    device = choose_device(options.device)
    if device.index:
        raise FewPromptError(f"Trainer uses the first visible GPU: choose it with CUDA_VISIBLE_DEVICES={device.index}.")
    return device


def descend(
    model: Any, rows: Dataset, options: FitOptions, epochs: float, rate: float, title: str, *callbacks: Any
) -> None:
    device = training_device(options)
    with tempfile.TemporaryDirectory() as folder:
        arguments = FewPromptTrainingArguments(
            output_dir=folder,
            num_train_epochs=epochs,
            per_device_train_batch_size=options.batch_size,
            learning_rate=rate,
            prompt_learning_rate=PROMPT_RATE if options.prompt_learning_rate is None else options.prompt_learning_rate,
            label_learning_rate=LABEL_RATE,
            seed=options.seed,
            use_cpu=device.type == "cpu",
            bf16=uses_bf16(device, options.precision),
            save_strategy="no",
            logging_strategy="no",
        )
        arguments._n_gpu = min(arguments.n_gpu, 1)  # DataParallel would multiply the batch, and gain nothing.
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


def default_epochs(rows: int, labels: int, batch_size: int, gentle: bool) -> int:
    """Fewer as each label has more examples."""
    if gentle:
        return max(1, min(STARTER_EPOCHS, round(STARTER_EPOCHS * math.sqrt(100 * labels / rows))))
    by_size = max(2, min(EPOCHS, round(EPOCHS * math.sqrt(16 * labels / rows))))
    return max(by_size, math.ceil(MIN_STEPS / math.ceil(rows / batch_size)))


def adapt(task: Task, rows: Dataset, options: FitOptions) -> Adapted:
    set_seed(options.seed)
    initial = initial_model(task, options)
    model = initial.model.to(training_device(options))
    config = model.config
    rows = with_image_features(model, rows)
    probe = _prepare(initial, task, rows, options)
    rate = LEARNING_RATES[config.tuning] * (STARTER_RATE_SHARE if initial.knows_labels else 1)
    rate = rate if options.learning_rate is None else options.learning_rate
    epochs = options.epochs
    if epochs is None:
        epochs = default_epochs(len(rows), config.num_labels, options.batch_size, initial.knows_labels)
    if epochs:
        descend(model, rows, options, epochs, rate, "Training")
    if config.train_image_backbone and "image_features" in rows.column_names:
        rows = with_image_features(model, rows.remove_columns(["image_features", "image_mask"]))
    if probe is not None:
        model.prompt.image.probe.copy_(probe)
    return Adapted(model, initial.started_from, rows, rate)


def _prepare(initial: InitialModel, task: Task, rows: Dataset, options: FitOptions) -> torch.Tensor | None:
    """Sets wording, label words and label vectors. Returns the photo probe, which must not vote on its own rows."""
    model, config = initial.model, initial.model.config
    is_zero_shot = options.epochs == 0
    if initial.knows_labels and is_zero_shot:
        return None
    has_photos = "image_features" in rows.column_names
    if has_photos:
        present = column(rows, "image_mask").bool()
        if present.any() and not model.prompt.image.centre.any():
            model.prompt.image.centre.copy_(column(rows, "image_features")[present].mean(0))
        model.prompt.image.probe.zero_()
    is_automatic = options.method == "auto" and not is_zero_shot
    is_free = options.template is None and options.label_words is None and not initial.started_from
    if is_automatic and is_free and not task.grades:
        few = balanced_part(rows, MAX_WORDING_ROWS, options.seed)
        choose_wording(model, few, "aspect" in task.columns, "image" in task.columns, options.precision)
    sample = balanced_part(rows, MAX_ROWS_READ, options.seed)
    features, labels = read(model, sample, options.precision).features, column(sample, "labels")
    if not initial.knows_labels:
        if not all(config.label_words.values()):
            model.set_label_words(find_label_words(model, features, labels))
        centre_labels(model, features, labels)
    with torch.no_grad():
        unfitted = model.prompt.verbalizer(features.mean(1).to(model.device)).cpu()
    if is_automatic and REFIT == "before":
        refit_labels(model, features, labels)
    if not has_photos or not config.image_probe or config.train_image_backbone or is_zero_shot:
        return None
    if len(sample) < len(rows):
        sample = balanced_part(rows, MAX_PROBE_PHOTOS, options.seed)
        labels, unfitted = column(sample, "labels"), torch.zeros(len(sample), config.num_labels)
    present = column(sample, "image_mask").bool()
    if len(labels[present].unique()) < config.num_labels:
        return None
    targets = functional.one_hot(labels[present], config.num_labels).float()
    return photo_probe(model, column(sample, "image_features")[present], targets, unfitted[present])

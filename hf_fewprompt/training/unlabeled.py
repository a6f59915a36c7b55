"""Learns from unlabelled rows: self-training, what photos say, and the real mix of classes."""

import time
from collections.abc import Sequence
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor
from transformers import TrainerCallback

from ..data.examples import Example, as_dataset
from ..model.layout import fixed_ids
from .adaptation import MAX_ROWS_READ, Adapted, balanced_part, descend
from .arguments import default_learning_rate
from .calibration import estimate_class_mix, offset_for_mix
from .options import FitOptions
from .photos import with_image_features
from .probes import photo_probe
from .readings import column, read
from .schedule import LONG_RUN_SHARE
from .task import Task

# The work is planned for a slow 2-core CPU and not by the clock, so that a seed gives one model on any machine.
OPERATIONS_PER_SECOND = 110e9
OPERATIONS_PER_PHOTO = 5e9
MIN_ROWS = 30
MIN_SELF_TRAINING_ROWS = 100
CONFIDENT_SHARE = 0.5
ROWS_FOR_MIX = 600


class _Deadline(TrainerCallback):
    def __init__(self, deadline: float) -> None:
        self.deadline = deadline

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Processes would pass the deadline at different steps, and wait for each other for ever.
        if args.world_size == 1 and time.monotonic() > self.deadline:
            control.should_training_stop = True


def affordable_rows(model: Any, examples: Sequence[Example], seconds: float, passes: float) -> int:
    """How many rows fit the time, when each costs `passes` forward passes."""
    config, sample = model.config, examples[:200]
    ids = model.processor.tokenize([row.text for row in sample], [row.aspect for row in sample])
    template = sum(len(part) for _, part in fixed_ids(config))
    tokens = sum(min(len(row) + template - 2, config.max_length) for row in ids) / len(ids)
    # Counted from the layer's shape: ALBERT runs one layer's weights many times.
    per_token = 24 * config.text_config.num_hidden_layers * config.text_config.hidden_size**2
    photos = sum(row.image is not None for row in sample) / len(sample)
    return int(seconds * OPERATIONS_PER_SECOND / (passes * tokens * per_token + photos * OPERATIONS_PER_PHOTO))


def most_confident(logits: Tensor, share: float) -> list[int]:
    """The surest rows of each predicted label, so that an easy label does not crowd out the others."""
    confidence, labels = logits.softmax(-1).max(-1)
    groups = [torch.nonzero(labels == label)[:, 0] for label in labels.unique()]
    picked = [rows[confidence[rows].argsort(descending=True)][: max(1, int(share * len(rows)))] for rows in groups]
    return sorted(torch.cat(picked).tolist())


def learn_from_unlabeled(adapted: Adapted, task: Task, options: FitOptions) -> dict[str, Any]:
    """Updates the model, its calibration offset included, and returns facts for the summary."""
    model, deadline = adapted.model, time.monotonic() + options.time_budget
    config, offset = model.config, model.prompt.verbalizer.offset
    self_trains = options.epochs != 0 and not adapted.started_from
    steps = (3 if config.tuning == "full" else 2.2) * (2 if config.rdrop_alpha else 1)
    passes = 1 + CONFIDENT_SHARE * steps + 0.4 if self_trains else 1
    count = affordable_rows(model, task.unlabeled, options.time_budget, passes) if task.unlabeled else 0
    examples = task.unlabeled[: count if self_trains or model.image_model is not None else min(count, ROWS_FOR_MIX)]
    if len(examples) < MIN_ROWS:
        if task.class_prior is not None:
            offset.copy_(offset_for_mix(task.class_prior))
        return {}
    pool = with_image_features(model, as_dataset(examples))
    texts = pool.select_columns(["text", "aspect"])
    logits = read(model, texts, options.precision).logits
    facts: dict[str, Any] = {"unlabeled_rows": len(pool)}

    def correction(scores: Tensor) -> tuple[Tensor, Tensor]:
        if task.class_prior is not None:
            return task.class_prior, offset_for_mix(task.class_prior, scores)
        mix = estimate_class_mix(scores, *_labelled_logits(adapted, options))
        return mix, offset_for_mix(mix)

    mix, shift = correction(logits)
    learns_photos = config.image_probe and options.epochs != 0 and "image_features" in adapted.rows.column_names
    if learns_photos and "image_features" in pool.column_names:
        _learn_photos(adapted, pool, (logits + shift).softmax(-1))
    if self_trains and len(pool) >= MIN_SELF_TRAINING_ROWS and time.monotonic() < deadline:
        chosen = most_confident(logits + shift, CONFIDENT_SHARE)
        guessed = Dataset.from_dict({**texts[chosen], "labels": (logits + shift)[chosen].argmax(-1).tolist()})
        _self_train(adapted, guessed, options, deadline)
        facts["self_trained_rows"] = len(chosen)
        if task.class_prior is not None:
            shift = correction(
                read(model, texts.select(range(min(len(pool), ROWS_FOR_MIX))), options.precision).logits
            )[1]
    offset.copy_(shift)
    return {
        **facts,
        "class_mix": {label: round(float(share), 3) for label, share in zip(config.labels, mix, strict=True)},
    }


def _labelled_logits(adapted: Adapted, options: FitOptions) -> tuple[Tensor, Tensor]:
    """Held-out logits if there are any. The model's own, on rows that it has learned, make the mix look more even."""
    if adapted.held_out is not None:
        logits, labels = adapted.held_out
        return adapted.model.prompt.verbalizer.scale.cpu() * logits, labels
    rows = balanced_part(adapted.rows.select_columns(["text", "aspect", "labels"]), MAX_ROWS_READ, options.seed)
    return read(adapted.model, rows, options.precision).logits, column(rows, "labels")


def _self_train(adapted: Adapted, guessed: Dataset, options: FitOptions, deadline: float) -> None:
    model = adapted.model
    known = balanced_part(adapted.rows.select_columns(guessed.column_names), len(guessed) // 2, options.seed)
    rows = Dataset.from_list([*guessed, *known])
    settings = model.config.training_summary.copy()
    descend(
        model,
        rows,
        options,
        1,
        min(adapted.learning_rate, default_learning_rate(model.config) * LONG_RUN_SHARE),
        "Self-training",
        _Deadline(deadline),
    )
    model.config.training_summary.update(settings)


def _learn_photos(adapted: Adapted, pool: Dataset, guesses: Tensor) -> None:
    """Co-training: the texts label far more photos than the user did, and the probe learns from those too."""
    image = adapted.model.prompt.image
    present = column(pool, "image_mask").bool()
    if present.sum() >= MIN_SELF_TRAINING_ROWS:
        targets = guesses[present]
        image.probe += photo_probe(
            adapted.model, column(pool, "image_features")[present], targets, torch.zeros_like(targets)
        ).to(image.probe)

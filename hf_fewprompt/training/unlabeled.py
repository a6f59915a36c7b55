"""Learns from unlabelled rows: the real mix of classes, what photos say, and self-training."""

import time
from collections.abc import Sequence
from typing import Any

from datasets import Dataset
from torch import Tensor
from torch.nn import functional

from ..data.examples import Example, as_dataset
from ..model.layout import fixed_ids
from .adaptation import MAX_PROBE_PHOTOS, MAX_ROWS_READ, Adapted, balanced_part
from .calibration import ESTIMATED_MIX_SHARE, estimate_class_mix, offset_for_mix
from .discriminants import adapt_label_vectors, clarity, co_trained
from .options import FitOptions
from .photos import standard_photos, with_blank_photos, with_image_features
from .probes import label_vectors_of
from .readings import column, read
from .schedule import are_few
from .self_training import CONFIDENT_SHARE, restore_calibration, self_train
from .task import Task

# The work is planned for a slow 2-core CPU and not by the clock, so that a seed gives one model on any machine.
OPERATIONS_PER_SECOND = 85e9
OPERATIONS_PER_PHOTO = 4e9
MIN_ROWS = 30
MIN_SELF_TRAINING_ROWS = 100
ROWS_FOR_MIX = 600


def learn_from_unlabeled(adapted: Adapted, task: Task, options: FitOptions) -> dict[str, Any]:
    """Updates the model, its calibration offset included, and returns facts for the summary."""
    model, refit, deadline = adapted.model, adapted.refit, time.monotonic() + options.time_budget
    config, verbalizer = model.config, model.prompt.verbalizer
    examples = task.unlabeled[: _affordable_rows(model, task.unlabeled, options)]
    if len(examples) < MIN_ROWS:
        if task.class_prior is not None:
            verbalizer.offset.copy_(offset_for_mix(task.class_prior))
        return {}
    pool = as_dataset(examples)
    texts, known = (with_blank_photos(model, rows) for rows in (pool, adapted.rows))
    logits, _, mask_features = read(model, texts, options.precision)
    features = mask_features.mean(1)
    known_logits, known_features, labels = _read_labelled(adapted, known, options)
    if task.class_prior is not None:
        mix, shift = task.class_prior, offset_for_mix(task.class_prior, logits)
    else:
        hunch = None if refit is None else functional.linear(features, *refit.earlier_vectors).softmax(-1).mean(0)
        mix = estimate_class_mix(logits, known_logits, labels, hunch)
        shift = ESTIMATED_MIX_SHARE * offset_for_mix(mix)
    shares = {label: round(float(share), 3) for label, share in zip(config.labels, mix, strict=True)}
    facts: dict[str, Any] = {"unlabeled_rows": len(pool), "class_mix": shares}

    if options.epochs != 0 and len(pool) >= MIN_SELF_TRAINING_ROWS:
        if config.image_probe and "image_features" in adapted.rows.column_names:
            _learn_photos(adapted, pool, (logits + shift).softmax(-1), clarity(known_logits, labels))
        # Several masks' scores are not linear in their mean features.
        if are_few(len(known), config.num_labels) and mask_features.shape[1] == 1:
            guesses = functional.one_hot((logits + shift).argmax(-1), config.num_labels)
            adapt_label_vectors(model, features, guesses, known_features, labels)
            turned = verbalizer.scale.cpu() * functional.linear(features, *label_vectors_of(model))
            logits = restore_calibration(model, turned, logits, shift)
        facts["self_trained_rows"] = self_train(model, texts, logits, shift, known, options, deadline)
    verbalizer.offset.copy_(shift)
    return facts


def _affordable_rows(model: Any, examples: Sequence[Example], options: FitOptions) -> int:
    """How many rows fit the time budget."""
    if not examples:
        return 0
    config, sample = model.config, examples[:200]
    ids = model.processor.tokenize([row.text for row in sample], [row.aspect for row in sample])
    template = sum(len(part) for _, part in fixed_ids(config))
    tokens = sum(min(len(row) + template - 2, config.max_length) for row in ids) / len(ids)
    # Counted from the layer's shape: ALBERT runs one layer's weights many times.
    one_pass = tokens * 24 * config.text_config.num_hidden_layers * config.text_config.hidden_size**2
    operations = options.time_budget * OPERATIONS_PER_SECOND
    if options.epochs == 0:
        return min(int(operations / one_pass), ROWS_FOR_MIX)
    passes_to_learn = (3.4 if config.tuning == "full" else 2.6) * (2 if config.rdrop_alpha else 1)
    photos = sum(row.image is not None for row in sample) / len(sample)
    return int(operations / ((1.2 + CONFIDENT_SHARE * passes_to_learn) * one_pass + photos * OPERATIONS_PER_PHOTO))


def _read_labelled(adapted: Adapted, known: Dataset, options: FitOptions) -> tuple[Tensor, Tensor, Tensor]:
    """The examples' logits, features and labels.

    The logits are held out if possible. The model's own, on rows that it has learned, make the mix look more even.
    """
    if (refit := adapted.refit) is not None:
        return adapted.model.prompt.verbalizer.scale.cpu() * refit.held_out_logits, refit.features, refit.labels
    rows = balanced_part(known, MAX_ROWS_READ, options.seed)
    logits, _, features = read(adapted.model, rows, options.precision)
    return logits, features.mean(1), column(rows, "labels")


def _learn_photos(adapted: Adapted, pool: Dataset, guesses: Tensor, text_clarity: float) -> None:
    model, count = adapted.model, min(len(pool), MAX_PROBE_PHOTOS)
    pool = with_image_features(model, pool.select(range(count)))
    if "image_features" not in pool.column_names:
        return
    (photos, present), (known, shown) = standard_photos(model, pool), standard_photos(model, adapted.rows)
    if len(photos) >= MIN_SELF_TRAINING_ROWS:
        labels, probe = column(adapted.rows, "labels")[shown], model.prompt.image.probe
        probe.copy_(co_trained(probe.cpu(), photos, guesses[:count][present], known, labels, text_clarity))

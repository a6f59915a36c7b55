"""Fits what goes with the prompt's image tokens, without gradients: the centre of the features, and the probe."""

import torch
from datasets import Dataset
from torch import Tensor

from ..api.registration import FewPromptModel
from ..estimators.probe import added_probe
from ..training.photos import with_image_features
from .heads.features import Heads, total
from .reading import column
from .samples import balanced_part

MAX_PROBE_PHOTOS = 4000


def with_new_photo_features(model: FewPromptModel, rows: Dataset) -> Dataset:
    """Encodes the photos again if their backbone trains."""
    if model.config.train_image_backbone and "image_features" in rows.column_names:
        return with_image_features(model, rows.remove_columns(["image_features", "image_mask"]))
    return rows


def _has_tokens(model: FewPromptModel, rows: Dataset) -> bool:
    return "image_features" in rows.column_names and bool(model.config.parsed_template.count("image"))


def prepare_photo_modules(model: FewPromptModel, rows: Dataset) -> None:
    """Centres new photo modules on these rows, and takes out a probe that would vote on rows it was fitted to."""
    if _has_tokens(model, rows):
        image, present = model.prompt.image, column(rows, "image_mask").bool()
        if present.any() and not image.centre.any():
            image.centre.copy_(column(rows, "image_features")[present].mean(0))
        image.probe.zero_()


def fit_photo_probe(model: FewPromptModel, rows: Dataset, heads: Heads) -> Tensor | None:
    """A probe to add to the texts' held-out logits, if every label has a photo. Very many are judged alone."""
    config = model.config
    if not (_has_tokens(model, rows) and config.image_probe) or config.train_image_backbone or config.is_multi_label:
        return None
    many, logits = balanced_part(rows, MAX_PROBE_PHOTOS, 0), total(heads.held_out)
    logits = logits if len(logits) == len(many) else torch.zeros(len(many), len(config.labels))
    present, labels = column(many, "image_mask").bool(), column(many, "labels")
    if len(labels[present].unique()) < len(config.labels):
        return None
    with torch.no_grad():
        photos = model.prompt.image.standardize(column(many, "image_features")[present].to(model.device))
    return added_probe(photos.float().cpu(), labels[present], logits[present])

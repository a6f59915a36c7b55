"""Fits what goes with the prompt's image tokens, without gradients: the centre of the features, and the probe."""

import torch
from datasets import Dataset
from torch import Tensor

from ..estimators.ridge import added_probe
from ..registration import FewPromptModel
from ..training.photos import with_image_features
from .readings import column


def with_new_photo_features(model: FewPromptModel, rows: Dataset) -> Dataset:
    """Encodes the photos again if their backbone trains."""
    if model.config.train_image_backbone and "image_features" in rows.column_names:
        return with_image_features(model, rows.remove_columns(["image_features", "image_mask"]))
    return rows


def prepare_photo_modules(model: FewPromptModel, rows: Dataset) -> None:
    """Centres new photo modules on these rows, and takes out a probe that would vote on rows it was fitted to."""
    if "image_features" in rows.column_names and model.photo is None:
        image, present = model.prompt.image, column(rows, "image_mask").bool()
        if present.any() and not image.centre.any():
            image.centre.copy_(column(rows, "image_features")[present].mean(0))
        image.probe.zero_()


def photo_probe(model: FewPromptModel, rows: Dataset, logits: Tensor) -> Tensor | None:
    """A probe to add to these rows' `logits`, which come from their texts, if every label has a photo."""
    config = model.config
    if (
        "image_features" not in rows.column_names
        or model.photo
        or not config.image_probe
        or config.train_image_backbone
    ):
        return None
    present = column(rows, "image_mask").bool()
    labels = column(rows, "labels")[present]
    if len(labels.unique()) < len(config.labels):
        return None
    with torch.no_grad():
        features = model.prompt.image.standardize(column(rows, "image_features")[present].to(model.device))
    return added_probe(features.float().cpu(), labels, logits[present])

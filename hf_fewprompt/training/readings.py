"""Runs the model over prepared rows, without training it."""

from typing import Any, NamedTuple

import torch
from datasets import Dataset
from torch import Tensor
from tqdm.auto import tqdm

from ..model.prediction import DEFAULT_BATCH_SIZE, batches_by_length


class Readings(NamedTuple):
    logits: Tensor  # [rows, labels]
    mask_logits: Tensor  # [rows, masks, labels]
    features: Tensor  # [rows, masks, features]


def column(rows: Dataset, name: str) -> Tensor:
    return torch.tensor(rows.with_format("arrow")[:][name].to_pylist())


def read(model: Any, rows: Dataset, precision: str = "auto") -> Readings:
    """Photos count if the rows hold their `image_features`."""
    ids = model.processor.tokenize(list(rows["text"]), list(rows["aspect"]))
    photos = {name: column(rows, name) for name in ("image_features", "image_mask") if name in rows.column_names}
    batches = list(batches_by_length([len(row) for row in ids], DEFAULT_BATCH_SIZE))
    parts = []
    with model.evaluating(precision):
        for batch in tqdm(batches, "Reading rows", unit="batch", delay=5, leave=False):
            inputs = {**model.processor.pad([ids[row] for row in batch]), **{n: t[batch] for n, t in photos.items()}}
            output = model(**{name: tensor.to(model.device) for name, tensor in inputs.items()}, output_masks=True)
            parts.append([tensor.float().cpu() for tensor in (output.logits, output.mask_logits, output.mask_features)])
    order = torch.tensor([row for batch in batches for row in batch]).argsort()
    return Readings(*(torch.cat(tensors)[order] for tensors in zip(*parts, strict=True)))


def row_weights(labels: Tensor) -> Tensor:
    """Weights with a mean of 1, under which every label counts the same."""
    weights = 1 / torch.bincount(labels)[labels]
    return weights / weights.mean()

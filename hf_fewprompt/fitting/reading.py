"""Runs the model over prepared rows, without training it."""

from typing import NamedTuple

import torch
from datasets import Dataset
from torch import Tensor
from tqdm.auto import tqdm

from ..api.registration import FewPromptModel
from ..data.examples import Example, as_dataset
from ..data.label_set import LabelSet
from ..estimators.linear import Linear
from ..model.encoding import batches_by_length
from ..model.modeling_fewprompt import as_tensors
from ..tasks.labels import described
from .heads.features import NO_ROWS
from .samples import second_texts

_FIELDS = ("logits", "mask_logits", "mask_features")


class Readings(NamedTuple):
    logits: Tensor  # [rows, labels]
    mask_logits: Tensor  # [rows, masks, labels]
    features: Tensor  # [rows, masks, features]


def column(rows: Dataset, name: str) -> Tensor:
    return torch.tensor(rows.with_format("numpy", [name])[:][name])


def targets_of(rows: Dataset, labels: LabelSet) -> Tensor:
    """Each row's label id, or with several labels its 0 or 1 for each."""
    found = column(rows, "labels")
    return found.float().view(-1, len(labels.names)) if labels.is_multi_label else found.long()


def label_vectors_of(model: FewPromptModel, reader: str) -> Linear:
    verbalizer = model.readers[reader].verbalizer
    return Linear(verbalizer.weight.detach().cpu().clone(), verbalizer.bias.detach().cpu().clone())


def label_texts(model: FewPromptModel) -> Dataset:
    """Each label's name and description, as an example of it."""
    config = model.config
    texts = [described(label, config.label_map, config.label_descriptions) for label in config.labels]
    targets = torch.eye(len(texts)).tolist() if config.is_multi_label else range(len(texts))
    named = [(Example(0, text, "", None, None), target) for text, target in zip(texts, targets, strict=True) if text]
    return as_dataset([example for example, _ in named], [target for _, target in named])


def read(
    model: FewPromptModel, rows: Dataset, precision: str = "auto", reader: str | None = None, **photos: Tensor
) -> Readings:
    """With one `reader`, or with all: no row stops early.

    Photos count if the rows hold their `image_features` and `image_mask`, or if those are given.
    """
    ids = model.processor.tokenize(list(rows["text"]), second_texts(rows), {})
    held = {name: column(rows, name) for name in ("image_features", "image_mask") if name in rows.column_names}
    batches, parts = list(batches_by_length([len(row) for row in ids])), []
    with model.evaluating(precision):
        for batch in tqdm(batches, "Reading rows", unit="batch", delay=5, leave=False):
            inputs = model.processor.pad([ids[row] for row in batch])
            inputs.update({name: tensor[batch] for name, tensor in {**held, **photos}.items()})
            output = model(**as_tensors(inputs, model.device), output_masks=True, reader=reader)
            parts.append([output[name].float().cpu() for name in _FIELDS])
    order = torch.tensor([row for batch in batches for row in batch]).argsort()
    return Readings(*(torch.cat(tensors)[order] for tensors in zip(*parts, strict=True)))


def read_views(model: FewPromptModel, rows: Dataset, precision: str, reader: str) -> Tensor:
    """A reader's features, `[rows, views, features]`.

    Where a photo has a place in the prompt, each row is read with and without one, so that having one tells nothing.
    The mean photo stands in for those that are missing.
    """
    if not len(rows):
        return NO_ROWS
    if not (model.readers[reader].has_label_words and model.config.parsed_template.count("image")):
        return read(model, rows, precision, reader).features
    photos = model.prompt.image.centre.cpu().expand(len(rows), -1)
    if "image_features" in rows.column_names:
        photos = torch.where(column(rows, "image_mask")[:, None] != 0, column(rows, "image_features"), photos)
    masks = (torch.full((len(rows),), shown) for shown in (0, 1))
    return torch.cat(
        [read(model, rows, precision, reader, image_features=photos, image_mask=m).features for m in masks], 1
    )

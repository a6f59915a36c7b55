"""Keeps features and tuned readers on disk, so that untimed runs which would compute the same thing do it once."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import torch
from datasets import Dataset
from huggingface_hub import constants
from torch import Tensor

from hf_fewprompt import FewPromptModel
from hf_fewprompt.estimators.linear import Linear
from hf_fewprompt.fitting import descriptions, multi_label, readers, readings, steps
from hf_fewprompt.fitting.options import FitOptions
from hf_fewprompt.fitting.recipe import Schedule
from hf_fewprompt.fitting.samples import second_texts
from hf_fewprompt.training import photos

Value = TypeVar("Value")
_descend, _encode_photos = readers.descend, photos.encode_photos


def cached(key: object, compute: Callable[[], Value]) -> Value:
    """`key` must hold everything that the value depends on."""
    name = hashlib.sha256(repr(key).encode()).hexdigest()
    file = Path(constants.HF_ASSETS_CACHE, "hf_fewprompt", f"{name}.pt")
    if not file.exists():
        value = compute()
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.save(value, unfinished := file.with_suffix(".unfinished"))
        unfinished.replace(file)
    return torch.load(file)


def _trained_tensors(model: FewPromptModel, reader: str) -> dict[str, Tensor]:
    parts = {"reader": model.readers[reader], "encoder": model.encoders[reader]}
    return {f"{part}.{n}": t for part, module in parts.items() for n, t in module.named_parameters() if t.requires_grad}


def identity(model: FewPromptModel, reader: str, rows: Dataset) -> tuple[object, ...]:
    """All that a reader's features of these rows depend on. LoRA whose second matrices are zero has no effect."""
    config, tensors = model.config, _trained_tensors(model, reader)
    has_effect = any(tensor.any() for name, tensor in tensors.items() if "lora_B" in name)
    shaping = (t for name, t in tensors.items() if "verbalizer" not in name and (has_effect or "lora" not in name))
    digest = hashlib.sha256(b"".join(tensor.detach().cpu().numpy().tobytes() for tensor in shaping)).hexdigest()
    template = config.template if reader == "prompt" else config.sentence_backbone
    return config.backbone, template, config.max_length, digest, list(rows["text"]), second_texts(rows)


def are_long(model: FewPromptModel, rows: Dataset) -> list[bool]:
    ids = model.processor.tokenize(list(rows["text"]), second_texts(rows))
    return [len(model.processor.windows.split(row)) > 1 for row in ids]


def shared_features(model: FewPromptModel, rows: Dataset, precision: str, reader: str) -> Tensor:
    """Image tokens, and the weights of a long row's windows, depend on more than is in the identity."""
    if (reader == "prompt" and model.prompt.image is not None) or any(are_long(model, rows)):
        return readings.read_views(model, rows, precision, reader)
    return cached(
        (identity(model, reader, rows), precision), lambda: readings.read_views(model, rows, precision, reader)
    )


def shared_photos(model: FewPromptModel, images: Sequence[Any]) -> tuple[Tensor, Tensor]:
    """A frozen backbone's features of these photos, whatever their order."""
    paths = [image["path"] if isinstance(image, dict) else image for image in images]
    if model.config.train_image_backbone:
        return _encode_photos(model, images)
    features, present = cached(
        (model.config.image_backbone, distinct := sorted(set(paths))), lambda: _encode_photos(model, distinct)
    )
    order = list(map(distinct.index, paths))
    return features[order], present[order]


def _shared_descent(
    model: FewPromptModel, name: str, start: Linear, rows: Dataset, schedule: Schedule, options: FitOptions
) -> Linear:
    def train() -> dict[str, Any]:
        _descend(model, name, start, rows, schedule, options)
        return {key: tensor.detach() for key, tensor in _trained_tensors(model, name).items()}

    settings = options.seed, options.batch_size, options.learning_rate, options.dropout, options.settings
    key = identity(model, name, rows), start.weight.tolist(), list(rows["labels"]), schedule, settings
    trained = cached(key, train)
    for part, tensor in _trained_tensors(model, name).items():
        tensor.data.copy_(trained[part])
    return readings.label_vectors_of(model, name)


@contextlib.contextmanager
def sharing_work() -> Iterator[None]:
    with (
        mock.patch.object(readers, "descend", _shared_descent),
        mock.patch.object(readers, "read_views", shared_features),
        mock.patch.object(multi_label, "descend", _shared_descent),
        mock.patch.object(multi_label, "read_views", shared_features),
        mock.patch.object(steps, "read_views", shared_features),
        mock.patch.object(descriptions, "read_views", shared_features),
        mock.patch.object(photos, "encode_photos", shared_photos),
    ):
        yield

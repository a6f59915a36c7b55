"""Checkpoints and students, loaded in PyTorch for prediction alone."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer, PreTrainedConfig

from ..hub.locating import LocatedModel, described_by
from ..hub.sidecar import TaskDescription
from ..model.backbones import quiet_transformers
from ..model.batching import Arrays
from ..model.hardware import as_tensors, autocast, choose_device, uses_bf16
from ..model.pooling import Read
from ..registration import FewPromptModel, FewPromptProcessor
from .classifier import Classifier, reading_long_rows


class Student(nn.Module):
    """A stock classifier behind our inputs, in which only the separator marks where an aspect begins."""

    def __init__(self, classifier: Any, tokenizer: Any) -> None:
        super().__init__()
        self.classifier = classifier
        self.separator = tokenizer.sep_token_id
        self.has_segments = 1 in tokenizer("a", "b").get("token_type_ids", [])

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        is_sep = (input_ids == self.separator).long()
        segments = {"token_type_ids": (is_sep.cumsum(1) - is_sep > 0) * attention_mask} if self.has_segments else {}
        return self.classifier(input_ids=input_ids, attention_mask=attention_mask, **segments).logits


def processor_for(task: TaskDescription, tokenizer: Any) -> FewPromptProcessor:
    """For a student, which has no config of ours."""
    fields = (task.image_settings, task.max_length, task.reads_aspects, task.labels, task.reads_pairs)
    return FewPromptProcessor(tokenizer, *fields, task.problem.name, task.windows, task.columns)


def in_memory(model: FewPromptModel, precision: str = "auto", effort: str | None = None) -> Classifier:
    """The model stays as it is."""

    def read(batch: Arrays) -> Sequence[Tensor]:
        with model.evaluating(precision):
            return model.read_batch(batch, effort)

    located = LocatedModel(Path(), described_by(model.config))
    return Classifier(located, model.processor, read, model, precision, effort, model.device.type)


def _prepared(
    module: nn.Module,
    encoders: Sequence[nn.Module],
    forward: Callable[[Arrays], Any],
    place: torch.device,
    precision: str,
) -> Read:
    """If bf16 is in use, the encoders' weights are cast once, and not for each batch."""
    module.requires_grad_(False).eval().to(place)
    if uses_bf16(place, precision):
        for layer in nn.ModuleList(encoders).modules():
            if isinstance(layer, nn.Linear):
                layer.bfloat16()

    def read(batch: Arrays) -> Sequence[Tensor]:
        with torch.inference_mode(), autocast(place, precision):
            return forward(batch)

    return read


def load_checkpoint(located: LocatedModel, device: str | None, precision: str, effort: str | None) -> Classifier:
    place = choose_device(device)
    model = FewPromptModel.from_pretrained(located.folder, dtype=torch.float32).merge_and_unload(overwrite=True)
    encoders = [encoder.base_model for encoder in model.encoders.values()]
    encoders += [model.image_model] * (model.photo is not None)
    read = _prepared(model, encoders, partial(model.read_batch, effort=effort), place, precision)
    return Classifier(located, model.processor, read, model, precision, effort, place.type)


def student_classifier(
    located: LocatedModel, student: Student, processor: FewPromptProcessor, place: torch.device, precision: str
) -> Classifier:
    def forward(batch: Arrays) -> list[Tensor]:
        return [student(**as_tensors(batch, place))]

    read = _prepared(student, [student.classifier.base_model], forward, place, precision)
    return Classifier(located, processor, reading_long_rows(read, processor), student, precision, None, place.type)


def load_student(located: LocatedModel, device: str | None, precision: str) -> Classifier:
    place, tokenizer = choose_device(device), AutoTokenizer.from_pretrained(located.folder, config=PreTrainedConfig())
    with quiet_transformers():
        student = Student(AutoModelForSequenceClassification.from_pretrained(located.folder), tokenizer)
    return student_classifier(located, student, processor_for(located.task, tokenizer), place, precision)

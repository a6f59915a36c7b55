"""One interface over the three things that serve as MODEL: a checkpoint, a distilled student, an ONNX export."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer, PreTrainedConfig

from ..data.examples import Example
from ..data.label_set import LabelSet
from ..hub.locating import ONNX_FILE, LocatedModel, described_by
from ..hub.sidecar import TaskDescription
from ..model.backbones import quiet_transformers
from ..model.batching import DEFAULT_BATCH_SIZE
from ..model.errors import FewPromptError
from ..model.finding import find_aspects
from ..model.hardware import autocast, choose_device, uses_bf16
from ..model.own_files import SENTENCE_TOKENIZER
from ..model.pooling import Read, in_windows
from ..model.prediction import Scores, score_rows
from ..model.problem import MULTI_LABEL, SINGLE_LABEL
from ..model.retokenizing import Retokenizer
from ..registration import FewPromptModel, FewPromptProcessor
from .onnx_session import onnx_function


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


@dataclass
class Classifier:
    located: LocatedModel
    processor: FewPromptProcessor
    read: Read
    module: Any = None  # The PyTorch model, if there is one.
    precision: str = "auto"

    @classmethod
    def of(cls, model: FewPromptModel, precision: str = "auto") -> "Classifier":
        """A model in memory, which stays as it is."""

        def read(batch: Mapping[str, Tensor]) -> Sequence[Tensor]:
            with model.evaluating(precision):
                return model.read_batch(batch)

        return cls(LocatedModel(Path(), described_by(model.config)), model.processor, read, model, precision)

    @property
    def labels(self) -> LabelSet:
        return self.located.task.label_set

    def score(
        self,
        examples: Sequence[Example],
        batch_size: int = DEFAULT_BATCH_SIZE,
        progress: Callable[[int], object] | None = None,
    ) -> Scores:
        texts, aspects, images = ([getattr(row, name) for row in examples] for name in ("text", "second", "image"))
        return score_rows(self.processor, self.read, texts, aspects, images, batch_size, progress)

    def find(self, texts: Sequence[Any], images: Sequence[Any], batch_size: int = DEFAULT_BATCH_SIZE) -> Scores:
        """Each text's aspects, in `details`. Their places are counted in the text as it is given."""
        with self.module.evaluating(self.precision):
            return find_aspects(self.module, self.read, texts, images, batch_size)

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for file in self.located.defining_files():
            with file.open("rb") as opened:
                digest.update(hashlib.file_digest(opened, "sha256").digest())
        return digest.hexdigest()


def processor_for(task: TaskDescription, tokenizer: Any) -> FewPromptProcessor:
    """For an export or a student, which has no config of ours."""
    problem = MULTI_LABEL if task.is_multi_label else SINGLE_LABEL
    fields = (task.image_settings, task.max_length, task.reads_aspects, task.labels, task.reads_pairs)
    return FewPromptProcessor(tokenizer, *fields, problem.name, task.windows, task.columns)


def reading_long_rows(read: Read, processor: FewPromptProcessor) -> Read:
    return in_windows(read, processor.windows, processor.tokenizer.pad_token_id, processor.problem)


def _exported_function(located: LocatedModel, tokenizer: Any, device: str | None) -> Read:
    task, run = located.task, onnx_function(located.folder / ONNX_FILE, device)
    if task.sentence_prefix is None:
        return run
    if not (file := located.folder / SENTENCE_TOKENIZER).exists():
        raise FewPromptError(f"The export {located.folder} is damaged: it lacks {SENTENCE_TOKENIZER}.")
    own, source = Tokenizer.from_file(str(file)), tokenizer.backend_tokenizer
    retokenize = Retokenizer(
        source, tokenizer.sep_token_id, own, task.sentence_prefix, task.reads_aspects, task.reads_pairs
    )
    return lambda batch: run({**batch, **retokenize(batch["input_ids"], batch["attention_mask"] != 0)})


def load_classifier(located: LocatedModel, device: str | None = None, precision: str = "auto") -> Classifier:
    """Loads for prediction alone: LoRA is merged, and weights are cast once if bf16 is in use."""
    task, folder = located.task, located.folder
    if task.kind == "fewprompt":
        module = FewPromptModel.from_pretrained(folder, dtype=torch.float32).merge_and_unload(overwrite=True)
        processor, forward = module.processor, module.read_batch
        encoders = [encoder.base_model for encoder in module.encoders.values()]
        encoders += [module.image_model] * (module.photo is not None)
    else:
        tokenizer = AutoTokenizer.from_pretrained(folder, config=PreTrainedConfig())
        processor = processor_for(task, tokenizer)
        if task.kind == "onnx":
            return Classifier(
                located, processor, reading_long_rows(_exported_function(located, tokenizer, device), processor)
            )
        with quiet_transformers():
            module = Student(AutoModelForSequenceClassification.from_pretrained(folder), tokenizer)
        encoders = [module.classifier.base_model]

        def read_window(batch: Mapping[str, Tensor]) -> list[Tensor]:
            return [module(batch["input_ids"].to(place), batch["attention_mask"].to(place)).cpu()]

        forward = reading_long_rows(read_window, processor)

    place = choose_device(device)
    module.requires_grad_(False).eval().to(place)
    if uses_bf16(place, precision):
        for layer in nn.ModuleList(encoders).modules():
            if isinstance(layer, nn.Linear):
                layer.bfloat16()

    def read(batch: Mapping[str, Tensor]) -> Sequence[Tensor]:
        with torch.inference_mode(), autocast(place, precision):
            return forward(batch)

    return Classifier(located, processor, read, module, precision)

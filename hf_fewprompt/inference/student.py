"""Scores rows with a student: a stock sequence classifier, in PyTorch."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..model.encoding import Arrays
from ..model.modeling_fewprompt import as_tensors, uses_bf16
from ..model.processing_fewprompt import FewPromptProcessor
from ..model.task_spec import Effort
from .windowed import WindowedScorer


class OneDnnLinear(nn.Linear):
    """In fp32 torch prefers MKL, which is a quarter slower than oneDNN on AMD's CPUs."""

    def forward(self, states: Tensor) -> Tensor:
        is_plain = states.is_cpu and states.dtype == self.weight.dtype == torch.float32
        if not is_plain or torch.is_grad_enabled() or torch.jit.is_tracing() or torch.is_autocast_enabled("cpu"):
            return super().forward(states)
        return functional.linear(states.to_mkldnn(), self.weight, self.bias).to_dense()


def frozen_linear_layers(encoders: Iterable[nn.Module]) -> list[nn.Linear]:
    """Those to cast to bf16 once. Autocast would cast them for each batch, which takes as long as a small batch."""
    layers = (layer for layer in nn.ModuleList(encoders).modules() if isinstance(layer, nn.Linear))
    return [layer for layer in layers if not any(parameter.requires_grad for parameter in layer.parameters())]


def prepare_for_prediction(
    module: nn.Module, encoders: Iterable[nn.Module], device: torch.device, precision: str
) -> None:
    module.requires_grad_(False).eval().to(device)
    is_half = uses_bf16(device, precision)
    has_both = device.type == "cpu" and torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    for layer in frozen_linear_layers(encoders):
        if is_half:
            layer.bfloat16()
        elif type(layer) is nn.Linear and has_both:
            layer.__class__ = OneDnnLinear


class Student(nn.Module):
    """A stock classifier behind our inputs, in which only the separator marks where an aspect begins."""

    def __init__(self, classifier: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        super().__init__()
        self.classifier = classifier
        self.separator = tokenizer.sep_token_id
        self.has_segments = 1 in tokenizer("a", "b").get("token_type_ids", [])

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        is_sep = (input_ids == self.separator).long()
        segments = {"token_type_ids": (is_sep.cumsum(1) - is_sep > 0) * attention_mask} if self.has_segments else {}
        return self.classifier(input_ids=input_ids, attention_mask=attention_mask, **segments).logits


class StudentScorer(WindowedScorer):
    """It takes the student over, which can then train no further."""

    def __init__(self, student: Student, processor: FewPromptProcessor, device: torch.device, precision: str) -> None:
        super().__init__(processor.spec, processor, device.type)
        self.student, self.device, self.uses_bf16 = student, device, uses_bf16(device, precision)
        prepare_for_prediction(student, [student.classifier.base_model], device, precision)

    def read_window(self, batch: Arrays, effort: Effort | None) -> Sequence[np.ndarray]:
        with torch.inference_mode(), torch.autocast(self.device.type, torch.bfloat16, self.uses_bf16):
            return [self.student(**as_tensors(batch, self.device)).float().cpu().numpy()]

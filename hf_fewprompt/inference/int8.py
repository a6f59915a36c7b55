"""Linear layers and embeddings in int8, to be traced to ONNX. In PyTorch only their weights are rounded."""

import random
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from ..model.encoding import Arrays, padded
from ..model.lora import ADAPTER_NAME

# A layer is smoothed if an input channel peaks at this many times the median channel's peak.
OUTLIER_RATIO = 8.0
LEVELS, SAFE_LEVELS = 127, 63  # Without VNNI, larger weights would overflow an x86 CPU's 16-bit sums.
SAMPLE_ROWS, SAMPLE_TOKENS, COMMON_TOKENS = 8, 28, 8000


class _TracedProduct(torch.autograd.Function):
    """ONNX Runtime fuses these standard operators into one."""

    @staticmethod
    def forward(context: object, states: Tensor, weight: Tensor, scales: Tensor, bias: Tensor) -> Tensor:
        return states @ weight.float() * scales + bias

    @staticmethod
    def symbolic(graph: Any, states: torch.Value, weight: torch.Value, scales: torch.Value, bias: torch.Value) -> Any:
        levels, step, zero = graph.op("DynamicQuantizeLinear", states, outputs=3)
        sums = graph.op("Cast", graph.op("MatMulInteger", levels, weight, zero), to_i=1)
        return graph.op("Add", graph.op("Mul", sums, graph.op("Mul", step, scales)), bias)


class Int8Linear(nn.Module):
    """Its weights have a scale for each output, and its inputs one for each batch.

    A few channels of a trained encoder run hundreds of times larger than the rest, and would take all of int8's
    range. So half of such a channel's size is shifted into the weights (SmoothQuant, Xiao et al. 2023). The bias
    makes up for what rounding the weights does to the mean input (Nagel et al. 2019).
    """

    weight: Tensor
    scales: Tensor
    bias: Tensor
    factors: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None, sample: Tensor, levels: int) -> None:
        """`weight` is `[outputs, inputs]`, and `sample` holds some inputs, `[tokens, inputs]`."""
        super().__init__()
        peaks, mean = sample.abs().amax(0), sample.mean(0)
        ratios = peaks / peaks.median().clamp(min=1e-3)
        shifts = ratios.clamp(min=1).sqrt() if ratios.max() > OUTLIER_RATIO else None
        weight, mean = (weight.float(), mean) if shifts is None else (weight * shifts, mean / shifts)
        self.register_buffer("scales", weight.abs().amax(1).clamp(min=1e-12) / levels)
        rounded = (weight / self.scales[:, None]).round_()
        self.register_buffer("weight", rounded.to(torch.int8).T.contiguous())
        self.register_buffer("bias", weight @ mean - rounded @ mean * self.scales + (0 if bias is None else bias))
        self.register_buffer("factors", None if shifts is None else 1 / shifts)

    def forward(self, states: Tensor) -> Tensor:
        states = states if self.factors is None else states * self.factors
        return _TracedProduct.apply(states, self.weight, self.scales, self.bias)


class Int8Embedding(nn.Module):
    """It is no faster, but a large vocabulary is most of a graph's size."""

    levels: Tensor
    scales: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.register_buffer("scales", weight.norm(torch.inf, 1, keepdim=True).clamp(min=1e-12) / LEVELS)
        parts = zip(weight.split(COMMON_TOKENS), self.scales.split(COMMON_TOKENS), strict=True)
        self.register_buffer("levels", torch.cat([(part / scales).round().to(torch.int8) for part, scales in parts]))

    @property
    def weight(self) -> Tensor:
        return self.levels.float() * self.scales

    def forward(self, input_ids: Tensor) -> Tensor:
        return functional.embedding(input_ids, self.levels).float() * functional.embedding(input_ids, self.scales)


@torch.no_grad()
def int8_embeddings(encoders: Iterable[PreTrainedModel]) -> dict[nn.Module, nn.Module]:
    tables = (encoder.get_input_embeddings() for encoder in encoders)
    return {table: Int8Embedding(table.weight) for table in tables if type(table) is nn.Embedding}


def _linear_layers(module: nn.Module) -> Iterable[Any]:
    """One with LoRA counts once."""
    if isinstance(module, nn.Linear) or hasattr(module, "base_layer"):
        return [module]
    return [layer for child in module.children() for layer in _linear_layers(child)]


@torch.no_grad()
def int8_layers(
    encoders: Iterable[nn.Module], run: Callable[[], object], is_local: bool = False
) -> dict[nn.Module, nn.Module]:
    """A stand-in for each linear layer of the encoders that `run` uses, which shows it some inputs.

    Unless they are only for the local CPU, the weights keep to the range that every CPU can add up.
    """
    samples: dict[Any, Tensor] = {}
    levels = LEVELS if is_local and torch.cpu._is_vnni_supported() else SAFE_LEVELS

    def watch(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        tokens = inputs[0].float().flatten(0, -2)
        samples[layer] = torch.cat([samples.get(layer, tokens[:0]), tokens])  # ALBERT's layers are one.

    hooks = [layer.register_forward_pre_hook(watch) for encoder in encoders for layer in _linear_layers(encoder)]
    try:
        run()
    finally:
        for hook in hooks:
            hook.remove()

    def merged(layer: Any) -> Tensor:
        return layer.weight + layer.get_delta_weight(ADAPTER_NAME) if hasattr(layer, "base_layer") else layer.weight

    return {layer: Int8Linear(merged(layer), layer.bias, sample, levels) for layer, sample in samples.items()}


def random_rows(tokenizer: Any) -> Arrays:
    """Outlying channels are the same whatever the text. The rows' lengths differ, so that a trace meets padding."""
    words = sorted(set(range(min(len(tokenizer), COMMON_TOKENS))) - set(tokenizer.all_special_ids))
    chooser = random.Random(0)
    rows = [chooser.choices(words, k=SAMPLE_TOKENS - row) for row in range(SAMPLE_ROWS)]
    return padded([[tokenizer.cls_token_id, *row, tokenizer.sep_token_id] for row in rows], tokenizer.pad_token_id)

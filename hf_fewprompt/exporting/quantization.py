"""Quantises an ONNX graph's text encoder to int8, after taming the activations that would spoil it."""

import logging
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

# The small modules around the encoder stay exact. These match both modules' names and nodes', with "/" for ".".
_EXACT = (
    "/soft/",
    "/adaptive/",
    "/image/",
    "/verbalizer/",
    "/novelty/",
    "/finder/",
    "/timm_model/",
    "/image_model/",
    "head/",
    "/predictions/",
    "/vocab_transform/",
)
# A layer is smoothed if an input channel peaks at this many times the median channel's peak.
OUTLIER_RATIO = 8.0


class _SmoothedLinear(nn.Module):
    """Divides each input channel by its scale, and multiplies its weights by the same, which changes no result."""

    factors: Tensor

    def __init__(self, linear: nn.Linear, scales: Tensor) -> None:
        super().__init__()
        linear.weight = nn.Parameter(linear.weight * scales, requires_grad=False)
        self.linear = linear
        self.register_buffer("factors", 1 / scales)

    def forward(self, states: Tensor) -> Tensor:
        return self.linear(states * self.factors)


def _stays_exact(name: str) -> bool:
    return any(part in f"/{name.replace('.', '/')}/" for part in _EXACT)


@torch.no_grad()
def smooth_outliers(model: nn.Module, batch: Mapping[str, object]) -> None:
    """Shifts half of each outlying channel's size into the weights, in place (SmoothQuant, Xiao et al. 2023).

    A few channels of a trained encoder run hundreds of times larger than the rest, and would take all of int8's
    range. They are the same channels whatever the text, so a `batch` of random words finds them.
    """
    layers = {name: m for name, m in model.named_modules() if isinstance(m, nn.Linear) and not _stays_exact(name)}
    peaks: dict[nn.Module, Tensor] = {}

    def watch(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        peak = inputs[0].abs().flatten(0, -2).amax(0)
        peaks[layer] = peak.maximum(peaks.get(layer, peak))

    hooks = [layer.register_forward_pre_hook(watch) for layer in layers.values()]
    model(**batch)
    for hook in hooks:
        hook.remove()
    for name, layer in layers.items():
        if layer in peaks and (ratios := peaks[layer] / peaks[layer].median().clamp(min=1e-3)).max() > OUTLIER_RATIO:
            model.set_submodule(name, _SmoothedLinear(layer, ratios.clamp(min=1).sqrt()))


def quantize(source: Path, target: Path) -> None:
    import onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic

    exact = [node.name for node in onnx.load(source).graph.node if _stays_exact(node.name)]
    logging.disable(logging.WARNING)  # It advises on the root logger.
    try:
        quantize_dynamic(
            source,
            target,
            op_types_to_quantize=["MatMul"],
            nodes_to_exclude=exact,
            weight_type=QuantType.QInt8,
            per_channel=True,
            reduce_range=True,  # Without VNNI, full-range weights overflow the CPU's 16-bit sums.
        )
    finally:
        logging.disable(logging.NOTSET)

"""Traces a module into an ONNX model."""

import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from ..model.backbones import quiet_transformers

OPSET = 18


def trace(module: nn.Module, sample: Mapping[str, Tensor], outputs: Sequence[str]) -> onnx.ModelProto:
    """`sample` holds the arguments of `forward`, in order. Those that it does not use are not inputs of the graph."""
    axes = {name: {0: "batch"} for name in (*sample, *outputs) if name != "patience"}
    for name in [name for name in sample if name.endswith(("input_ids", "attention_mask"))]:
        axes[name][sample[name].ndim - 1] = "sentence_tokens" if name.startswith("sentence_") else "tokens"
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(), quiet_transformers(), torch.no_grad():
        warnings.simplefilter("ignore")
        file = Path(scratch, "graph.onnx")
        # The tracing exporter, because the filled template's length depends on the data.
        torch.onnx.export(
            module.eval(),
            tuple(sample.values()),
            file,
            input_names=list(sample),
            output_names=list(outputs),
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )
        return onnx.load(file)

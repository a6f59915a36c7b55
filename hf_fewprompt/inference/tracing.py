"""Traces a module into an ONNX model."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from ..model.backbones import quiet_transformers

OPSET = 18

Store = Callable[[np.ndarray, str], onnx.TensorProto]  # Makes a weight into an initializer of that name.


def trace(
    module: nn.Module, sample: Mapping[str, Tensor], outputs: Sequence[str], store: Store = onnx.numpy_helper.from_array
) -> onnx.ModelProto:
    """`sample` holds the arguments of `forward`, in order. Those that it does not use are not inputs of the graph."""
    axes = {name: {0: "batch"} for name in (*sample, *outputs) if name != "patience"}
    for name in [name for name in sample if name.endswith(("input_ids", "attention_mask"))]:
        axes[name][sample[name].ndim - 1] = "sentence_tokens" if name.startswith("sentence_") else "tokens"
    with warnings.catch_warnings(), quiet_transformers(), torch.no_grad():
        warnings.simplefilter("ignore")
        # The tracing exporter, because the filled template's length depends on the data.
        torch.onnx.export(
            module.eval(),
            tuple(sample.values()),
            file := io.BytesIO(),  # type: ignore[arg-type]
            input_names=list(sample),
            output_names=list(outputs),
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
            export_params=False,  # It would hold three more copies of them.
            do_constant_folding=False,
        )
    model, weights = onnx.load_from_string(file.getvalue()), module.state_dict()
    for given in [given for given in model.graph.input if given.name not in sample]:
        model.graph.initializer.append(store(weights[given.name].numpy(), given.name))
        model.graph.input.remove(given)
    return model

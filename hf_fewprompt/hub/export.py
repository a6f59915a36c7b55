"""Exports a classifier as one ONNX graph: template, prompt modules, backbones and verbalizer."""

import dataclasses
import logging
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..model.backbones import quiet_transformers
from ..model.errors import FewPromptError
from ..model.safe_folder import replacing_files
from ..model.saving import save_tokenizer
from .locating import ONNX_FILE
from .sidecar import SIDECAR, TaskDescription

EXPORT_FILES = (ONNX_FILE, SIDECAR, "tokenizer.json", "tokenizer_config.json")
OPSET = 18
MAX_GRAPH_BYTES = 2**31


class _Graph(nn.Module):
    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Tensor) -> Tensor:
        output = self.model(**dict(zip(self.names, inputs, strict=True)))
        return output if isinstance(output, Tensor) else output.logits


def require_onnx() -> None:
    try:
        import onnx  # noqa: F401
        import onnxruntime  # noqa: F401
    except ImportError as error:
        raise FewPromptError("Export needs ONNX and its runtime: pip install onnx onnxruntime") from error


def export_onnx(model: nn.Module, processor: Any, task: TaskDescription, folder: Path, int8: bool = False) -> None:
    """`model` is a merged `FewPromptModel` or a `Student`, in fp32 on the CPU."""
    require_onnx()
    if sum(tensor.nbytes for tensor in model.parameters()) >= MAX_GRAPH_BYTES:
        raise FewPromptError("The model is past ONNX's limit of 2 GB for one file; distill it, and export the student.")
    # Rows of unequal length, or the trace would take the branch for no padding.
    sample = processor.pad(processor.tokenize(["a b c d e f g", "a"], ["b", None]))
    sample.update(processor.stack_photos([None, None]))
    with replacing_files(folder, last=ONNX_FILE) as staging:
        write_graph(model, sample, staging / ONNX_FILE, int8)
        save_tokenizer(processor.tokenizer, staging)
        dataclasses.replace(task, kind="onnx").save(staging)


def write_graph(model: nn.Module, sample: Mapping[str, Tensor], file: Path, int8: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        traced = Path(scratch, ONNX_FILE) if int8 else file
        _trace(model, sample, traced)
        if int8:
            _quantize(traced, file)


def _trace(model: nn.Module, sample: Mapping[str, Tensor], file: Path) -> None:
    axes = {name: {0: "batch", 1: "tokens"} if tensor.ndim == 2 else {0: "batch"} for name, tensor in sample.items()}
    with warnings.catch_warnings(), quiet_transformers(), torch.no_grad():
        warnings.simplefilter("ignore")
        # The tracing exporter, because the filled template's length depends on the data.
        torch.onnx.export(
            _Graph(model, list(sample)).eval(),
            tuple(sample.values()),
            file,
            input_names=list(sample),
            output_names=["logits"],
            dynamic_axes={**axes, "logits": {0: "batch"}},
            opset_version=OPSET,
            dynamo=False,
        )


def _quantize(source: Path, target: Path) -> None:
    """The text encoder's matrices become int8. The small modules around it stay exact."""
    import onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic

    graph = onnx.load(source)
    exact = ("/prompt/", "/verbalizer/", "/timm_model/", "head/", "/predictions/", "/vocab_transform/")
    kept = [node.name for node in graph.graph.node if any(part in node.name for part in exact)]
    logging.disable(logging.WARNING)  # It advises on the root logger.
    try:
        quantize_dynamic(
            graph,
            target,
            op_types_to_quantize=["MatMul"],
            nodes_to_exclude=kept,
            weight_type=QuantType.QInt8,
            per_channel=True,
            reduce_range=True,  # Without VNNI, full-range weights overflow the CPU's 16-bit sums.
        )
    finally:
        logging.disable(logging.NOTSET)

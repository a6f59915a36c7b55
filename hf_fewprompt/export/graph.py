"""Exports a classifier as one ONNX graph: template, readers, backbones and calibration."""

import dataclasses
import random
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import ModelCardData
from torch import Tensor, nn

from ..hub.sidecar import SIDECAR, TaskDescription
from ..model.backbones import quiet_transformers
from ..model.card import as_code
from ..model.card_edits import replace_card, stamped
from ..model.errors import FewPromptError
from ..model.own_files import ONNX_FILE, SENTENCE_TOKENIZER, TOKENIZER
from ..model.safe_folder import replacing_files
from ..model.saving import save_tokenizer
from .quantization import quantize, smooth_outliers

EXPORT_FILES = (ONNX_FILE, SIDECAR, *TOKENIZER, SENTENCE_TOKENIZER)
OPSET = 18
SAMPLE_ROWS = 8
SAMPLE_TOKENS = 28
COMMON_TOKENS = 8000
MAX_GRAPH_BYTES = 2**31


class _Graph(nn.Module):
    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names
        self.outputs = ["logits", *["novelty"] * getattr(getattr(model, "config", None), "marks_unlike_rows", False)]

    def forward(self, *inputs: Tensor) -> Any:
        asked = {"output_novelty": True} if "novelty" in self.outputs else {}
        output = self.model(**dict(zip(self.names, inputs, strict=True)), **asked)
        return output if isinstance(output, Tensor) else tuple(output[name] for name in self.outputs)


def require_onnx() -> None:
    try:
        import onnx  # noqa: F401
        import onnxruntime  # noqa: F401
    except ImportError as error:
        raise FewPromptError("Export needs ONNX and its runtime: pip install onnx onnxruntime") from error


def export_onnx(model: nn.Module, processor: Any, task: TaskDescription, folder: Path, int8: bool = False) -> None:
    """`model` is a merged `FewPromptModel` or a `Student`, in fp32 on the CPU. `int8` rescales its weights."""
    require_onnx()
    if sum(tensor.nbytes for tensor in model.parameters()) >= MAX_GRAPH_BYTES:
        raise FewPromptError("The model is past ONNX's limit of 2 GB for one file; distill it, and export the student.")
    sample = processor.pad(random_rows(processor.tokenizer))
    sample.update(processor.stack_photos([None] * SAMPLE_ROWS))
    retokenizer = getattr(model, "retokenizer", None)
    if retokenizer is not None:
        sample.update(retokenizer(sample["input_ids"], sample["attention_mask"] != 0))
    with replacing_files(folder, last=ONNX_FILE) as staging:
        if retokenizer is not None:
            retokenizer.save(staging)
        write_graph(model, sample, staging / ONNX_FILE, int8)
        save_tokenizer(processor.tokenizer, staging)
        dataclasses.replace(task, kind="onnx", finds_aspects=False).save(staging)
        replace_card(_card(task), folder, staging)


def _card(task: TaskDescription) -> str:
    metadata = ModelCardData(library_name="onnx", pipeline_tag="text-classification", tags=["hf_fewprompt"])
    return stamped(
        f"---\n{metadata.to_yaml()}\n---\n\n# An exported classifier\n\n"
        f"An ONNX graph with the labels {', '.join(map(as_code, task.labels))}, in the order of its logits. "
        "Give this folder or repository as the model to `fewprompt predict`, from hf_fewprompt.\n"
    )


def random_rows(tokenizer: Any) -> list[list[int]]:
    """Rows of common tokens. Their lengths differ, or the trace would take the branch for no padding."""
    words = sorted(set(range(min(len(tokenizer), COMMON_TOKENS))) - set(tokenizer.all_special_ids))
    chooser = random.Random(0)
    rows = [chooser.choices(words, k=SAMPLE_TOKENS - row) for row in range(SAMPLE_ROWS)]
    return [[tokenizer.cls_token_id, *row, tokenizer.sep_token_id] for row in rows]


def write_graph(model: nn.Module, sample: Mapping[str, Tensor], file: Path, int8: bool) -> None:
    if not int8:
        _trace(model, sample, file)
        return
    smooth_outliers(model, sample)
    with tempfile.TemporaryDirectory() as scratch:
        _trace(model, sample, Path(scratch, ONNX_FILE))
        quantize(Path(scratch, ONNX_FILE), file)


def _trace(model: nn.Module, sample: Mapping[str, Tensor], file: Path) -> None:
    graph = _Graph(model, list(sample)).eval()
    axes = {name: {0: "batch"} for name in sample}
    for name in [name for name in sample if name.endswith(("input_ids", "attention_mask"))]:
        axes[name][sample[name].ndim - 1] = "sentence_tokens" if name.startswith("sentence_") else "tokens"
    with warnings.catch_warnings(), quiet_transformers(), torch.no_grad():
        warnings.simplefilter("ignore")
        # The tracing exporter, because the filled template's length depends on the data.
        torch.onnx.export(
            graph,
            tuple(sample.values()),
            file,
            input_names=list(sample),
            output_names=graph.outputs,
            dynamic_axes={**axes, **{name: {0: "batch"} for name in graph.outputs}},
            opset_version=OPSET,
            dynamo=False,
        )

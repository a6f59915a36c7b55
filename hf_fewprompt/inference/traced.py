"""Runs a model that is in memory in int8, on ONNX Runtime, which takes half of PyTorch's time for that."""

import tempfile
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from ..model.encoding import RowEncoder
from ..model.modeling_fewprompt import FewPromptModel, TorchScorer, as_tensors
from ..model.predictor import BatchScorer
from ..model.readers import with_stand_ins
from ..model.safe_folder import ONNX_FILE
from .int8 import SAMPLE_ROWS, int8_embeddings, int8_layers, random_rows
from .kernel_caches import release_freed_memory
from .onnx_scorer import GraphScorer
from .onnx_session import Session
from .stages import Stage, staged_graph
from .weights import WeightsFile


def sample_inputs(encoder: RowEncoder, model: object) -> dict[str, Tensor]:
    """All the inputs of a model's graph, to trace it with."""
    arrays, retokenizer = random_rows(encoder.tokenizer), getattr(model, "retokenizer", None)
    return as_tensors(
        arrays | encoder.photo_arrays([None] * SAMPLE_ROWS) | (retokenizer(arrays) if retokenizer else {})
    )


def in_int8(scorer: BatchScorer) -> FewPromptModel | None:
    """A view of its model to trace. Only a CPU gains, and not with an image backbone, which would stay in fp32."""
    if not isinstance(scorer, TorchScorer) or scorer.runs_on != "cpu":
        return None
    if (model := scorer.model).image_model is not None or model.dtype != torch.float32 or model.training:
        return None
    encoders, sample = (
        [encoder.base_model for encoder in model.encoders.values()],
        random_rows(scorer.encoder.tokenizer),
    )
    layers = int8_layers(encoders, partial(scorer.read, sample, "high"), is_local=True)
    return with_stand_ins(model, layers | int8_embeddings(model.encoders.values()))  # type: ignore[return-value]


class TracedScorer(GraphScorer):
    def __init__(self, model: FewPromptModel, kind: type[Stage] = Stage) -> None:
        super().__init__(model.config.spec, model.processor, "onnx")
        self.retokenizer, sample = model.retokenizer, sample_inputs(self.encoder, model)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:  # The session maps the weights.
            graph = staged_graph(model, sample, WeightsFile(Path(scratch)).initializer, kind)
            release_freed_memory()
            (file := Path(scratch, ONNX_FILE)).write_bytes(graph.SerializeToString())
            self.session = Session(file)

"""Runs a model that is in memory on ONNX Runtime, which in int8 takes two thirds of PyTorch's time."""

import tempfile
from pathlib import Path

import torch
from torch import Tensor

from ..model.encoding import RowEncoder
from ..model.modeling_fewprompt import FewPromptModel, as_tensors
from ..model.readers import with_stand_ins
from ..model.safe_folder import ONNX_FILE
from .int8 import SAMPLE_ROWS, int8_embeddings, random_rows
from .onnx_scorer import GraphScorer
from .onnx_session import Session
from .stages import staged_graph
from .weights import WeightsFile


def sample_inputs(encoder: RowEncoder, model: object) -> dict[str, Tensor]:
    """All the inputs of a model's graph, to trace it with."""
    arrays, retokenizer = random_rows(encoder.tokenizer), getattr(model, "retokenizer", None)
    return as_tensors(
        arrays | encoder.photo_arrays([None] * SAMPLE_ROWS) | (retokenizer(arrays) if retokenizer else {})
    )


def can_trace(model: FewPromptModel) -> bool:
    """An image backbone is not quantised, and gains nothing."""
    return model.image_model is None and model.dtype == torch.float32 and not model.training


class TracedScorer(GraphScorer):
    def __init__(self, model: FewPromptModel) -> None:
        super().__init__(model.config.spec, model.processor, "onnx")
        self.retokenizer = model.retokenizer
        model = with_stand_ins(model, int8_embeddings(model.encoders.values()))  # type: ignore[assignment]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:  # The session maps the weights.
            graph = staged_graph(model, sample_inputs(self.encoder, model), WeightsFile(Path(scratch)).initializer)
            (file := Path(scratch, ONNX_FILE)).write_bytes(graph.SerializeToString())
            self.session = Session(file)

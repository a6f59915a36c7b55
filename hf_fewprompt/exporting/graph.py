"""Writes a classifier as one ONNX graph, with its template, readers, backbones and calibration."""

from functools import partial
from pathlib import Path
from typing import Any

from ..api.torch_loading import load_checkpoint, load_student
from ..hub.located import LocatedModel
from ..inference.int8 import int8_embeddings, int8_layers
from ..inference.stages import staged_graph
from ..inference.traced import sample_inputs
from ..inference.tracing import trace
from ..inference.weights import WeightsFile
from ..model.checkpoints import save_tokenizer
from ..model.readers import with_stand_ins
from ..model.safe_folder import FINDER, ONNX_FILE, SENTENCE_TOKENIZER
from .finder import finder_graph


def write_graph(located: LocatedModel, folder: Path, int8: bool) -> None:
    """The graph and its tokenizers. Of a chain, the student's."""
    scorer: Any = (load_student if located.kind == "student" else load_checkpoint)(located, "cpu", "fp32")
    is_student, processor = located.kind == "student", scorer.encoder
    model = scorer.student if is_student else scorer.model
    del scorer  # So that the exact weights are freed once they are quantised.
    if not is_student and model.retokenizer is not None:
        model.retokenizer.save(folder / SENTENCE_TOKENIZER)
    sample = sample_inputs(processor, model)
    if int8:
        encoders = [part.base_model for part in ([model.classifier] if is_student else model.encoders.values())]
        inputs = sample if is_student else {**sample, "effort": "high"}
        model = with_stand_ins(model, int8_layers(encoders, partial(model, **inputs)) | int8_embeddings(encoders))
    store = WeightsFile(folder).initializer
    graph = trace(model, sample, ["logits"], store) if is_student else staged_graph(model, sample, store)
    (folder / ONNX_FILE).write_bytes(graph.SerializeToString())
    if processor.spec.finds_aspects:
        (folder / FINDER).write_bytes(finder_graph(model, sample, store).SerializeToString())
    save_tokenizer(processor.tokenizer, folder)

"""Writes a classifier as one ONNX graph, with its template, readers, backbones and calibration."""

import random
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerBase

from ..api.torch_loading import load_checkpoint, load_student
from ..hub.located import LocatedModel
from ..model.checkpoints import save_tokenizer
from ..model.encoding import padded
from ..model.errors import FewPromptError
from ..model.modeling_fewprompt import as_tensors
from ..model.safe_folder import FINDER, ONNX_FILE, SENTENCE_TOKENIZER
from .finder import finder_graph
from .quantization import smooth_outliers
from .stages import staged_graph
from .tracing import trace
from .weights import GraphWriter

SAMPLE_ROWS = 8
SAMPLE_TOKENS = 28
COMMON_TOKENS = 8000
MAX_GRAPH_BYTES = 2**31


def write_graph(located: LocatedModel, folder: Path, int8: bool) -> None:
    """The graph and its tokenizers. Of a chain, the student's."""
    scorer: Any = (load_student if located.kind == "student" else load_checkpoint)(located, "cpu", "fp32")
    is_student, processor = located.kind == "student", scorer.encoder
    model = scorer.student if is_student else scorer.model
    if sum(tensor.nbytes for tensor in model.parameters()) >= MAX_GRAPH_BYTES:
        raise FewPromptError(
            "The model is past ONNX's limit of 2 GB for one file; distill it with --min-agreement 0, and export that."
        )
    arrays = padded(random_rows(processor.tokenizer), scorer.spec.token_ids["pad"])
    arrays |= processor.photo_arrays([None] * SAMPLE_ROWS)
    if not is_student and model.retokenizer is not None:
        arrays |= model.retokenizer(arrays)
        model.retokenizer.save(folder / SENTENCE_TOKENIZER)
    sample = as_tensors(arrays)
    if int8:
        smooth_outliers(model, sample if is_student else {**sample, "effort": "high"})
    save = GraphWriter(folder).save
    save(trace(model, sample, ["logits"], int8) if is_student else staged_graph(model, sample, int8), ONNX_FILE)
    if scorer.spec.finds_aspects:
        save(finder_graph(model, sample, int8), FINDER)
    save_tokenizer(processor.tokenizer, folder)


def random_rows(tokenizer: PreTrainedTokenizerBase) -> list[list[int]]:
    """Rows of common tokens. Their lengths differ, or the trace would take the branch for no padding."""
    words = sorted(set(range(min(len(tokenizer), COMMON_TOKENS))) - set(tokenizer.all_special_ids))
    chooser = random.Random(0)
    rows = [chooser.choices(words, k=SAMPLE_TOKENS - row) for row in range(SAMPLE_ROWS)]
    return [[tokenizer.cls_token_id, *row, tokenizer.sep_token_id] for row in rows]

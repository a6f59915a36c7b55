"""Exports a classifier as one ONNX graph: template, readers, backbones and calibration."""

import dataclasses
import random
import shutil
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData

from ..hub.locating import LocatedModel
from ..inference.loading import load_alone
from ..model.card import as_code
from ..model.card_edits import replace_card, stamped
from ..model.errors import FewPromptError
from ..model.hardware import as_tensors
from ..model.safe_folder import BAG, ONNX_FILE, TEACHER, replacing_files
from ..model.saving import save_tokenizer
from .quantization import smooth_outliers
from .stages import staged_graph
from .tracing import trace

SAMPLE_ROWS = 8
SAMPLE_TOKENS = 28
COMMON_TOKENS = 8000
MAX_GRAPH_BYTES = 2**31


def export_onnx(located: LocatedModel, folder: Path, int8: bool = False) -> None:
    """Of a chain, the student and the teacher each get a graph."""
    with replacing_files(folder, reads=[located.folder]) as staging:
        _write_export(located, staging, int8)
        replace_card(_card(located.task.labels), folder, staging)


def _write_export(located: LocatedModel, folder: Path, int8: bool) -> None:
    folder.mkdir(exist_ok=True)
    if located.task.kind == "onnx":  # A teacher may be one already.
        located.copy_to(folder)
        return
    if located.teacher is not None:
        _write_export(located.teacher, folder / TEACHER, int8)
    if "bag" in located.task.links:
        shutil.copyfile(located.folder / BAG, folder / BAG)
    classifier: Any = load_alone(located, "cpu", "fp32")
    model, processor = classifier.module, classifier.processor
    if sum(tensor.nbytes for tensor in model.parameters()) >= MAX_GRAPH_BYTES:
        raise FewPromptError(
            "The model is past ONNX's limit of 2 GB for one file; distill it with --min-agreement 0, and export that."
        )
    sample = processor.pad(random_rows(processor.tokenizer)) | processor.stack_photos([None] * SAMPLE_ROWS)
    if getattr(model, "retokenizer", None) is not None:
        sample.update(as_tensors(model.retokenizer(sample["input_ids"], sample["attention_mask"])))
        model.retokenizer.save(folder)
    is_student = located.task.kind == "student"
    if int8:
        smooth_outliers(model, sample if is_student else {**sample, "output_masks": True})
    graph = trace(model, sample, ["logits"], int8) if is_student else staged_graph(model, sample, int8)
    (folder / ONNX_FILE).write_bytes(graph.SerializeToString())
    save_tokenizer(processor.tokenizer, folder)
    dataclasses.replace(classifier.located.task, kind="onnx", finds_aspects=False).save(folder)


def _card(labels: list[str]) -> str:
    metadata = ModelCardData(library_name="onnx", pipeline_tag="text-classification", tags=["hf_fewprompt"])
    return stamped(
        f"---\n{metadata.to_yaml()}\n---\n\n# An exported classifier\n\n"
        f"An ONNX graph with the labels {', '.join(map(as_code, labels))}, in the order of its logits. "
        "Give this folder or repository as the model to `fewprompt predict`, from hf_fewprompt.\n"
    )


def random_rows(tokenizer: Any) -> list[list[int]]:
    """Rows of common tokens. Their lengths differ, or the trace would take the branch for no padding."""
    words = sorted(set(range(min(len(tokenizer), COMMON_TOKENS))) - set(tokenizer.all_special_ids))
    chooser = random.Random(0)
    rows = [chooser.choices(words, k=SAMPLE_TOKENS - row) for row in range(SAMPLE_ROWS)]
    return [[tokenizer.cls_token_id, *row, tokenizer.sep_token_id] for row in rows]

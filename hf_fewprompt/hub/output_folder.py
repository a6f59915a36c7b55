"""Checks, before any long work, that saving into a folder will destroy nothing of the user's."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from ..model.errors import FewPromptError, listed
from ..model.own_files import BAG, CONFIG, ONNX_FILE, PROCESSOR, SENTENCE_TOKENIZER, TEACHER, TOKENIZER, WEIGHTS
from .sidecar import SIDECAR

MODEL_FILES = (CONFIG, WEIGHTS, PROCESSOR, *TOKENIZER, SENTENCE_TOKENIZER)
STUDENT_FILES = (CONFIG, WEIGHTS, SIDECAR, *TOKENIZER, BAG, TEACHER)
EXPORT_FILES = (ONNX_FILE, SIDECAR, *TOKENIZER, SENTENCE_TOKENIZER, BAG, TEACHER)


def kind_of_model(folder: Path) -> str | None:
    """ "fewprompt", "onnx" or "student" if we made the model in this folder."""
    for name, key, kinds in ((SIDECAR, "kind", ("onnx", "student")), ("config.json", "model_type", ("fewprompt",))):
        try:
            kind = json.loads((folder / name).read_bytes())[key]
        except (OSError, ValueError, KeyError, TypeError):
            continue
        if kind in kinds:
            return kind
    return None


def check_output_folder(folder: Path, kind: str, names: Iterable[str]) -> None:
    """An earlier model of the same kind may be replaced. Any other file by one of these names may not."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not nearest.is_dir():
        raise FewPromptError(f"{nearest} is a file, and the model needs a folder.")
    if not os.access(nearest, os.W_OK):
        raise FewPromptError(f"The folder {nearest} cannot be written to.")
    found = kind_of_model(folder)
    clashes = [name for name in names if (folder / name).exists()]
    if found not in (None, kind):
        raise FewPromptError(f"{folder} holds a model of another kind; choose a different --output-dir.")
    if clashes and found is None:
        raise FewPromptError(f"Saving would overwrite {listed(clashes)} in {folder}; choose a different --output-dir.")

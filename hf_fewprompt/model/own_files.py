"""Tells the files of a model that we wrote, in a folder or a repository, from those of its owner."""

import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from .errors import FewPromptError, listed

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
PROCESSOR = "processor_config.json"
TOKENIZER = ("tokenizer.json", "tokenizer_config.json")
SENTENCE_TOKENIZER = "sentence_tokenizer.json"
ENTRY = "modeling_fewprompt.py"
ONNX_FILE = "model.onnx"
SIDECAR = "fewprompt.json"
# Beside a student: the link before it in a chain, and the folder of the one after it.
BAG, TEACHER = "bag.safetensors", "teacher"
# Later checkpoints list their code in their config.
_CODE_OF_RELEASE_0_1 = """adapters adaptive_prompt backbones building card configuration_fewprompt convenience errors
hardware hybrid_encoder image_prompt images labels layout loading lora masked_lm modeling_fewprompt pipeline_fewprompt
prediction presets processing_fewprompt prompt publishing safe_folder saving template verbalizer"""


def code_files() -> list[Path]:
    # Late, because the command reads these names before it has any need of transformers.
    from transformers.dynamic_module_utils import get_relative_import_files

    entry = Path(__file__).with_name(ENTRY)
    return sorted({entry, *map(Path, get_relative_import_files(entry))})


def files_in(folder: Path) -> set[str]:
    """Named as in a repository. Of the subfolders, only a teacher's is looked into."""
    files = (*folder.iterdir(), *(folder / TEACHER).glob("*"))
    return {file.relative_to(folder).as_posix() for file in files if not file.is_dir()}


def own_files(names: Collection[str], path_of: Callable[[str], str | Path]) -> set[str]:
    """Those of `names` that belong to a checkpoint, an export or a student. The card is never among them."""

    def fields(name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(Path(path_of(name)).read_bytes())) if name in names else {}
        except (ValueError, TypeError):
            return {}

    ours: set[str] = set()
    if (kind := fields(SIDECAR).get("kind")) in ("onnx", "student"):
        ours |= {SIDECAR, *TOKENIZER, *([ONNX_FILE, SENTENCE_TOKENIZER] if kind == "onnx" else [CONFIG, WEIGHTS])}
    if fields(SIDECAR).get("links"):
        inner = [name.removeprefix(f"{TEACHER}/") for name in names if name.startswith(f"{TEACHER}/")]
        ours |= {BAG, *(f"{TEACHER}/{name}" for name in own_files(inner, lambda name: path_of(f"{TEACHER}/{name}")))}
    if (config := fields(CONFIG)).get("model_type") == "fewprompt":
        ours |= {CONFIG, WEIGHTS, *([PROCESSOR, *TOKENIZER, SENTENCE_TOKENIZER] if PROCESSOR in names else [])}
    if ENTRY in names:
        ours |= set(config.get("code_files") or (f"{stem}.py" for stem in _CODE_OF_RELEASE_0_1.split()))
    return ours & set(names)


def refuse_to_replace_code(written: Collection[str], foreign: Collection[str], place: str | Path) -> None:
    """A checkpoint's code has everyday names, such as images.py, which its owner may have used too."""
    if clashes := sorted(name for name in written if name.endswith(".py") and name in foreign):
        raise FewPromptError(f"The model would overwrite {listed(clashes)} in {place}; choose another place for it.")

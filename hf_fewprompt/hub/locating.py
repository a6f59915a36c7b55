"""Finds a model's folder by its name: a path, a shipped starter or a Hub id."""

import os
from pathlib import Path

from ..data.label_set import LabelSet
from ..model.errors import FewPromptError, first_line, not_cached
from ..model.safe_folder import BAG, FINDER, ONNX_FILE, ONNX_WEIGHTS, TEACHER, WEIGHTS
from ..model.task_spec import TaskSpec
from .located import LocatedModel, model_in

_PACKAGE = Path(__file__).parent.parent
# Inside the package when installed from a wheel, and beside it in a checkout.
STARTERS = _PACKAGE / "starters" if (_PACKAGE / "starters").is_dir() else _PACKAGE.parent / "model_cards"


def shipped_starters() -> dict[str, Path]:
    return {file.parent.name: file.parent for file in sorted(STARTERS.glob("*/config.json"))}


def resolve_checkpoint(name: str | Path) -> str:
    """A folder or a Hub id as it is, and a shipped starter's name as its folder."""
    return str(name if Path(name).exists() else shipped_starters().get(str(name), name))


def label_set_of(spec: TaskSpec) -> LabelSet:
    return LabelSet(spec.spelled_labels, spec.label_map, spec.is_multi_label)


def _downloaded(name: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    networks = [WEIGHTS, ONNX_FILE, ONNX_WEIGHTS, FINDER]  # No code, since a folder's code is never run.
    patterns = ["*.json", "README.md", BAG, *networks, *(f"{TEACHER}/{name}" for name in networks)]
    try:
        return Path(snapshot_download(name, allow_patterns=patterns))
    except LocalEntryNotFoundError as error:
        raise not_cached(name) from error
    except Exception as error:  # The client's transport errors share no base class across its versions.
        raise FewPromptError(f"{name!r} is neither a folder nor a Hub model that loads: {first_line(error)}") from error


def locate_model(name: str | os.PathLike[str]) -> LocatedModel:
    """`name` is a folder, a shipped starter or a Hub id."""
    name = os.path.expanduser(name)
    folder = Path(resolve_checkpoint(name))
    return model_in(folder if folder.exists() else _downloaded(name), name)

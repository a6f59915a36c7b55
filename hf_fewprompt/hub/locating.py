"""Finds a model's files and reads its task, without loading it, so that a file's faults are reported at once."""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ..model.encoding import USUAL_LIMIT
from ..model.errors import FewPromptError, first_line, not_cached
from ..model.facts import Facts, check_format, windows_for
from ..model.images import image_settings
from ..model.migration import migrate_vision_config
from ..model.safe_folder import (
    BAG,
    CONFIG,
    ONNX_FILE,
    PROCESSOR,
    SENTENCE_TOKENIZER,
    TEACHER,
    TOKENIZER,
    WEIGHTS,
    whole_model_in,
)
from .sidecar import SIDECAR, TaskDescription

_PACKAGE = Path(__file__).parent.parent
# Inside the package when installed from a wheel, and beside it in a checkout.
STARTERS = _PACKAGE / "starters" if (_PACKAGE / "starters").is_dir() else _PACKAGE.parent / "model_cards"


def shipped_starters() -> dict[str, Path]:
    return {file.parent.name: file.parent for file in sorted(STARTERS.glob("*/config.json"))}


def resolve_checkpoint(name: str | Path) -> str:
    """A folder or a Hub id as it is, and a shipped starter's name as its folder."""
    return str(name if Path(name).exists() else shipped_starters().get(str(name), name))


@dataclass
class LocatedModel:
    """In a chain, `task` describes the whole, which reads photos if its `teacher` does."""

    folder: Path
    task: TaskDescription
    teacher: "LocatedModel | None" = None

    def defining_files(self) -> list[Path]:
        names = (WEIGHTS, ONNX_FILE, CONFIG, *TOKENIZER, PROCESSOR, SENTENCE_TOKENIZER, SIDECAR, BAG)
        own = [self.folder / name for name in names if (self.folder / name).exists()]
        return own + (self.teacher.defining_files() if self.teacher else [])

    def copy_to(self, target: Path) -> None:
        for file in self.defining_files():
            (place := target / file.relative_to(self.folder)).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, place)


class SavedConfig(Facts):
    """A config.json as it stands, with the defaults of the fields that earlier formats lack."""

    text_config = sentence_config = problem_type = novelty_threshold = finder_layers = None
    sentence_aspects = sentence_pairs = False
    novelty_groups, max_text_length = 0, USUAL_LIMIT

    def __init__(self, fields: dict[str, Any]) -> None:
        check_format(fields["format_version"])
        vars(self).update(fields, id2label={int(index): label for index, label in fields["id2label"].items()})
        self.vision_config = fields.get("vision_config") and SimpleNamespace(**fields["vision_config"])
        if self.vision_config and fields["format_version"] == 1:
            migrate_vision_config(self.vision_config)


def _downloaded(name: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    patterns = ["*.json", WEIGHTS, ONNX_FILE, BAG, f"{TEACHER}/{WEIGHTS}", f"{TEACHER}/{ONNX_FILE}", "README.md"]
    try:
        return Path(snapshot_download(name, allow_patterns=patterns))
    except LocalEntryNotFoundError as error:
        raise not_cached(name) from error
    except Exception as error:  # The client's transport errors share no base class across its versions.
        raise FewPromptError(f"{name!r} is neither a folder nor a Hub model that loads: {first_line(error)}") from error


def _with_teacher(folder: Path, task: TaskDescription) -> LocatedModel:
    if task.links.get("student", 0) == 0:
        return LocatedModel(folder, task)
    if not (folder / TEACHER).is_dir():
        raise FewPromptError(f"{folder} is damaged: its student hands rows to a {TEACHER} folder, which is missing.")
    teacher = locate_model(folder / TEACHER)
    columns = task.columns | {role: name for role, name in teacher.task.columns.items() if role == "image"}
    return LocatedModel(folder, replace(task, image_settings=teacher.task.image_settings, columns=columns), teacher)


def locate_model(name: str | Path) -> LocatedModel:
    """`name` is a folder, a shipped starter or a Hub id."""
    folder = Path(resolve_checkpoint(name))
    folder = whole_model_in(folder if folder.exists() else _downloaded(str(name)))
    try:
        fields = json.loads((folder / CONFIG).read_bytes())
        is_ours = fields["model_type"] == "fewprompt"
    except (OSError, ValueError, KeyError, TypeError):
        is_ours = False
    if (folder / SIDECAR).exists():
        if is_ours:
            raise FewPromptError(
                f"{str(name)!r} holds both a checkpoint and an export or student. "
                f"Save or push the one that you want again, or delete {SIDECAR} to use the checkpoint."
            )
        return _with_teacher(folder, TaskDescription.load(folder / SIDECAR))
    if not is_ours:
        raise FewPromptError(f"{str(name)!r} holds no model made by fewprompt train, export or distill.")
    try:
        return LocatedModel(folder, described_by(SavedConfig(fields)))
    except (KeyError, AttributeError, TypeError) as error:
        raise FewPromptError(f"The checkpoint {str(name)!r} is damaged: its {CONFIG} gives {error!r}.") from error


def described_by(config: Any) -> TaskDescription:
    return TaskDescription(
        kind="fewprompt",
        labels=config.labels,
        label_type=config.label_type,
        label_map=config.label_map,
        columns=config.columns,
        language=config.language,
        max_length=config.max_length,
        reads_aspects=config.reads_aspects,
        image_settings=image_settings(config.vision_config) if config.vision_config else None,
        sentence_prefix=None if config.sentence_config is None else config.sentence_prefix,
        reads_pairs=config.reads_pairs,
        is_multi_label=config.is_multi_label,
        finds_aspects=bool(config.finder_layers),
        marks_unlike_rows=config.marks_unlike_rows,
        catch_all=None if config.catch_all is None else config.labels[config.catch_all],
        has_seen_examples=config.training_summary.get("rows") != 0,
        windows=list(windows_for(config)),
    )

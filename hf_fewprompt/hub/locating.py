"""Finds a model's files and reads its task, without loading it, so that a file's faults are reported at once."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError

from ..model.errors import FewPromptError, first_line, not_cached
from ..model.own_files import ONNX_FILE, SENTENCE_TOKENIZER, WEIGHTS
from ..model.safe_folder import whole_model_in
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
    folder: Path
    task: TaskDescription

    def defining_files(self) -> list[Path]:
        names = (WEIGHTS, ONNX_FILE, "config.json", "tokenizer.json", SENTENCE_TOKENIZER, SIDECAR)
        return [self.folder / name for name in names if (self.folder / name).exists()]


def locate_model(name: str | Path) -> LocatedModel:
    """`name` is a folder, a shipped starter or a Hub id."""
    folder = Path(resolve_checkpoint(name))
    if not folder.exists():
        try:
            folder = Path(snapshot_download(str(name), allow_patterns=["*.json", WEIGHTS, ONNX_FILE, "README.md"]))
        except LocalEntryNotFoundError as error:
            raise not_cached(str(name)) from error
        except Exception as error:  # The client's transport errors share no base class across its versions.
            reason = first_line(error)
            raise FewPromptError(f"{str(name)!r} is neither a folder nor a Hub model that loads: {reason}") from error
    folder = whole_model_in(folder)
    try:
        is_ours = json.loads((folder / "config.json").read_bytes())["model_type"] == "fewprompt"
    except (OSError, ValueError, KeyError, TypeError):
        is_ours = False
    if (folder / SIDECAR).exists():
        if is_ours:
            raise FewPromptError(
                f"{str(name)!r} holds both a checkpoint and an export or student. "
                f"Save or push the one that you want again, or delete {SIDECAR} to use the checkpoint."
            )
        return LocatedModel(folder, TaskDescription.load(folder / SIDECAR))
    if not is_ours:
        raise FewPromptError(f"{str(name)!r} holds no model made by fewprompt train, export or distill.")
    from ..model.configuration_fewprompt import FewPromptConfig

    return LocatedModel(folder, described_by(FewPromptConfig.from_json_file(folder / "config.json")))


def described_by(config: Any) -> TaskDescription:
    from ..model.images import image_settings
    from ..model.layout import windows_for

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

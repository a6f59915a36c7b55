"""Reads a model's task from its folder, without loading it, so that a file's faults are reported at once."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..model.errors import FewPromptError, listed
from ..model.safe_folder import CONFIG, REQUIREMENTS, SIDECAR, TEACHER, files_in, own_files, whole_model_in
from ..model.task_spec import TaskSpec
from .migration import migrated_config
from .sidecar import Kind, Sidecar


def local_backbones(config: Mapping[str, object]) -> list[Path]:
    """The folders that a checkpoint's config names. A backbone on the Hub has a revision."""
    sources = (source for name, source in config.items() if name.endswith("backbone") and isinstance(source, Mapping))
    return [Path(source["name"]) for source in sources if source["revision"] is None]


@dataclass
class LocatedModel:
    """A model's folder. In a chain, `own_spec` is the student's, and `spec` describes the whole."""

    folder: Path
    kind: Kind
    own_spec: TaskSpec
    links: dict[str, float] = field(default_factory=dict)
    teacher: "LocatedModel | None" = None
    backbones: list[Path] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._stamps = self._current_stamps()

    @property
    def spec(self) -> TaskSpec:
        """A chain takes the photos and aspects that its teacher reads. It flags the novel rows that reach that."""
        if self.teacher is None:
            return self.own_spec
        own, taught = self.own_spec, self.teacher.spec
        columns = own.columns | {role: name for role, name in taught.columns.items() if role == "image"}
        if "novelty" in self.links:
            rules = replace(own.rules, catch_all=taught.rules.catch_all)
            own = replace(own, rules=rules, measures_novelty=taught.measures_novelty)
        return replace(own, roles=taught.roles, columns=columns)

    @property
    def reads(self) -> list[Path]:
        """The folders that loading it reads, which nothing may overwrite."""
        return [self.folder, *self.backbones, *(self.teacher.reads if self.teacher else [])]

    def defining_files(self) -> list[Path]:
        """All that can change an answer. A folder's own code is never run."""
        files = (self.folder / name for name in sorted(own_files(files_in(self.folder), self.folder.joinpath)))
        return [file for file in files if file.is_file() and not file.name.endswith((".py", ".pyc", REQUIREMENTS))]

    def _current_stamps(self) -> list[tuple[int, int]]:
        return [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, self.defining_files())]

    @property
    def has_changed(self) -> bool:
        """Whether another model has been saved in the folder since this one was found."""
        return self._current_stamps() != self._stamps

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for file in self.defining_files():
            with file.open("rb") as opened:
                digest.update(hashlib.file_digest(opened, "sha256").digest())
        return digest.hexdigest()

    def copy_to(self, target: Path) -> None:
        for file in self.defining_files():
            (place := target / file.relative_to(self.folder)).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, place)


def _teacher_of(folder: Path, chain: TaskSpec) -> LocatedModel:
    if not (folder / TEACHER).is_dir():
        raise FewPromptError(f"{folder} is damaged: its student hands rows to a {TEACHER} folder, which is missing.")
    teacher = model_in(folder / TEACHER)
    if any(getattr(teacher.spec, name) != getattr(chain, name) for name in ("labels", "problem", "reads_pairs")):
        raise FewPromptError(
            f"{folder} is damaged: its {TEACHER} is for another task, with the labels {listed(teacher.spec.labels)}, "
            f"and its student answers with {listed(chain.labels)}. Distill the model again."
        )
    return teacher


def model_in(folder: Path, name: str | None = None) -> LocatedModel:
    """`name` is what the user calls it, if not by this path."""
    folder, name = whole_model_in(folder.absolute()), name or str(folder)
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        is_checkpoint = config["model_type"] == "fewprompt"
    except (OSError, ValueError, KeyError, TypeError):
        is_checkpoint = False
    if (folder / SIDECAR).exists():
        if is_checkpoint:
            raise FewPromptError(
                f"{name!r} holds both a checkpoint and an export or student. "
                f"Save or push the one that you want again, or delete {SIDECAR} to use the checkpoint."
            )
        kind, spec, links = Sidecar.load(folder)
        return LocatedModel(folder, kind, spec, links, _teacher_of(folder, spec) if links.get("student") else None)
    if not is_checkpoint:
        raise FewPromptError(f"{name!r} holds no model made by fewprompt train, export or distill.")
    try:
        config = migrated_config(config)
        return LocatedModel(folder, "fewprompt", TaskSpec.of_config(config), backbones=local_backbones(config))
    except (KeyError, AttributeError, TypeError) as error:
        raise FewPromptError(f"The checkpoint {name!r} is damaged: its {CONFIG} gives {error!r}.") from error

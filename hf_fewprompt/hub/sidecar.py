"""What an exported or distilled model records about its task, since it has no `FewPromptConfig`."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..data.label_set import LabelSet
from ..model.errors import FewPromptError
from ..model.labels import as_spelled
from ..model.problem import MULTI_LABEL, SINGLE_LABEL, Problem
from ..model.rows import roles_read
from ..model.safe_folder import SIDECAR

SIDECAR_VERSION = 3


@dataclass
class TaskDescription:
    kind: str  # "fewprompt", "student" or "onnx"
    labels: list[str]
    label_type: str
    label_map: dict[str, str]
    columns: dict[str, str]
    language: str
    max_length: int
    reads_aspects: bool
    image_settings: dict[str, Any] | None
    sentence_prefix: str | None = None  # `None` unless the model has a sentence reader.
    reads_pairs: bool = False
    is_multi_label: bool = False
    finds_aspects: bool = False
    marks_unlike_rows: bool = False
    catch_all: str | None = None
    has_seen_examples: bool = True
    windows: list[Any] | None = None  # The fields of `Windows`, in order.
    # The least confidence at which the "bag" and the "student" answer. Other rows go on to the teacher.
    links: dict[str, float] = field(default_factory=dict)
    format_version: int = SIDECAR_VERSION

    def save(self, folder: Path) -> None:
        (folder / SIDECAR).write_text(json.dumps(asdict(self), ensure_ascii=False, indent=2), encoding="utf-8")

    @classmethod
    def load(cls, file: Path) -> "TaskDescription":
        try:
            fields = json.loads(file.read_bytes())
            if (version := fields["format_version"]) <= SIDECAR_VERSION:
                return cls(**fields)
        except (ValueError, KeyError, TypeError) as error:
            raise FewPromptError(f"{file} is damaged: {error}") from error
        raise FewPromptError(f"{file} has format_version {version}, which is newer than this hf_fewprompt reads.")

    @property
    def roles(self) -> list[str]:
        """The columns that the model reads."""
        return roles_read(self.reads_aspects, self.reads_pairs, self.image_settings is not None)

    @property
    def problem(self) -> Problem:
        return MULTI_LABEL if self.is_multi_label else SINGLE_LABEL

    @property
    def label_set(self) -> LabelSet:
        labels = [as_spelled(label, self.label_type) for label in self.labels]
        return LabelSet(labels, self.label_map, self.is_multi_label)

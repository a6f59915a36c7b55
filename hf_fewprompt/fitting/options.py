"""The options of `fit`, which mirror those of `fewprompt train`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..model.errors import FewPromptError, require_choice
from ..model.presets import METHODS, PROMPT_LEARNING_RATE
from ..model.problem import MULTI_LABEL, PROBLEMS
from ..model.rows import ROLES
from ..model.template import Template

if TYPE_CHECKING:
    import torch

DEFAULT_TIME_BUDGET = 90.0


def is_none(name: object) -> bool:
    """Whether the user has turned a starter or a backbone off."""
    return isinstance(name, str) and name.casefold() == "none"


@dataclass
class FitOptions:
    """`None` leaves a choice to the method and the data. docs/reference.md explains each."""

    output_dir: str | Path | None = None
    labels: Sequence[Any] | Mapping[Any, str] | None = None
    multi_label: bool | None = None
    find_aspects: bool = False
    method: str = "auto"
    backbone: str | Path | None = None
    sentence_backbone: str | Path | None = None
    image_backbone: str | Path | None = None
    tuning: str | None = None
    template: str | None = None
    label_words: Mapping[Any, Any] | None = None
    start_from: str | Path | None = None
    language: str | None = None
    eval_file: Any = None
    unlabeled_file: Any = None
    label_map: Mapping[Any, str] | None = None
    class_prior: Mapping[Any, float] | None = None
    time_budget: float = DEFAULT_TIME_BUDGET
    cross_validate: int = 0
    epochs: float | None = None
    batch_size: int = 8
    learning_rate: float | None = None
    prompt_learning_rate: float = PROMPT_LEARNING_RATE
    dropout: float | None = None
    seed: int = 0
    device: str | None = None
    precision: str = "auto"
    text_column: str | Sequence[str] | None = None
    label_column: str | None = None
    aspect_column: str | None = None
    image_column: str | None = None
    pair_column: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    no_header: bool = False
    settings: dict[str, Any] = field(default_factory=dict)  # Any other `FewPromptConfig` field.

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "FitOptions":
        own = {option.name for option in fields(cls)}
        given = {name: value for name, value in keywords.items() if value is not None}
        others = {name: value for name, value in given.items() if name not in own}
        settings = {**given.pop("settings", {}), **others}
        if (problem := settings.pop("problem_type", None)) is not None:
            require_choice("problem_type", problem, PROBLEMS)
            given.setdefault("multi_label", problem == MULTI_LABEL.name)
        return cls(**{name: value for name, value in given.items() if name in own}, settings=settings)

    def __post_init__(self) -> None:
        require_choice("method", self.method, METHODS)
        if self.template is not None:
            Template.parse(self.template)
        for name in ("epochs", "time_budget", "learning_rate", "prompt_learning_rate"):
            if (value := getattr(self, name)) is not None and not 0 <= value < math.inf:
                raise FewPromptError(f"{name} must be 0 or more, not {value}.")
        if not 0 <= self.seed < 2**32:
            raise FewPromptError(f"seed must be from 0 to {2**32 - 1}, not {self.seed}.")
        if self.batch_size < 1:
            raise FewPromptError(f"batch_size must be 1 or more, not {self.batch_size}.")
        if self.cross_validate is True:
            self.cross_validate = 5
        if self.cross_validate and self.cross_validate < 2:
            raise FewPromptError(f"cross_validate is a number of folds, 2 or more, not {self.cross_validate}.")
        for name in ("label_words", "label_map", "class_prior"):
            if not isinstance(getattr(self, name), Mapping | None):
                raise FewPromptError(f'{name} must map each label to a value, as in {{"positive": ...}}.')
        if not all(isinstance(meaning, str) for meaning in (self.label_map or {}).values()):
            raise FewPromptError('label_map must give each label a name, as in {"0": "negative", "1": "positive"}.')

    @property
    def asks_for_descent(self) -> bool:
        """Whether the user chose something, other than its default, that only gradient steps would honour."""
        settings = (self.settings.get("rdrop_alpha"), self.settings.get("train_image_backbone"))
        changed = (self.tuning == "full", self.prompt_learning_rate != PROMPT_LEARNING_RATE)
        return any((self.learning_rate, self.template, self.dropout, *settings, *changed))

    @property
    def checkpoint(self) -> str | None:
        """The one that the user asked to start from."""
        return None if self.start_from is None or is_none(self.start_from) else str(self.start_from)

    @property
    def torch_device(self) -> "torch.device":
        from ..model.hardware import choose_device  # Late, so that a wrong option is refused at once.

        device = choose_device(self.device)
        if device.index:
            raise FewPromptError(
                f"Trainer uses the first visible GPU: choose it with CUDA_VISIBLE_DEVICES={device.index}."
            )
        return device

    @property
    def columns(self) -> dict[str, Any]:
        return {role: getattr(self, f"{role.removeprefix('text_')}_column") for role in ROLES}

"""The options of `fit`, which mirror those of `fewprompt train`."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from ..data.names import ROLES
from ..model.errors import FewPromptError, require_choice
from ..model.problem import MULTI_LABEL, PROBLEMS
from ..model.task_spec import PRECISIONS
from ..model.template import Template
from ..tasks.presets import METHODS, PROMPT_LEARNING_RATE

if TYPE_CHECKING:
    import torch
    from datasets import Dataset
    from pandas import DataFrame

Table: TypeAlias = "str | Path | Iterable[Mapping[str, object]] | DataFrame | Dataset"
Label = TypeVar("Label", bound=str | float)

DEFAULT_TIME_BUDGET = 90.0
# The fields of `FewPromptConfig` that are the user's to set. The first are measured, unless they are given.
MEASURED = ("novelty_threshold", "stop_scale", "stop_bias", "stop_margin", "photo_reach")
_OTHERS = """max_length max_text_length max_aspect_length keep_quotes effort sentence_pooling sentence_prefix lora_rank
lora_alpha rdrop_alpha prompt_hidden_size adaptive_layers adaptive_attention adaptive_output use_self_attention
use_biaffine attention_arrangement biaffine_relations biaffine_dropout image_bottleneck image_dropout image_probe
train_image_backbone mask_fusion best_mask finder_layers"""
SETTINGS = (*MEASURED, *_OTHERS.split())
_NUMBERS = dict.fromkeys(("epochs", "time_budget", "learning_rate", "prompt_learning_rate", "dropout"), Real)
_NUMBERS |= dict.fromkeys(("batch_size", "cross_validate", "seed"), Integral)
_DEVICE = re.compile(r"(auto|cpu|cuda|mps|xpu|hpu|npu|xla|mtia)(?::(\d+))?")


def is_none(name: object) -> bool:
    """Whether the user has turned a starter or a backbone off."""
    return isinstance(name, str) and name.casefold() == "none"


@dataclass
class FitOptions:
    """`None` leaves a choice to the method and the data. `fit` explains each."""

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
    eval_file: object = None
    unlabeled_file: object = None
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
    label_column: str | Sequence[str] | None = None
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
        for name in sorted(self.settings.keys() - {*SETTINGS}):
            alike = difflib.get_close_matches(name, [*SETTINGS, *vars(self)], 1)
            raise FewPromptError(f"Unknown settings: {name!r}." + "".join(f" Is it {own!r}?" for own in alike))
        require_choice("method", self.method, METHODS)
        require_choice("tuning", self.tuning, (None, "prompt", "lora", "full"))
        require_choice("precision", self.precision, PRECISIONS)
        if not (device := _DEVICE.fullmatch(str(self.device or "auto"))):
            raise FewPromptError(f"The device {self.device!r} cannot be used: name one such as 'cpu', 'cuda' or 'mps'.")
        if index := int(device[2] or 0):
            raise FewPromptError(f"Trainer uses the first visible GPU: choose it with CUDA_VISIBLE_DEVICES={index}.")
        if self.settings.get("mask_fusion") == "best" and "best_mask" not in self.settings and self.eval_file is None:
            raise FewPromptError("mask_fusion 'best' chooses the mask on validation rows; give --eval-file.")
        if self.template is not None:
            Template.parse(self.template)
        for name, kind in _NUMBERS.items():
            if not isinstance(value := getattr(self, name), kind | None):
                raise FewPromptError(f"{name} must be a {'whole ' * (kind is Integral)}number, not {value!r}.")
            if value is not None and not 0 <= float(value) < math.inf:
                raise FewPromptError(f"{name} must be 0 or more, not {value}.")
        if (self.dropout or 0) >= 1:
            raise FewPromptError(f"dropout must be at least 0 and under 1, not {self.dropout}.")
        if self.seed >= 2**32:
            raise FewPromptError(f"seed must be from 0 to {2**32 - 1}, not {self.seed}.")
        if self.batch_size < 1:
            raise FewPromptError(f"batch_size must be 1 or more, not {self.batch_size}.")
        if self.cross_validate is True:
            self.cross_validate = 5
        if self.cross_validate == 1:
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
        from ..model.checkpoints import choose_device  # Late, so that a wrong option is refused at once.

        return choose_device(self.device)

    @property
    def columns(self) -> dict[str, Any]:
        return {role: getattr(self, f"{role.removeprefix('text_')}_column") for role in ROLES}

"""Which starter suits a task, and how a checkpoint's labels carry over to a task's."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ..data.label_cells import label_key
from ..data.language import OTHER as MULTILINGUAL
from ..model.configuration_fewprompt import FewPromptConfig
from ..tasks.labels import sentiment_grades
from ..tasks.presets import phrases_for
from .locating import shipped_starters

# A grade that the checkpoint lacks is placed on its axis from negative to positive, in logits.
EXTREME_SLOPE = 0.5
EXTREME_THRESHOLD = 5.3
NEUTRAL_MARGIN = 1.0


class Transfer(NamedTuple):
    """A task's logits are `matrix @ logits + shift`, given the checkpoint's, for the labels that are `known`."""

    matrix: Tensor  # [labels, the checkpoint's labels]
    shift: Tensor
    known: Tensor


def same_backbone(first: str | Path, second: str | Path) -> bool:
    if Path(first).is_dir() or Path(second).is_dir():
        return Path(first).resolve() == Path(second).resolve()
    return str(first) == str(second) or str(first) == str(second).rpartition("/")[2]


def matching_starter(language: str, backbone: str | Path | None, is_sentiment: bool = True) -> str | None:
    """The language's own starter, or else a multilingual one, on the named backbone or the language's usual one.

    One for sentiment has labels, and a general one has none.
    """
    configs = {name: json.loads((folder / "config.json").read_bytes()) for name, folder in shipped_starters().items()}
    configs = {name: config for name, config in configs.items() if bool(config["id2label"]) == is_sentiment}
    for wanted, on in ((language, backbone), (MULTILINGUAL, backbone or phrases_for(language).backbone)):
        for name, config in configs.items():
            if config["language"] == wanted and (on is None or same_backbone(on, config["backbone"]["name"])):
                return name
    return None


def label_transfer(source: FewPromptConfig, labels: Sequence[str], label_map: Mapping[str, str]) -> Transfer:
    """Matches labels by meaning, and never by index."""
    *units, one = torch.eye(len(source.labels) + 1)  # The last place holds the shift.
    grades, known_grades = sentiment_grades(labels, label_map), sentiment_grades(source.labels, source.label_map)
    if grades and known_grades and {-1, 1} <= set(known_grades):
        by_grade = dict(zip(known_grades, units, strict=True))
        axis = by_grade[1] - by_grade[-1]
        by_grade.setdefault(0, by_grade[-1] + axis / 2 + NEUTRAL_MARGIN * one)
        for side in (-1, 1):
            by_grade.setdefault(2 * side, by_grade[side] + EXTREME_SLOPE * (side * axis - EXTREME_THRESHOLD * one))
        rows = torch.stack([by_grade[grade] for grade in grades])
    else:
        pairs = list(zip(source.labels, units, strict=True))
        by_name = {label_key(source.label_map.get(name, name)): unit for name, unit in pairs}
        by_either = {**by_name, **{label_key(name): unit for name, unit in pairs}}
        found = ((by_name, label_map[name]) if name in label_map else (by_either, name) for name in labels)
        rows = torch.stack([table.get(label_key(name), 0 * one) for table, name in found])
    return Transfer(rows[:, :-1], rows[:, -1], rows.any(1))

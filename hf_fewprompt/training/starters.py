"""Starting from a checkpoint: a shipped starter, or one of the user's."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..data.examples import label_key
from ..hub.locating import shipped_starters
from ..model.labels import sentiment_grades

# A grade that the source lacks is placed on its axis from negative to positive, in logits.
EXTREME_SLOPE = 0.5
EXTREME_THRESHOLD = 5.3
NEUTRAL_MARGIN = 1.0


def same_backbone(first: str | Path, second: str | Path) -> bool:
    if Path(first).is_dir() or Path(second).is_dir():
        return Path(first).resolve() == Path(second).resolve()
    return str(first) == str(second) or str(first) == str(second).rpartition("/")[2]


def matching_starter(language: str, backbone: str | Path | None) -> str | None:
    for name, folder in shipped_starters().items():
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        if config["language"] == language and (backbone is None or same_backbone(backbone, config["backbone"]["name"])):
            return name
    return None


def carried_label_vectors(source: Any, config: Any) -> dict[int, Tensor]:
    """By label id in `config`: the vector that `source` has for that meaning, with its bias as the last entry."""
    verbalizer, known = source.prompt.verbalizer, source.config
    rows = torch.cat([verbalizer.weight, verbalizer.bias[:, None]], 1).detach()
    grades, known_grades = (sentiment_grades(task.labels, task.label_map) for task in (config, known))
    if grades and known_grades and {-1, 1} <= set(known_grades):
        by_grade = dict(zip(known_grades, rows, strict=True))
        bias = torch.zeros_like(rows[0])
        bias[-1] = 1
        axis = by_grade[1] - by_grade[-1]
        by_grade.setdefault(0, by_grade[-1] + axis / 2 + NEUTRAL_MARGIN * bias)
        for side in (-1, 1):
            by_grade.setdefault(2 * side, by_grade[side] + EXTREME_SLOPE * (side * axis - EXTREME_THRESHOLD * bias))
        return {index: by_grade[grade] for index, grade in enumerate(grades)}
    by_name = {label_key(known.label_map.get(name, name)): row for name, row in zip(known.labels, rows, strict=True)}
    by_spelling = {label_key(name): row for name, row in zip(known.labels, rows, strict=True)}
    found = {
        index: by_name.get(label_key(config.label_map[name]))
        if name in config.label_map
        else by_spelling.get(label_key(name), by_name.get(label_key(name)))
        for index, name in enumerate(config.labels)
    }
    return {index: row for index, row in found.items() if row is not None}


@torch.no_grad()
def carry_over(source: Any, model: Any) -> bool:
    """Copies the prompt modules that fit, and label vectors by meaning. Returns whether every label got one."""
    config, same_labels = model.config, source.config.labels == model.config.labels
    for slot in ("soft", "adaptive", "image"):
        old, new = getattr(source.prompt, slot), getattr(model.prompt, slot)
        if old is None or new is None or (slot == "image" and source.config.image_backbone != config.image_backbone):
            continue
        state = old.state_dict()
        if slot == "image" and not same_labels:
            state["probe"] = new.probe
        shapes = [{name: tensor.shape for name, tensor in part.items()} for part in (state, new.state_dict())]
        if shapes[0] == shapes[1]:
            new.load_state_dict(state)
    vectors = carried_label_vectors(source, config)
    verbalizer = model.prompt.verbalizer
    rows = torch.cat([verbalizer.weight, verbalizer.bias[:, None]], 1)
    for index, vector in vectors.items():
        rows[index] = vector
    verbalizer.assign(rows[:, :-1], rows[:, -1])
    return len(vectors) == config.num_labels

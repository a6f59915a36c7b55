"""Few-shot trials on frozen features, which each task's encoders read once. They use dev rows, and never test rows."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor
from torch.nn import functional

from hf_fewprompt.estimators.linear import Linear
from hf_fewprompt.fitting.background import background_rows
from hf_fewprompt.fitting.building import build
from hf_fewprompt.fitting.heads import Features
from hf_fewprompt.fitting.heads.features import NO_ROWS
from hf_fewprompt.fitting.options import FitOptions
from hf_fewprompt.fitting.reading import label_texts, read_views
from hf_fewprompt.fitting.recipe import Schedule, resolve_recipe
from hf_fewprompt.fitting.task import read_task
from hf_fewprompt.fitting.tuning import tune_and_read
from hf_fewprompt.training.photos import encode_photos

from .data import Rows, read_rows

ROWS, PHOTOS = 300, 150
SAMPLES = {"clinc150": 1, "tnews": 1, "banking77": 2}
WITH_UNLABELED = ("banking77", "snips", "trec", "ag_news", "emotion_ekman", "subj", "sst5", "twitter17")
Frozen = dict[str, Any]


@dataclass(frozen=True)
class Trial:
    features: dict[str, Features]
    targets: Tensor
    dev: dict[str, Tensor]
    truth: Tensor
    negations: dict[str, Tensor]  # Each label's name after "not".


def _texts(rows: Rows) -> Dataset:
    return Dataset.from_list([{role: row.get(role) or "" for role in ("text", "aspect", "text_pair")} for row in rows])


def read_frozen(folder: Path) -> Frozen:
    """A task's rows, each reader's features of them, and the label vectors that `fit` starts from."""

    rows = {file.stem: read_rows(file) for file in sorted(folder.glob("train_?.jsonl"))[: SAMPLES.get(folder.name, 3)]}
    for split in ("dev", "unlabeled") if folder.name in WITH_UNLABELED else ("dev",):
        found = read_rows(folder / f"{split}.jsonl")
        rows[split] = random.Random(0).sample(found, min(len(found), PHOTOS if "image" in found[0] else ROWS))
    task = read_task(rows["train_0"], FitOptions())
    recipe = replace(resolve_recipe(task, FitOptions()), prompt=Schedule(0, 0), sentence=Schedule(0, 0))
    start = build(task, recipe)
    texts = {split: _texts(found) for split, found in rows.items()}
    texts.update(names=label_texts(model := start.model), background=background_rows(task.language))
    texts["negations"] = _texts([{"text": f"not {name}"} for name in texts["names"]["text"]])
    features = {
        split: {n: read_views(model, found, "auto", n) for n in model.encoders} for split, found in texts.items()
    }
    for split in rows if "photo" in model.readers else ():
        photos = encode_photos(model, [row["image"] for row in rows[split]])[0]
        features[split]["photo"] = functional.normalize(photos)[:, None]
    vectors = {
        name: (found.start.weight, found.start.bias) for name, found in tune_and_read(start, task, recipe).items()
    }
    return {
        "labels": model.config.labels,
        "rows": rows,
        "features": features,
        "start": vectors,
        "carried": start.carried,
    }


def frozen(data: Path, cache: Path, name: str) -> Frozen:
    if not (file := cache / f"{name}.pt").exists():
        cache.mkdir(parents=True, exist_ok=True)
        torch.save(read_frozen(data / name), file)
    return torch.load(file)


def _targets(task: Frozen, split: str) -> Tensor:
    labels = [row["label"] for row in task["rows"][split]]
    if isinstance(labels[0], list):
        return torch.tensor([[float(name in own) for name in task["labels"]] for own in labels])
    return torch.tensor([task["labels"].index(label) for label in labels])


def samples(task: Frozen, unlabeled: bool = False) -> Iterator[Trial]:
    parts = ("names", "background", *["unlabeled"] * unlabeled)
    for split in (name for name in task["rows"] if name.startswith("train")):
        targets = _targets(task, split)
        features = {
            name: Features(
                found,
                Linear(*task["start"][name]),
                is_carried=name in task["carried"],
                embeds_text=name == "sentence",
                reads_photos=name == "photo",
                **{part: task["features"].get(part, {}).get(name, NO_ROWS) for part in parts},
            )
            for name, found in task["features"][split].items()
        }
        yield Trial(
            features, targets, task["features"]["dev"], _targets(task, "dev"), task["features"].get("negations", {})
        )


def changed(trial: Trial, **changes: Callable[[Features], object]) -> Trial:
    """With new values for some fields of each reader's features."""
    features = {
        name: replace(reader, **{field: change(reader) for field, change in changes.items()})
        for name, reader in trial.features.items()
    }
    return replace(trial, features=features)


def keeping(trial: Trial, count: Callable[[int], int]) -> Trial:
    """With only the first `count(label)` examples of each label."""
    labels = trial.targets.tolist() if trial.targets.ndim == 1 else [0] * len(trial.targets)
    is_kept = torch.tensor([labels[:row].count(label) < count(label) for row, label in enumerate(labels)])
    return replace(changed(trial, examples=lambda reader: reader.examples[is_kept]), targets=trial.targets[is_kept])


def relabelled(trial: Trial, new: Tensor) -> Trial:
    return replace(trial, targets=new[trial.targets], truth=new[trial.truth])

"""Few-shot trials on frozen features, which each task's encoders read once. They use dev rows, and never test rows."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor
from torch.nn import functional

from hf_fewprompt.estimators.linear import Linear
from hf_fewprompt.fitting.background import background_rows, negation_among
from hf_fewprompt.fitting.building import build
from hf_fewprompt.fitting.heads import Features
from hf_fewprompt.fitting.heads.features import NO_ROWS
from hf_fewprompt.fitting.options import FitOptions
from hf_fewprompt.fitting.reading import label_texts, label_vectors_of, read_views
from hf_fewprompt.fitting.recipe import resolve_recipe
from hf_fewprompt.fitting.task import read_task
from hf_fewprompt.training.photos import encode_photos

from .data import SENTIMENT, Rows, read_rows
from .general import rows_of

ROWS, PHOTOS = 300, 150
SAMPLES = {"clinc150": 1, "tnews": 1, "banking77": 2, "reuters": 1, "empathetic_dialogues": 1}
WITH_UNLABELED = ("banking77", "snips", "trec", "ag_news", "emotion_ekman", "subj", "sst5", "twitter17")
Frozen = dict[str, Any]


@dataclass(frozen=True)
class Trial:
    features: dict[str, Features]
    targets: Tensor
    dev: dict[str, Tensor]
    truth: Tensor
    negations: dict[str, Tensor]  # Each label's name after "not".


def as_texts(rows: Rows) -> Dataset:
    return Dataset.from_list([{role: row.get(role) or "" for role in ("text", "aspect", "text_pair")} for row in rows])


def task_rows(data: Path, name: str, dev_rows: int = ROWS) -> dict[str, Rows]:
    """A task's samples, and a part of its dev rows. With the usual number of those, it has unlabelled rows too."""
    if (folder := data / name).is_dir():
        files = sorted(folder.glob("train_?.jsonl"))[: SAMPLES.get(name, 3)]
        rows, dev = {file.stem: read_rows(file) for file in files}, read_rows(folder / "dev.jsonl")
    else:
        drawn = [rows_of(data, name, sample, "dev") for sample in range(SAMPLES.get(name, 2))]
        rows = {f"train_{sample}": examples for sample, (examples, _) in enumerate(drawn)}
        dev = [row for row in drawn[0][1] if row not in drawn[-1][0]]
    rows["dev"] = random.Random(0).sample(dev, min(len(dev), PHOTOS if "image" in dev[0] else dev_rows))
    if name in WITH_UNLABELED and dev_rows == ROWS:
        rows["unlabeled"] = random.Random(0).sample(read_rows(folder / "unlabeled.jsonl"), ROWS)
    return rows


def read_frozen(rows: dict[str, Rows], readers: Sequence[str] = (), **given: Any) -> Frozen:
    """The `readers`' features of a task's rows, or else all readers', and the label vectors that `fit` starts from."""
    task = read_task(rows["train_0"], options := FitOptions(**given))
    start = build(task, resolve_recipe(task, options))
    texts = {split: as_texts(found) for split, found in rows.items()}
    texts.update(names=label_texts(model := start.model), background=background_rows(task.language))
    texts["negations"] = as_texts([{"text": f"not {name}"} for name in texts["names"]["text"]])
    features = {
        split: {n: read_views(model, found, "auto", n) for n in readers or model.encoders}
        for split, found in texts.items()
    }
    for split in rows if "photo" in model.readers else ():
        photos = encode_photos(model, [row["image"] for row in rows[split]])[0]
        features[split]["photo"] = functional.normalize(photos)[:, None]
    vectors = {
        n: label_vectors_of(model, n) * (start.calibration.scale if n in start.carried else 1) for n in model.readers
    }
    return {
        "labels": model.config.labels,
        "rows": rows,
        "features": features,
        "start": {name: (found.weight, found.bias) for name, found in vectors.items()},
        "carried": start.carried,
        "negation": negation_among(task),
    }


def cached(file: Path, compute: Callable[[], Any]) -> Any:
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.save(compute(), file)
    return torch.load(file, weights_only=False)


def frozen(data: Path, cache: Path, name: str) -> Frozen:
    """Only sentiment has a starter here, as in every language but English."""
    options = {} if name in (*SENTIMENT, "xlmt_spanish") else {"start_from": "none"}
    return cached(cache / f"{name}.pt", lambda: read_frozen(task_rows(data, name), **options))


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
                negation=task.get("negation"),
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

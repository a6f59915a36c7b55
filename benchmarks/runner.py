"""Runs systems on few-shot samples, and keeps each result as it ends."""

import json
import multiprocessing
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.metrics import accuracy_score, f1_score

from hf_fewprompt import __version__
from hf_fewprompt.evaluation.metrics import calibration_error, multi_label_scores

from .data import OUT_OF_SCOPE, Rows, few_shot
from .measuring import peak_memory_gb

RESULTS = Path(__file__).parent / "results" / "runs.jsonl"
KEY = ("system", "backbone", "task", "sample", "split")


@dataclass(frozen=True)
class Answers:
    labels: Sequence[str]
    probabilities: np.ndarray
    is_flagged: np.ndarray | None = None  # As out of scope.


Predictor = Callable[[Rows], Answers | dict[str, float]]  # Or the scores themselves, where a row has no one label.


@dataclass(frozen=True)
class System:
    """`train(rows, seed=..., **options)` returns a predictor. `load` gives the training, test and unlabelled rows."""

    name: str
    train: Callable[..., Predictor]
    options: dict[str, Any] = field(default_factory=dict)
    load: Callable[..., tuple[Rows, Rows, Rows]] = few_shot
    uses_unlabeled: bool = False


@dataclass(frozen=True)
class Run:
    system: System
    backbone: str
    task: str
    sample: int
    split: str

    @property
    def key(self) -> tuple[str, str, str, int, str]:
        return self.system.name, Path(self.backbone).name, self.task, self.sample, self.split


def scores(answers: Answers | dict[str, float], test: Rows) -> dict[str, float]:
    if isinstance(answers, dict):
        return {name: round(value, 4) for name, value in answers.items()}
    is_stray, flags = np.array([row["label"] == OUT_OF_SCOPE for row in test]), {}
    if answers.is_flagged is not None:
        shares = {"marked": answers.is_flagged[~is_stray], "caught": answers.is_flagged[is_stray]}
        flags = {name: float(rows.mean()) for name, rows in shares.items() if len(rows)}
    if isinstance(test[0]["label"], list):
        truth = np.array([[label in row["label"] for label in answers.labels] for row in test])
        return scores(multi_label_scores(answers.probabilities > 0.5, truth) | flags, test)
    truth = np.array([list(answers.labels).index(row["label"]) for row in test if row["label"] != OUT_OF_SCOPE])
    predicted, confidence = answers.probabilities[~is_stray].argmax(1), answers.probabilities[~is_stray].max(1)
    found = {
        "accuracy": accuracy_score(truth, predicted),
        "macro_f1": f1_score(truth, predicted, average="macro"),
        "weighted_f1": f1_score(truth, predicted, average="weighted"),
        "calibration_error": calibration_error(confidence, predicted == truth),
        **flags,
    }
    return {name: round(float(value), 4) for name, value in found.items()}


def measure(data: Path, run: Run, timed: bool) -> dict[str, Any]:
    rows, test, unlabeled = run.system.load(data, run.task, run.sample, run.split)
    options = {**run.system.options, **({"unlabeled_file": unlabeled} if run.system.uses_unlabeled else {})}
    started = time.perf_counter()
    predict = run.system.train(rows, backbone=run.backbone, seed=run.sample, **options)
    cost = {"train_seconds": round(time.perf_counter() - started, 1), "train_peak_gb": peak_memory_gb()}
    device = "cuda" if torch.cuda.is_available() else "cpu"
    record = {**dict(zip(KEY, run.key, strict=True)), "device": device, "version": __version__}
    return {**record, **scores(predict(test), test), **(cost if timed else {})}


def saved_results(path: Path) -> dict[tuple[Any, ...], dict[str, Any]]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {tuple(row[name] for name in KEY): row for row in map(json.loads, lines)}


def complete(runs: Sequence[Run], data: Path, path: Path, jobs: int = 1, timed: bool = True) -> None:
    """Runs whatever has no saved result, first samples first, so that a part is already a table."""
    waiting = sorted({run.key: run for run in runs}.values(), key=lambda run: run.sample)
    path.parent.mkdir(parents=True, exist_ok=True)
    # A process of its own gives each run its own peak memory; a GPU's workers are kept, since they start slowly.
    with multiprocessing.get_context("fork").Pool(jobs, maxtasksperchild=1 if jobs == 1 else None) as workers:
        for result in filter(None, workers.imap_unordered(partial(_measure_if_new, data, path, timed), waiting)):
            print(result, file=sys.stderr, flush=True)


def _measure_if_new(data: Path, path: Path, timed: bool, run: Run) -> dict[str, Any] | None:
    if run.key in saved_results(path):
        return None
    result = measure(data, run, timed)
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(result, ensure_ascii=False) + "\n")
    return result

"""Runs one system on one few-shot sample, and keeps each result as it ends."""

import json
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from datasets import Dataset
from sklearn.metrics import accuracy_score, f1_score

RESULTS = Path(__file__).parent / "results" / "runs.jsonl"


@dataclass(frozen=True)
class Run:
    """`train(rows, seed=..., **options)` returns a function from rows to labels."""

    system: str
    task: str
    sample: int
    train: Callable[..., Any]
    options: dict[str, Any] = field(default_factory=dict)
    train_file: str = "train_{sample}.jsonl"


def read_rows(path: Path) -> Dataset:
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]
    for row in rows:
        if "image" in row:
            row["image"] = str(path.parent / row["image"])
    return Dataset.from_list(rows)


def peak_memory_gb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9, 2)


def measure(run: Run, data: Path, split: str) -> dict[str, Any]:
    rows = read_rows(data / run.task / run.train_file.format(sample=run.sample))
    test = read_rows(data / run.task / f"{split}.jsonl")
    started = time.perf_counter()
    predict = run.train(rows, seed=run.sample, **run.options)
    seconds, memory = time.perf_counter() - started, peak_memory_gb()
    answers, truth = predict(test), list(test["label"])
    labels = answers["labels"] if isinstance(answers, dict) else answers
    return {
        "accuracy": round(accuracy_score(truth, labels), 4),
        "macro_f1": round(f1_score(truth, labels, average="macro"), 4),
        "weighted_f1": round(f1_score(truth, labels, average="weighted"), 4),
        **(answers["extra"] if isinstance(answers, dict) else {}),
        "train_seconds": round(seconds, 1),
        "train_peak_gb": memory,
    }


def saved_results(path: Path = RESULTS) -> dict[tuple[str, str, int, str], dict[str, Any]]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {(row["system"], row["task"], row["sample"], row["split"]): row for row in map(json.loads, lines)}


def complete(runs: list[Run], data: Path, split: str, path: Path = RESULTS) -> None:
    """Runs whatever has no saved result, first samples first, so that a part is already a table."""
    context = multiprocessing.get_context("fork")
    for run in sorted(runs, key=lambda run: run.sample):
        if (run.system, run.task, run.sample, split) in saved_results(path):
            continue
        # A process of its own gives each run its own peak memory.
        with ProcessPoolExecutor(1, mp_context=context) as process:
            figures = process.submit(measure, run, data, split).result()
        row = {"system": run.system, "task": run.task, "sample": run.sample, "split": split, **figures}
        with path.open("a", encoding="utf-8") as file:
            print(json.dumps(row, ensure_ascii=False), file=file)
        print(row, file=sys.stderr, flush=True)

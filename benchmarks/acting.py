"""Measures what makes answers fit to act on: marking rows unlike the examples, promised accuracy, and intervals."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset

from hf_fewprompt import FewPromptModel
from hf_fewprompt.estimators.intervals import wilson_interval
from hf_fewprompt.estimators.selective import widest_threshold
from hf_fewprompt.fitting.novelty import summaries_of

from .cache import cached, identity
from .data import Rows, Splits, few_shot, read_rows
from .intervals import judged
from .runner import Predictor
from .systems import fitted, probabilities_of

DRAWS = 500
CHECKED_ROWS = 200
OUT_OF_SCOPE = "oos"


def with_out_of_scope(data: Path, task: str, sample: int, split: str) -> Splits:
    """The test rows, and those that belong to no label if the task has any."""
    train, test, unlabeled = few_shot(data, task, sample, split)
    strays = read_rows(file) if (file := data / task / f"oos_{split}.jsonl").exists() else []
    return train, test + [{**row, "label": OUT_OF_SCOPE} for row in strays], unlabeled


def _is_marked(model: FewPromptModel, rows: Rows) -> np.ndarray:
    """As `predict` marks rows that fit in one window, with only the reader that this needs."""
    texts = Dataset.from_list([{"text": row["text"], "aspect": row.get("aspect", "")} for row in rows])
    ids = model.processor.tokenize(list(texts["text"]), list(texts["aspect"]))
    summaries = cached(("summaries", identity(model, "sentence", texts)), lambda: summaries_of(model, ids, "auto"))
    with torch.no_grad():
        return (model.novelty(summaries.to(model.device))[:, 0] > model.config.novelty_threshold).cpu().numpy()


def marking(rows: Rows, **options: Any) -> Predictor:
    model = fitted(rows, image_column="none", **options)

    def measure(test: Rows) -> dict[str, float]:
        is_marked, is_stray = _is_marked(model, test), np.array([row["label"] == OUT_OF_SCOPE for row in test])
        caught = {"caught": float(is_marked[is_stray].mean())} if is_stray.any() else {}
        return {"marked": float(is_marked[~is_stray].mean()), **caught}

    return measure


def checking(rows: Rows, **options: Any) -> Predictor:
    """Draws rows to check from the test rows, many times. The promise is judged on all the test rows."""
    model = fitted(rows, **options)

    def measure(test: Rows) -> dict[str, float]:
        chances, truth = (
            probabilities_of(model, test),
            np.array([model.config.labels.index(row["label"]) for row in test]),
        )
        confidence, is_right = chances.max(1) * ~_is_marked(model, test), chances.argmax(1) == truth
        has_label, generator, draws = np.eye(chances.shape[1])[truth], np.random.default_rng(0), []
        for _ in range(DRAWS):
            checked, found = generator.choice(len(test), CHECKED_ROWS, replace=False), {}
            for percent in (80, 90, 95):
                threshold = widest_threshold(confidence[checked], is_right[checked], percent / 100)
                accepted = confidence >= (threshold or np.inf)
                found[f"accepted_{percent}"] = accepted.mean()
                found[f"held_{percent}"] = threshold is None or is_right[accepted].mean() >= percent / 100
            intervals = judged([(chances.astype(float), has_label, checked)])
            # The checked rows alone, with the same credit for being a part of a finite file.
            worth = 1 / (1 - CHECKED_ROWS / len(test))
            alone = np.diff([wilson_interval(worth * n, worth * CHECKED_ROWS) for n in has_label[checked].sum(0)])
            draws.append(
                {**found, "covered": intervals["covered"], "width": intervals["width"], "width_alone": alone.mean()}
            )
        return {name: float(np.mean([draw[name] for draw in draws])) for name in draws[0]}

    return measure

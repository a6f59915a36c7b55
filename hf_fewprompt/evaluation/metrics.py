"""Accuracy, macro-F1 and weighted F1 as an `evaluate` metric that needs no network."""

from collections.abc import Iterable
from typing import Any

import datasets
import evaluate
import numpy as np
from sklearn.metrics import accuracy_score, f1_score

CALIBRATION_BINS = 10


class ClassificationScores(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description="Accuracy, macro-F1 and weighted F1, each from 0 to 1.",
            citation="",
            features=datasets.Features({"predictions": datasets.Value("int64"), "references": datasets.Value("int64")}),
        )

    def _compute(self, *, predictions: object = None, references: object = None, **unused: object) -> dict[str, float]:
        return {
            "accuracy": float(accuracy_score(references, predictions)),
            "macro_f1": float(f1_score(references, predictions, average="macro")),
            "weighted_f1": float(f1_score(references, predictions, average="weighted")),
        }


def classification_scores(predictions: np.ndarray, references: np.ndarray) -> dict[str, float]:
    """Of label ids, or of `[rows, labels]` that are true where a row has a label."""
    if np.ndim(references) == 2:
        return multi_label_scores(predictions, references)
    return ClassificationScores(keep_in_memory=True).compute(predictions=predictions, references=references)


def multi_label_scores(predicted: np.ndarray, references: np.ndarray) -> dict[str, float]:
    """Accuracy is the share of rows whose whole set of labels is right. A label that never comes up is left out."""
    seen = np.flatnonzero((predicted | references).any(0))
    f1 = {
        f"{average}_f1": float(f1_score(references, predicted, labels=seen, average=average, zero_division=0))
        if len(seen)
        else 1.0
        for average in ("micro", "macro", "weighted")
    }
    return {"accuracy": float(accuracy_score(references, predicted)), **f1}


def aspect_scores(predicted: Iterable[tuple[str, str, Any]], true: Iterable[tuple[str, str, Any]]) -> dict[str, float]:
    """F1 of the exact terms, and of the terms with their labels, from (text, term, label). Letter case is ignored."""
    found, wanted = ({(text, term.casefold(), label) for text, term, label in rows} for rows in (predicted, true))

    def f1(width: int) -> float:
        first, second = ({entry[:width] for entry in entries} for entries in (found, wanted))
        return 2 * len(first & second) / max(1, len(first) + len(second))

    return {"term_f1": f1(2), "pair_f1": f1(3)}


def compute_metrics(evaluation: Any) -> dict[str, float]:
    """For a Trainer's `compute_metrics`."""
    if evaluation.label_ids.ndim == 2:
        return multi_label_scores(evaluation.predictions > 0, evaluation.label_ids > 0.5)
    return classification_scores(evaluation.predictions.argmax(-1), evaluation.label_ids)


def reliability(confidence: np.ndarray, is_right: np.ndarray) -> list[tuple[float, float, int]]:
    """Mean confidence, accuracy and count for each occupied band of confidence."""
    bands = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    members = (bands == band for band in np.unique(bands))
    return [(float(confidence[rows].mean()), float(is_right[rows].mean()), int(rows.sum())) for rows in members]


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """Expected calibration error: the mean gap between confidence and accuracy."""
    bands = reliability(confidence, is_right)
    return sum(abs(mean - accuracy) * rows for mean, accuracy, rows in bands) / len(is_right)

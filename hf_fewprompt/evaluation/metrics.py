"""Accuracy, macro-F1 and weighted F1 as an `evaluate` metric that needs no network."""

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

    def _compute(self, predictions: Any = None, references: Any = None, **unused: Any) -> dict[str, float]:
        return {
            "accuracy": float(accuracy_score(references, predictions)),
            "macro_f1": float(f1_score(references, predictions, average="macro")),
            "weighted_f1": float(f1_score(references, predictions, average="weighted")),
        }


def classification_scores(predictions: Any, references: Any) -> dict[str, float]:
    return ClassificationScores(keep_in_memory=True).compute(predictions=predictions, references=references)


def compute_metrics(evaluation: Any) -> dict[str, float]:
    """For a Trainer's `compute_metrics`."""
    return classification_scores(evaluation.predictions.argmax(-1), evaluation.label_ids)


def reliability(probabilities: np.ndarray, references: np.ndarray) -> list[tuple[float, float, int]]:
    """Mean confidence, accuracy and row count for each occupied band of confidence."""
    confidence, correct = probabilities.max(-1), probabilities.argmax(-1) == references
    bands = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    members = (bands == band for band in np.unique(bands))
    return [(float(confidence[rows].mean()), float(correct[rows].mean()), int(rows.sum())) for rows in members]


def calibration_error(probabilities: np.ndarray, references: np.ndarray) -> float:
    """Expected calibration error: the mean gap between confidence and accuracy."""
    gaps = (abs(confidence - accuracy) * rows for confidence, accuracy, rows in reliability(probabilities, references))
    return sum(gaps) / len(references)

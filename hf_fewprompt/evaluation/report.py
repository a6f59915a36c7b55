"""How good a model is on labelled rows: scores with intervals, a table by class, and its worst mistakes."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix

from ..model.problem import SINGLE_LABEL
from .metrics import calibration_error, classification_scores

Z_95 = 1.96
RESAMPLES = 1000
SHOWN_CHARACTERS = 70


def wilson_interval(successes: int, trials: int) -> list[float]:
    """A 95% interval for a share, which stays honest for few rows and for none wrong."""
    if not trials:
        return [0.0, 1.0]
    centre = (successes + Z_95**2 / 2) / (trials + Z_95**2)
    reach = Z_95 * math.sqrt(successes * (trials - successes) / trials + Z_95**2 / 4) / (trials + Z_95**2)
    return [max(0.0, centre - reach), min(1.0, centre + reach)]


def _f1_by_class(confusion: np.ndarray) -> np.ndarray:
    return 2 * np.diag(confusion) / np.maximum(confusion.sum(0) + confusion.sum(1), 1e-9)


@dataclass
class Report:
    labels: Sequence[str]
    probabilities: np.ndarray  # [rows, labels]
    references: np.ndarray  # [rows] label ids
    texts: Sequence[str]
    row_numbers: Sequence[int]
    grades: Sequence[float] | None = None  # Each label's place on its scale, if the labels are ordered.

    @cached_property
    def confusion(self) -> np.ndarray:
        """Rows are true labels, and columns predicted ones."""
        return confusion_matrix(
            self.references, SINGLE_LABEL.decide(self.probabilities), labels=range(len(self.labels))
        )

    @cached_property
    def scores(self) -> dict[str, Any]:
        predicted = SINGLE_LABEL.decide(self.probabilities)
        scores = classification_scores(predicted, self.references)
        scores["calibration_error"] = calibration_error(self.probabilities, self.references)
        if self.grades is not None:
            grades = np.array(self.grades)
            scores["mean_grade_error"] = float(abs(grades[predicted] - grades[self.references]).mean())
        return scores

    def macro_f1_interval(self) -> list[float]:
        """A Bayesian bootstrap. Two imagined mistakes keep a small flawless sample from claiming certainty."""
        seen = np.flatnonzero(self.confusion.sum(0) + self.confusion.sum(1))
        counts = self.confusion[np.ix_(seen, seen)].astype(float)
        generator, estimates = np.random.default_rng(0), []
        for _ in range(RESAMPLES if len(seen) < 100 else RESAMPLES // 10):
            drawn = generator.gamma(counts + 2 / counts.size)
            estimates.append(_f1_by_class(drawn).mean())
        low, high = np.percentile(estimates, [2.5, 97.5]).tolist()
        return [min(low, self.scores["macro_f1"]), max(high, self.scores["macro_f1"])]

    def mistakes(self, count: int, min_confidence: float = 0.0) -> list[dict[str, Any]]:
        """The wrong answers that the model was surest of. Some will be wrong labels."""
        predicted, confidence = SINGLE_LABEL.decide(self.probabilities), self.probabilities.max(-1)
        wrong = np.flatnonzero((predicted != self.references) & (confidence >= min_confidence))
        return [
            {
                "row": int(self.row_numbers[row]),
                "text": self.texts[row],
                "label": self.labels[self.references[row]],
                "prediction": self.labels[predicted[row]],
                "confidence": float(confidence[row]),
            }
            for row in wrong[np.argsort(-confidence[wrong], kind="stable")][:count]
        ]

    def to_dict(self, mistakes: int = 5) -> dict[str, Any]:
        right, truly, said = np.diag(self.confusion), self.confusion.sum(1), self.confusion.sum(0)
        f1 = _f1_by_class(self.confusion)
        classes = {
            label: {
                "rows": int(truly[index]),
                "precision": float(right[index] / max(said[index], 1)),
                "precision_interval": wilson_interval(int(right[index]), int(said[index])),
                "recall": float(right[index] / max(truly[index], 1)),
                "recall_interval": wilson_interval(int(right[index]), int(truly[index])),
                "f1": float(f1[index]),
            }
            for index, label in enumerate(self.labels)
        }
        return {
            **self.scores,
            "rows": len(self.references),
            "accuracy_interval": wilson_interval(int(right.sum()), len(self.references)),
            "macro_f1_interval": self.macro_f1_interval(),
            "classes": classes,
            "confusion": self.confusion.tolist(),
            "mistakes": self.mistakes(mistakes),
        }

    def to_text(
        self, mistakes: int = 5, mistakes_title: str = "Most confident mistakes", min_confidence: float = 0.0
    ) -> str:
        report = self.to_dict()

        def ranged(scores: dict[str, Any], name: str) -> str:
            low, high = scores[f"{name}_interval"]
            return f"{scores[name]:.1%} ({low:.0%} to {high:.0%})"

        overall = [
            ["Rows", str(report["rows"])],
            ["Accuracy", ranged(report, "accuracy")],
            ["Macro-F1", ranged(report, "macro_f1")],
            ["Weighted F1", f"{report['weighted_f1']:.1%}"],
            ["Calibration error", f"{report['calibration_error']:.1%}"],
        ]
        if "mean_grade_error" in report:
            overall.append(["Mean error in grades", f"{report['mean_grade_error']:.2f}"])
        by_class = [
            [label, str(scores["rows"]), ranged(scores, "precision"), ranged(scores, "recall"), f"{scores['f1']:.1%}"]
            for label, scores in report["classes"].items()
        ]
        parts = [
            aligned(overall),
            aligned([["Label", "Rows", "Precision", "Recall", "F1"], *by_class]) + "\nRanges are 95% intervals.",
        ]
        if worst := self.mistakes(mistakes, min_confidence):
            rows = [[str(m["row"]), m["label"], m["prediction"], f"{m['confidence']:.0%}", m["text"]] for m in worst]
            parts.append(f"{mistakes_title}:\n" + aligned([["Row", "Label", "Predicted", "Confidence", "Text"], *rows]))
        return "\n\n".join(parts)


def printable(text: str, limit: int = SHOWN_CHARACTERS) -> str:
    """One short line, without the control characters that a terminal would obey."""
    line = " ".join("".join(character if character.isprintable() else " " for character in text).split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def aligned(rows: list[list[str]], limit: int = SHOWN_CHARACTERS) -> str:
    def width(cell: str) -> int:
        return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in cell)

    rows = [[printable(cell, limit) for cell in row] for row in rows]
    widths = [max(map(width, cells)) for cells in zip(*rows, strict=True)]
    padded = ([cell + " " * (room - width(cell)) for cell, room in zip(row, widths, strict=True)] for row in rows)
    return "\n".join("  ".join(row).rstrip() for row in padded)

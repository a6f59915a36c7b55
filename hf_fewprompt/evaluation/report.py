"""How good a model is on labelled rows: scores with intervals, a table by class, and its worst mistakes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from sklearn.metrics import confusion_matrix

from ..estimators.intervals import wilson_interval
from ..model.problem import SINGLE_LABEL, Problem
from .metrics import calibration_error, classification_scores
from .text import aligned, as_cell

ACCEPTED_SHARES = (0.25, 0.5, 0.75, 0.9, 1.0)
RESAMPLES = 1000
TITLES = {
    "term_f1": "Aspects found, F1",
    "pair_f1": "Found and rightly labelled, F1",
    "accuracy": "Accuracy",
    "micro_f1": "Micro-F1",
    "macro_f1": "Macro-F1",
    "weighted_f1": "Weighted F1",
    "calibration_error": "Calibration error",
    "marked": "Flagged as out of scope",
}


def f1_by_class(right: np.ndarray, truly: np.ndarray, said: np.ndarray) -> np.ndarray:
    return 2 * right / np.maximum(truly + said, 1e-9)


@dataclass
class Report:
    labels: Sequence[str]
    probabilities: np.ndarray  # [rows, labels]
    references: np.ndarray  # [rows] label ids
    texts: Sequence[str]
    row_numbers: Sequence[int]
    grades: Sequence[float] | None = None  # Each label's place on its scale, if the labels are ordered.
    more_scores: Mapping[str, float] = field(default_factory=dict)

    problem: ClassVar[Problem] = SINGLE_LABEL

    @cached_property
    def predicted(self) -> np.ndarray:
        return self.problem.decide(self.probabilities)

    @cached_property
    def is_right(self) -> np.ndarray:
        return (self.predicted == self.references).reshape(len(self.references), -1).all(1)

    @cached_property
    def confusion(self) -> np.ndarray:
        """Rows are true labels, and columns predicted ones."""
        return confusion_matrix(self.references, self.predicted, labels=range(len(self.labels)))

    @property
    def counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each label: how often it was rightly given, how many rows have it, and how often it was given."""
        return np.diag(self.confusion), self.confusion.sum(1), self.confusion.sum(0)

    @property
    def judged(self) -> tuple[np.ndarray, np.ndarray]:
        """The confidence of each answer that calibration is measured on, and whether it is right."""
        return self.problem.confidence(self.probabilities), self.is_right

    @cached_property
    def scores(self) -> dict[str, Any]:
        scores = classification_scores(self.predicted, self.references)
        scores["calibration_error"] = calibration_error(*self.judged)
        if self.grades is not None:
            grades = np.array(self.grades)
            scores["mean_grade_error"] = float(abs(grades[self.predicted] - grades[self.references]).mean())
        return {**scores, **self.more_scores}

    def intervals(self) -> dict[str, list[float]]:
        """A Bayesian bootstrap. Two imagined mistakes keep a small flawless sample from claiming certainty."""
        seen = np.flatnonzero(self.confusion.sum(0) + self.confusion.sum(1))
        counts = self.confusion[np.ix_(seen, seen)].astype(float)
        generator, estimates = np.random.default_rng(0), []
        for _ in range(RESAMPLES if len(seen) < 100 else RESAMPLES // 10):
            drawn = generator.gamma(counts + 2 / counts.size)
            estimates.append(f1_by_class(np.diag(drawn), drawn.sum(1), drawn.sum(0)).mean())
        return {"macro_f1_interval": self.around("macro_f1", estimates)}

    def around(self, score: str, estimates: Sequence[float]) -> list[float]:
        low, high = np.percentile(estimates, [2.5, 97.5]).tolist()
        return [min(low, self.scores[score]), max(high, self.scores[score])]

    def mistakes(self, count: int, min_confidence: float = 0.0) -> list[dict[str, Any]]:
        """The wrong answers that the model was surest of. Some will be wrong labels."""
        confidence = self.problem.confidence(self.probabilities)
        wrong = np.flatnonzero(~self.is_right & (confidence >= min_confidence))
        return [
            {
                "row": int(self.row_numbers[row]),
                "text": self.texts[row],
                "label": self.problem.spell(self.references[row], self.labels),
                "prediction": self.problem.spell(self.predicted[row], self.labels),
                "confidence": float(confidence[row]),
            }
            for row in wrong[np.argsort(-confidence[wrong], kind="stable")][:count]
        ]

    def accepted(self, shares: Iterable[float]) -> list[dict[str, Any]]:
        """The accuracy of the surest rows, for about each of these shares. Rows of equal confidence stay together."""
        confidence = self.problem.confidence(self.probabilities)
        ordered = np.sort(confidence)[::-1]
        thresholds = dict.fromkeys(
            float(ordered[max(0, math.ceil(share * len(ordered) - 1e-9) - 1)]) for share in shares
        )
        parts = {threshold: self.is_right[confidence >= threshold] for threshold in thresholds}
        return [
            {
                "share": len(part) / len(confidence),
                "confidence": threshold,
                "accuracy": float(part.mean()),
                "accuracy_interval": wilson_interval(int(part.sum()), len(part)),
            }
            for threshold, part in parts.items()
        ]

    def to_dict(self, mistakes: int = 5) -> dict[str, Any]:
        (right, truly, said), f1 = self.counts, f1_by_class(*self.counts)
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
            "accuracy_interval": wilson_interval(int(self.is_right.sum()), len(self.references)),
            **self.intervals(),
            "classes": classes,
            "confusion": self.confusion.tolist(),
            "accepted": self.accepted(ACCEPTED_SHARES),
            "mistakes": self.mistakes(mistakes),
        }

    def to_text(
        self, mistakes: int = 5, mistakes_title: str = "Most confident mistakes", min_confidence: float = 0.0
    ) -> str:
        report = self.to_dict()

        def ranged(scores: dict[str, Any], name: str) -> str:
            interval = scores.get(f"{name}_interval")
            return f"{scores[name]:.1%}" + (f" ({interval[0]:.0%} to {interval[1]:.0%})" if interval else "")

        titles = TITLES | ({"accuracy": "Rows wholly right"} if "micro_f1" in report else {})
        overall = [["Rows", str(report["rows"])], *([t, ranged(report, n)] for n, t in titles.items() if n in report)]
        if "mean_grade_error" in report:
            overall.append(["Mean error in grades", f"{report['mean_grade_error']:.2f}"])
        by_class = [
            [label, str(scores["rows"]), *(ranged(scores, name) for name in ("precision", "recall", "f1"))]
            for label, scores in report["classes"].items()
        ]
        parts = [
            aligned(overall),
            aligned([["Label", "Rows", "Precision", "Recall", "F1"], *by_class]) + "\nRanges are 95% intervals.",
        ]
        surest = [
            [f"{row['share']:.0%}", f"{row['confidence']:.3f}", ranged(row, "accuracy")] for row in report["accepted"]
        ]
        parts.append(aligned([["Rows accepted", "Least confidence", "Their accuracy"], *surest]))
        if worst := self.mistakes(mistakes, min_confidence):
            rows = [
                [str(m["row"]), as_cell(m["label"]), as_cell(m["prediction"]), f"{m['confidence']:.0%}", m["text"]]
                for m in worst
            ]
            parts.append(f"{mistakes_title}:\n" + aligned([["Row", "Label", "Predicted", "Confidence", "Text"], *rows]))
        return "\n\n".join(parts)

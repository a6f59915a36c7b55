"""The report for rows that have any number of labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from ..model.problem import MULTI_LABEL, Problem
from .report import RESAMPLES, Report, f1_by_class

OUTCOMES = ("found", "missed", "wrongly given")


@dataclass
class MultiLabelReport(Report):
    """`references` is `[rows, labels]`, true where a row has a label."""

    problem: ClassVar[Problem] = MULTI_LABEL

    @property
    def _outcomes(self) -> np.ndarray:
        given, true = self.predicted, self.references
        return np.stack([given & true, ~given & true, given & ~true], -1)

    @cached_property
    def confusion(self) -> np.ndarray:
        """For each label, the count of each of the `OUTCOMES`."""
        return self._outcomes.sum(0)

    @property
    def counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        found, missed, wrong = self.confusion.T
        return found, found + missed, found + wrong

    @property
    def judged(self) -> tuple[np.ndarray, np.ndarray]:
        """The labels that were given. The many that are plainly absent would hide any error."""
        chosen = self.predicted if self.predicted.any() else ~self.predicted
        return self.probabilities[chosen], self.references[chosen]

    def intervals(self) -> dict[str, list[float]]:
        """A Bayesian bootstrap over the rows, with two imagined mistakes."""
        generator, outcomes = np.random.default_rng(0), self._outcomes[:, self.confusion.any(1)].astype(np.float32)
        if not outcomes.size:
            return {}
        drawn = np.tensordot(generator.exponential(size=(RESAMPLES, len(outcomes))).astype(np.float32), outcomes, 1)
        found, missed, wrong = np.moveaxis(drawn, -1, 0)
        counts = found, found + missed + generator.gamma(2 / found.shape[1], size=found.shape), found + wrong
        micro = f1_by_class(*(count.sum(1) for count in counts))
        return {
            "micro_f1_interval": self.around("micro_f1", micro.tolist()),
            "macro_f1_interval": self.around("macro_f1", f1_by_class(*counts).mean(1).tolist()),
        }

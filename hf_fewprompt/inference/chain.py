"""A chain of scorers, from the fastest to the slowest. Each answers the rows that it is sure of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..model.errors import FewPromptError
from ..model.predictor import BatchScorer, Found, Progress, Scores
from ..model.problem import Problem
from ..model.rows import Row
from ..model.task_spec import Effort, TaskSpec


def agrees(problem: Problem, logits: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each row gets the same answer. With several labels, all must be the same."""
    first, second = (problem.decide(problem.probabilities(values)) for values in (logits, others))
    return (first == second).reshape(len(logits), -1).all(1)


class Link(NamedTuple):
    scorer: BatchScorer
    min_confidence: float = 0.0

    def can_judge(self, row: Row) -> bool:
        """A photo alone, and an aspect that the student never learned to read, are for the teacher."""
        return bool(row.text) and (not row.second or self.scorer.spec.reads_aspects or self.scorer.spec.reads_pairs)


@dataclass(frozen=True)
class Chain:
    """The last link answers every row that is left. `details["link"]` is the place of the one that answered.

    Only the last can tell that a row is out of scope, so a row that another finds novel goes straight there.
    """

    spec: TaskSpec
    links: Sequence[Link]
    finder: BatchScorer | None = None  # By default, the last link finds aspects.

    def score(self, rows: Sequence[Row], effort: Effort | None, batch_size: int | None, progress: Progress) -> Scores:
        *cheap, last = self.links
        if any(row.text and not last.can_judge(row) for row in rows):
            raise FewPromptError("In this chain only the teacher reads aspects, and a low effort never asks it.")
        logits, warnings = np.zeros((len(rows), len(self.spec.labels)), np.float32), {}
        places, (has_photo, is_unlike) = np.full(len(rows), -1), np.zeros((2, len(rows)), bool)
        for place, link in enumerate(self.links):
            is_last, left = place == len(cheap), np.flatnonzero(places < 0).tolist()
            asked = left if is_last else [row for row in left if not is_unlike[row] and link.can_judge(rows[row])]
            report = progress if is_last else lambda count: progress(0)
            found = link.scorer.score([rows[row] for row in asked], effort, batch_size, report)
            logits[asked], has_photo[asked] = found.logits, found.details["has_photo"]
            is_unlike[asked] = found.details["is_unlike"]
            is_sure = self.spec.problem.confidence(found.probabilities) >= link.min_confidence
            places[asked] = np.where(is_last | (is_sure & ~is_unlike[asked]), place, -1)
            warnings.update({asked[row]: problem for row, problem in found.warnings.items() if places[asked[row]] >= 0})
            if "image" in last.scorer.spec.roles and "image" not in link.scorer.spec.roles:
                for row in np.flatnonzero(places == place).tolist():
                    last.scorer.photo_of(rows, row, warnings)
            progress(0 if is_last else int((places == place).sum()))
        is_unlike &= self.spec.measures_novelty or not cheap
        details = {"is_unlike": is_unlike.tolist(), "has_photo": has_photo.tolist(), "link": places.tolist()}
        return Scores(self.spec.problem, logits, dict(sorted(warnings.items())), details)

    def find_spans(self, texts: Sequence[str]) -> Found:
        return (self.finder or self.links[-1].scorer).find_spans(texts)

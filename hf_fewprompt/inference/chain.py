"""A chain of scorers, from the fastest to the slowest. Each answers the rows that it is sure of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..model.errors import FewPromptError
from ..model.predictor import BatchScorer, Found, Progress, Scores
from ..model.rows import Row
from ..model.task_spec import Effort, TaskSpec


class Link(NamedTuple):
    scorer: BatchScorer
    min_confidence: float = 0.0

    def can_judge(self, row: Row) -> bool:
        """A photo alone, and an aspect that the student never learned to read, are for the teacher."""
        return bool(row.text) and (not row.second or self.scorer.spec.reads_aspects or self.scorer.spec.reads_pairs)


@dataclass(frozen=True)
class Chain:
    """The last link answers every row that is left. `details["link"]` is the place of the one that answered."""

    spec: TaskSpec
    links: Sequence[Link]

    def score(self, rows: Sequence[Row], effort: Effort | None, batch_size: int | None, progress: Progress) -> Scores:
        if any(row.text and not self.links[-1].can_judge(row) for row in rows):
            raise FewPromptError("In this chain only the teacher reads aspects, and a low effort never asks it.")
        logits, warnings = np.zeros((len(rows), len(self.spec.labels)), np.float32), {}
        places, (has_photo, is_unlike) = np.full(len(rows), -1), np.zeros((2, len(rows)), bool)
        for place, link in enumerate(self.links):
            is_last = place == len(self.links) - 1
            asked = [row for row in np.flatnonzero(places < 0).tolist() if is_last or link.can_judge(rows[row])]
            report = progress if is_last else lambda count: progress(0)
            found = link.scorer.score([rows[row] for row in asked], effort, batch_size, report)
            is_sure = is_last | (self.spec.problem.confidence(found.probabilities) >= link.min_confidence)
            logits[asked], places[asked] = found.logits, np.where(is_sure, place, -1)
            has_photo[asked] = found.details["has_photo"]
            if len(self.links) == 1:  # Only the teacher can tell, so it must have read every row.
                is_unlike[asked] = found.details["is_unlike"]
            warnings.update({asked[row]: problem for row, problem in found.warnings.items() if is_sure[row]})
            progress(0 if is_last else int(is_sure.sum()))
        details = {"is_unlike": is_unlike.tolist(), "has_photo": has_photo.tolist(), "link": places.tolist()}
        return Scores(self.spec.problem, logits, dict(sorted(warnings.items())), details)

    def find_spans(self, texts: Sequence[str]) -> Found:
        raise NotImplementedError

"""Picks the rows to label next: typical rows first, then close calls that are spread over the file."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..data.added_columns import CLOSE_CALL, TYPICAL
from .vectors import Space

MAX_CANDIDATES = 4000


class Pick(NamedTuple):
    row: int
    reason: str


class Picker:
    def __init__(self, vectors: np.ndarray, parts: Sequence[int] = ()) -> None:
        self.space = Space(vectors, parts)
        self.points = self.space(vectors)
        self.likeness = (self.points @ self.points.T).clip(min=0)

    def pick(
        self,
        count: int,
        known: np.ndarray | None = None,
        probabilities: np.ndarray | None = None,
        is_multi_label: bool = False,
        passed: Iterable[int] = (),
    ) -> list[Pick]:
        rows, labelled = len(self.points), 0 if known is None else len(known)
        covered = (self.points @ self.space(known).T).max(1).clip(min=0) if labelled else np.zeros(rows, np.float32)
        is_open, picks = np.ones(rows, bool), []
        is_open[list(passed)] = False
        for _ in range(min(count, int(is_open.sum()))):
            is_early = probabilities is None or labelled + len(picks) < 2 * probabilities.shape[1]
            weights = np.ones(rows, np.float32) if is_early else closeness(probabilities, is_multi_label)
            gains = (self.likeness - covered).clip(min=0) @ weights
            row = int(np.where(is_open, gains, -1).argmax())
            is_open[row], covered = False, np.maximum(covered, self.likeness[row])
            picks.append(Pick(row, TYPICAL if is_early else CLOSE_CALL))
        return picks


def closeness(probabilities: np.ndarray, is_multi_label: bool) -> np.ndarray:
    if is_multi_label:
        return (1 - abs(2 * probabilities - 1)).sum(1, dtype=np.float32)
    second, best = np.partition(probabilities, -2, 1)[:, -2:].T
    return (1 - best + second).astype(np.float32)

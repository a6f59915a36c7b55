"""Picks the rows to label next: each label's typical rows first, then close calls of every kind. It needs no torch."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..data.added_columns import CLOSE_CALL, TYPICAL
from .vectors import Space

MAX_CANDIDATES = 4000  # Every two are compared.
TYPICAL_ROWS = 2  # Once a label has this many, it gets close calls.
PATIENCE = 1  # A label with no row is lost once the labels have this many on average.
# The turn goes round this share of the labels, those with the fewest rows. One that is in no row cannot take them all.
RAREST_SHARE = 1 / 3
# A label's row is one of its likeliest: twice its even share of the candidates, or at most this many.
SHORTLIST_ROWS = 500
LIKELIHOOD_POWER = 0.5  # Among those, how much it counts that a row has the label whose turn it is.


class Pick(NamedTuple):
    row: int
    reason: str


class Picker:
    """Chooses among some candidates' `vectors`. Making one is the slow part, and picking leaves it as it is."""

    def __init__(self, vectors: np.ndarray, parts: Sequence[int] = ()) -> None:
        self._space, self._is_readable = Space(vectors, parts), vectors.any(1)
        self._points = self._space(vectors)
        self._likeness = self._points @ self._points.T

    def pick(
        self,
        count: int,
        known: np.ndarray | None = None,
        probabilities: np.ndarray | None = None,
        is_multi_label: bool = False,
        passed: Iterable[int] = (),
        targets: np.ndarray | None = None,
        is_trained: bool = False,
    ) -> list[Pick]:
        """The labels with the fewest rows take turns. With no labels, the picks only cover the candidates.

        Args:
            known, targets: The labelled rows' vectors, and their `[rows, labels]` of 0 and 1.
            probabilities: `[candidates, labels]`.
            passed: Candidates that are not to be picked.
            is_trained: The probabilities come from a model that has seen typical rows already.
        """
        points, is_open = self._points, np.ones(len(self._points), bool)
        is_open[list(passed)] = False
        known = points[:0] if known is None or not len(known) else self._space(known)
        covered = (points @ known.T).max(1, initial=0)  # How like the nearest labelled or picked row each one is.
        if probabilities is None or not np.ptp(probabilities := np.nan_to_num(probabilities)) > 1e-6:
            turns = None
        else:
            turns = _Turns(points, probabilities, is_multi_label, known, targets, is_trained)
        picks: list[Pick] = []
        for turn in range(len(known), len(known) + min(count, int(is_open.sum()))):
            rows = np.flatnonzero(is_open & self._is_readable if (is_open & self._is_readable).any() else is_open)
            label = None if turns is None else turns.label(turn)
            if turns is None or label is None:
                reason, worth = TYPICAL, self._coverage(rows, covered, np.ones(len(points), np.float32))
            else:
                rows, likelihood = turns.shortlist(label, rows)
                if turns.wants_typical(label):
                    reason, worth = TYPICAL, likelihood - turns.distance_from_mean(label, rows)
                else:
                    reason, worth = CLOSE_CALL, likelihood + self._coverage(rows, covered, turns.doubt(label))
            picks.append(Pick(row := int(rows[worth.argmax()]), reason))
            is_open[row], covered = False, np.maximum(covered, self._likeness[row])
            if turns is not None:
                turns.add(label, row)
        return picks

    def _coverage(self, rows: np.ndarray, covered: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The log of how much nearer each of `rows` would bring the weighted candidates to a labelled row."""
        nearer = self._likeness[rows]
        nearer -= covered
        return np.log(np.maximum(nearer, 0, out=nearer) @ weights + 1e-30)


class _Turns:
    """Each label's rows so far, in which a pick counts for the label that it was picked for."""

    def __init__(
        self,
        points: np.ndarray,
        probabilities: np.ndarray,
        is_multi_label: bool,
        known: np.ndarray,
        targets: np.ndarray | None,
        is_trained: bool,
    ) -> None:
        self.points, self.is_trained = points, is_trained
        self.chances = np.ascontiguousarray(probabilities.T, np.float32).clip(min=1e-9)
        self.closeness = closeness(probabilities, is_multi_label)
        has = np.zeros((len(known), len(self.chances))) if targets is None else targets
        has = np.reshape(has, (len(known), len(self.chances))).astype(np.float32)
        self.counts, self.sums, self.mass = has.sum(0), has.T @ known, self.chances.sum(1)
        self.is_lost = (self.counts == 0) & (self.counts.sum() >= PATIENCE * len(self.counts)) & (not is_trained)

    def label(self, turn: int) -> int | None:
        """`None` to look anywhere, as every other turn of a label does once the guesses have failed to find it."""
        labels = len(self.counts)
        rarest = np.lexsort((-self.mass, self.counts))[: max(min(2, labels - 1), int(RAREST_SHARE * labels), 1)]
        lap, place = divmod(turn, len(rarest) if np.ptp(self.counts) > 1 else 1)
        return None if self.is_lost[rarest[place]] and lap % 2 else int(rarest[place])

    def shortlist(self, label: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The label's likeliest rows, and what their likelihood adds to their worth."""
        size = min(2 * len(self.points) // len(self.counts) + 1, SHORTLIST_ROWS)
        rows = rows[np.argsort(-self.chances[label, rows], kind="stable")[:size]]
        return rows, LIKELIHOOD_POWER * np.log(self.chances[label, rows])

    def wants_typical(self, label: int) -> bool:
        return not self.is_trained and self.counts[label] < TYPICAL_ROWS

    def distance_from_mean(self, label: int, rows: np.ndarray) -> np.ndarray:
        """Herding: with each of `rows`, how far the label's rows would lie from all that are likely to have it."""
        mean = self.chances[label] @ self.points / self.mass[label]
        return np.square(self.points[rows] + (self.sums[label] - (self.counts[label] + 1) * mean)).sum(1)

    def doubt(self, label: int) -> np.ndarray:
        return self.chances[label] * self.closeness

    def add(self, label: int | None, row: int) -> None:
        label = int(self.chances[:, row].argmax()) if label is None else label
        self.counts[label] += 1
        self.sums[label] += self.points[row]


def closeness(probabilities: np.ndarray, is_multi_label: bool) -> np.ndarray:
    """How near each row is to another answer: 1 for a tie, and with several labels 1 for each tie."""
    if is_multi_label:
        return (1 - abs(2 * probabilities - 1)).sum(1, dtype=np.float32)
    second, best = np.partition(probabilities, -2, 1)[:, -2:].T
    return (1 - best + second).astype(np.float32)

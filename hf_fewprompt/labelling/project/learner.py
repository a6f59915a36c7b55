"""Learns from a project's answers so far, and picks the rows to ask about next."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import compress
from typing import NamedTuple

import numpy as np

from ...estimators.intervals import wilson_interval
from ..guessing import Guesser, fit_guesser, fit_names, guessed
from ..picking import Picker
from .answers import Answers, Ids, Labelled
from .features import Features
from .labels import Label

MAX_EXAMPLES = 10_000  # The latest. Training at the end reads them all.
CANDIDATES, ANSWERS_FOR_A_DRAW, PICKS_AHEAD = 2000, 50, 3
# The first rows of the draw are never picked, or the rows that are left to draw would be the easy ones.
RESERVED_SHARE, MAX_RESERVED = 0.2, 1000

Named = tuple[tuple[str, str], ...]  # Each label's name and description.
Stage = tuple[int, bool]


class Pick(NamedTuple):
    row: int
    reason: str
    probabilities: np.ndarray | None


@dataclass
class Lesson:
    """What was known at one moment. The arrays have a line for each of `rows`, and a column for each of `labels`."""

    labels: list[int]
    rows: dict[int, Labelled]  # In the order of their answers.
    vectors: np.ndarray
    names: np.ndarray
    start: Guesser | None  # From the names alone.
    is_multi_label: bool
    parts: tuple[int, ...]

    def marks(self, answers: list[Ids]) -> np.ndarray:
        marks, columns = np.zeros((len(answers), len(self.labels)), bool), {own: n for n, own in enumerate(self.labels)}
        for line, ids in enumerate(answers):
            marks[line, [columns[own] for own in ids]] = True
        return marks

    @cached_property
    def targets(self) -> np.ndarray:
        return self.marks([row.labels for row in self.rows.values()])

    @cached_property
    def checks(self) -> tuple[np.ndarray, np.ndarray]:
        """The lines of the rows that were drawn at random, and the answers that they got with no guess in sight."""
        blind = {line: row.blind for line, row in enumerate(self.rows.values()) if row.blind is not None}
        return np.array([*blind], int), self.marks([*blind.values()])

    def fit(self, count: int) -> Guesser:
        """On the first answers alone."""
        learned = self.vectors[:count], self.targets[:count]
        return fit_guesser(*learned, self.names, self.is_multi_label, self.parts, start=self.start)

    @cached_property
    def guesser(self) -> Guesser | None:
        return self.start and self.fit(len(self.rows))

    def guesses(self, probabilities: np.ndarray) -> np.ndarray:
        return guessed(probabilities, self.is_multi_label)

    def accuracy(self, guesses: np.ndarray) -> dict[str, float]:
        """Of guesses for the `checks`. With several labels, a row is right if they all are."""
        right = (guesses == self.checks[1]).all(1)
        low, high = wilson_interval(int(right.sum()), len(right))
        return {"rows": len(right), "value": float(right.mean()), "low": low, "high": high}

    def held_out_accuracy(self) -> dict[str, float] | None:
        if self.guesser is None or not len(lines := self.checks[0]):
            return None
        return self.accuracy(self.guesses(self.guesser.held_out[lines]))


class Learner:
    """It keeps what is slow to make until that is out of date. Only one thread may use it."""

    def __init__(self, features: Features, answers: Answers) -> None:
        self._features, self._answers = features, answers
        reserved = features.rows[: min(MAX_RESERVED, int(RESERVED_SHARE * len(features.rows)))]
        self.is_reserved = np.isin(features.ids, reserved)
        self._names, self._start = lru_cache(1)(self._encode_names), lru_cache(1)(self._fit_names)
        self._candidates = lru_cache(1)(self._draw_candidates)

    @property
    def _stage(self) -> Stage:
        """It changes whenever twice as many rows are encoded, up to enough, and once more when they all are."""
        count = self._features.count
        return min(count, 2 * CANDIDATES).bit_length(), count == len(self._features.ids)

    def learn(self, labels: list[Label], rows: dict[int, Labelled], is_multi_label: bool) -> Lesson:
        features, named = self._features, tuple((label.name, label.description) for label in labels)
        places = features.places([*rows])
        is_encoded = features.is_encoded[places]
        return Lesson(
            labels=[label.id for label in labels],
            rows=dict(compress(rows.items(), is_encoded)),
            vectors=features.vectors[places[is_encoded]],
            names=self._names(named),
            start=self._start(named, is_multi_label, self._stage),
            is_multi_label=is_multi_label,
            parts=features.encoder.parts,
        )

    def _encode_names(self, named: Named) -> np.ndarray:
        encoder = self._features.encoder
        return encoder.encode_labels([*dict(named)], dict(named)) if named else np.zeros((0, sum(encoder.parts)))

    def _fit_names(self, named: Named, is_multi_label: bool, stage: Stage) -> Guesser | None:
        """There are no guesses until there are labels to choose among, and some rows' vectors."""
        pool = self._features.vectors[self._features.sample(CANDIDATES)]
        if len(named) <= (not is_multi_label) or not len(pool):
            return None
        return fit_names(self._names(named), pool, is_multi_label, self._features.encoder.parts)

    def _open_places(self) -> np.ndarray:
        is_open = self._features.is_encoded & ~self.is_reserved
        is_open[self._features.places(self._answers.closed())] = False
        return is_open

    def _draw_candidates(self, seed: int, stage: Stage) -> tuple[np.ndarray, Picker | None]:
        places = np.random.default_rng(seed).permutation(np.flatnonzero(self._open_places()))[:CANDIDATES]
        return places, Picker(self._features.vectors[places], self._features.encoder.parts) if len(places) else None

    def pick(self, lesson: Lesson, shown: Sequence[int]) -> list[Pick]:
        """The picks are no copies of rows that were answered or skipped. A row that is `shown` counts as guessed."""
        features, is_open = self._features, self._open_places()
        coming = features.places(shown)
        coming, is_open[coming] = coming[is_open[coming]], False
        # They are drawn again now and then, so that all of a large file is seen.
        draw = self._answers.asked.total() // ANSWERS_FOR_A_DRAW, self._stage
        if is_open.any() and not is_open[self._candidates(*draw)[0]].any():
            self._candidates.cache_clear()
        places, picker = self._candidates(*draw)
        if picker is None:
            return []
        known, chances, targets = np.vstack([lesson.vectors, features.vectors[coming]]), None, None
        if lesson.guesser:
            chances, expected = np.split(
                lesson.guesser.probabilities(features.vectors[[*places, *coming]]), [len(places)]
            )
            targets = np.vstack([lesson.targets, expected])
        passed = np.flatnonzero(~is_open[places])
        picks = picker.pick(PICKS_AHEAD, known, chances, lesson.is_multi_label, passed, targets)
        ids = features.ids[places]
        return [Pick(int(ids[row]), reason, None if chances is None else chances[row]) for row, reason in picks]

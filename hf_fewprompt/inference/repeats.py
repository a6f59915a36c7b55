"""Remembers a file's recent distinct rows, so that a row which comes again is not scored again."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.table import Row
from ..model.predictor import Scores

MAX_ROWS, MAX_LOGITS = 50_000, 5_000_000  # They keep the memory flat.

Chunk = list[tuple[int, Row]]
Slot = list[Any]  # A row's logits, warning and details. Empty until it has been scored.


class Plan(NamedTuple):
    chunk: Chunk
    fresh: Chunk  # The rows to score.
    slots: list[Slot]  # One for each row of the chunk.

    def complete(self, scores: Scores) -> Scores:
        """The chunk's scores, from those of its fresh rows. Earlier chunks must be complete, with the same details."""
        problems = map(scores.warnings.get, range(len(self.fresh)))
        fresh = zip(map(np.ndarray.copy, scores.logits), problems, *scores.details.values(), strict=True)
        for slot in self.slots:
            if not slot:
                slot += next(fresh)
        logits, warnings, *details = zip(*self.slots, strict=True)
        by_name = dict(zip(scores.details, map(list, details), strict=True))
        warned = {row: text for row, text in enumerate(warnings) if text}
        return Scores(scores.problem, np.array(logits), warned, by_name)


class Repeats:
    """Which rows are fresh depends on the file alone, so every process, and a resumed job, finds the same ones."""

    def __init__(self, columns: Iterable[str], labels: Sequence[str]) -> None:
        self.columns, self.capacity = list(columns), min(MAX_ROWS, MAX_LOGITS // len(labels))
        self.slots: OrderedDict[bytes, Slot] = OrderedDict()

    def plan(self, chunk: Chunk) -> Plan:
        fresh, slots = [], []
        for number, row in chunk:
            cells = repr([*map(row.get, self.columns)]).encode(errors="backslashreplace")
            if (key := hashlib.sha256(cells).digest()) in self.slots:
                self.slots.move_to_end(key)
            else:
                self.slots[key] = []
                fresh.append((number, row))
            slots.append(self.slots[key])
        while len(self.slots) > self.capacity:
            self.slots.popitem(last=False)
        return Plan(chunk, fresh, slots)

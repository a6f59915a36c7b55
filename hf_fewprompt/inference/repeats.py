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
Slot = list[Any]  # Empty until its row has been scored.


class Plan(NamedTuple):
    chunk: Chunk
    fresh: Chunk  # The rows to score.
    slots: list[Slot]  # One for each row of the chunk.

    def complete(self, scores: Scores) -> Scores:
        """The chunk's scores, from those of its fresh rows. Earlier chunks must be complete."""
        fresh = iter(range(len(self.fresh)))
        for slot in self.slots:
            if not slot:
                row = next(fresh)
                details = {name: values[row] for name, values in scores.details.items()}
                slot += scores.logits[row].copy(), scores.warnings.get(row), details
        logits, warnings, every = zip(*self.slots, strict=True)
        by_name = {name: [details[name] for details in every] for name in every[0]}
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
            key = hashlib.blake2b(ascii([*map(row.get, self.columns)]).encode(), digest_size=16).digest()
            if key not in self.slots:
                fresh.append((number, row))
            slots.append(self.slots.setdefault(key, []))
            self.slots.move_to_end(key)
        while len(self.slots) > self.capacity:
            self.slots.popitem(last=False)
        return Plan(chunk, fresh, slots)

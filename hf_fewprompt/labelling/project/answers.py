"""Every answer that was given for each row. The last one stands, and undoing it brings back the one before."""

import json
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice
from typing import NamedTuple

from ...data.added_columns import CHOSEN, RANDOM
from ...model.errors import FewPromptError
from .labels import Label, Labels
from .store import Store

FROM_FILE = 0  # The action of a label that came in the user's file.
REVIEWED = "reviewed"  # How a row is picked when its label is doubted.

Ids = tuple[int, ...]


class Answer(NamedTuple):
    action: int
    labels: Ids | None  # None for a skip.
    picked_as: str


class Labelled(NamedTuple):
    """`blind` is the answer that the row got when it was drawn at random, before anything was suggested for it."""

    labels: Ids
    blind: Ids | None
    picked_as: str
    is_reviewed: bool


class Snapshot(NamedTuple):
    """The labels and the labelled rows at one moment. The row that was answered last comes last."""

    labels: list[Label]
    rows: dict[int, Labelled]
    is_multi_label: bool


class Tally(NamedTuple):
    labelled: int
    skipped: int
    by_label: Counter[int]


class Answers:
    """Memory changes only after the disk has. Rows that have left the user's file are not here."""

    def __init__(self, store: Store, labels: Labels) -> None:
        self._store, self._labels = store, labels
        self.is_multi_label: bool = store.setting("multi_label") or False
        self._history: dict[int, tuple[Answer, ...]] = {}  # The row that was answered last comes last.
        self._standing: Counter[Ids | None] = Counter()
        self.asked: Counter[str] = Counter()  # The answers that were given here, by how their rows were picked.
        for row, action, cell, picked_as in store.read(
            f"""SELECT id, {FROM_FILE}, labels, picked_as FROM rows WHERE labels NOT NULL AND number NOT NULL UNION ALL
            SELECT row, action, answers.labels, answers.picked_as FROM answers JOIN rows ON id = row
            WHERE NOT is_undone AND number NOT NULL ORDER BY 2, 1"""
        ):
            self._append(row, Answer(action, cell and tuple(json.loads(cell)), picked_as))

    def give(self, rows: Collection[int], labels: Iterable[int] | None, picked_as: str) -> int:
        """Returns the action, by which it can be undone. A skip clears only a row that the user sought out."""
        ids = None if labels is None else tuple(sorted({*labels}))
        with self._store.lock:
            self._labels.check(ids or ())
            if ids is not None and len(ids) != 1 and not self.is_multi_label:
                raise FewPromptError("In this project, each row has one label.")
            may_replace = ids is not None or picked_as in (CHOSEN, REVIEWED)  # Another tab may have labelled a pick.
            rows = [row for row in {*rows} if may_replace or not self.of(row)]
            with self._store.writing() as database:
                # An action's number is never used again, so that another tab's undo cannot hit a later answer.
                ((action,),) = database.execute("SELECT coalesce(max(action), 0) + 1 FROM answers")
                values = ((action, row, None if ids is None else json.dumps(ids), picked_as) for row in rows)
                database.executemany("INSERT INTO answers VALUES (?, ?, ?, ?, 0)", values)
            for row in rows:
                self._append(row, Answer(action, ids, picked_as))
            return action if rows else FROM_FILE

    def undo(self, action: int) -> None:
        with self._store.lock:
            with self._store.writing() as database:
                database.execute("UPDATE answers SET is_undone = 1 WHERE action = ?", [action])
                rows = database.execute("SELECT row FROM answers WHERE action = ?", [action]).fetchall()
            for (row,) in rows:
                self._replace(row, tuple(answer for answer in self._history.get(row, ()) if answer.action != action))

    def allow_several(self, is_multi_label: bool) -> None:
        with self._store.lock:
            others = sum(count for ids, count in self._standing.items() if ids is not None and len(ids) != 1)
            if others and not is_multi_label:
                raise FewPromptError(f"{others:,} row(s) have several labels or none. Give each of them one first.")
            self._store.remember(multi_label=is_multi_label)
            self.is_multi_label = is_multi_label

    def of(self, row: int) -> Labelled | None:
        history = self._history.get(row, ())
        if not history or (labels := self._resolved(history[-1].labels)) is None:
            return None
        given = [answer for answer in history if answer.labels is not None]
        drawn = next((answer for answer in given if answer.picked_as == RANDOM), None)
        blind = self._resolved(drawn.labels) if drawn else None
        return Labelled(labels, blind, (drawn or given[0]).picked_as, history[-1].picked_as == REVIEWED)

    def is_skipped(self, row: int) -> bool:
        return any(answer.labels is None for answer in self._history.get(row, ())[-1:])

    def is_open(self, row: int) -> bool:
        """Whether the row is still to be asked about. One whose only label was removed is."""
        return not (history := self._history.get(row)) or self._has_lapsed(history[-1].labels)

    def closed(self) -> list[int]:
        """The rows that are not open."""
        with self._store.lock:
            lapsed = {*filter(self._has_lapsed, self._standing)}
            return [row for row, history in self._history.items() if history[-1].labels not in lapsed]

    def latest(self, limit: int | None = None) -> list[int]:
        """The rows that were ever answered or skipped, the last first."""
        with self._store.lock:
            return list(islice(reversed(self._history), limit))

    def snapshot(self, limit: int | None = None) -> Snapshot:
        with self._store.lock:
            rows = {row: answer for row in self.latest(limit)[::-1] if (answer := self.of(row))}
            return Snapshot(self._labels.in_use, rows, self.is_multi_label)

    def tally(self) -> Tally:
        with self._store.lock:
            standing = [(self._resolved(ids), count) for ids, count in self._standing.items()]
            skipped = self._standing[None]
        by_label = Counter[int]()
        for ids, count in standing:
            by_label.update(dict.fromkeys(ids or (), count))
        return Tally(sum(count for ids, count in standing if ids is not None), skipped, by_label)

    def _has_lapsed(self, ids: Ids | None) -> bool:
        return ids is not None and self._resolved(ids) is None

    def _resolved(self, ids: Ids | None) -> Ids | None:
        if ids is None:
            return None
        ids = self._labels.resolved(ids)
        return ids if self.is_multi_label or len(ids) == 1 else None

    def _append(self, row: int, answer: Answer) -> None:
        self._replace(row, (*self._history.get(row, ()), answer))

    def _replace(self, row: int, history: tuple[Answer, ...]) -> None:
        for answers, sign in ((self._history.pop(row, ()), -1), (history, 1)):
            for answer in answers:
                self.asked[answer.picked_as] += sign * (answer.action != FROM_FILE)
            if answers:
                self._standing[answers[-1].labels] += sign
        if history:
            self._history[row] = history

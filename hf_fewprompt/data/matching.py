"""Finds the row of a table that each checked row was copied from, though texts repeat and sheets rewrite cells."""

import logging
import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..model.cleaning import as_text, is_blank
from ..model.errors import FewPromptError, listed
from ..model.rows import fold
from .columns import Given, find_columns, names_in
from .examples import Source
from .groups import group_of
from .label_cells import label_key
from .names import ID_NAMES, ROLES
from .table import Row, Table

logger = logging.getLogger(__name__)


class _Entry(NamedTuple):
    number: int
    clues: tuple[int, ...]  # A hash of each cell that the two tables can compare.
    reading: int  # A hash of all that the model read.
    group: str


_ByAnchor = Mapping[tuple[str, ...], list[_Entry]]


def _exact(cell: object) -> str:
    return as_text(cell) if isinstance(cell, str) or is_blank(cell) else str(cell)


def _loose(cell: object) -> str:
    """Without what a sheet may change: letter case, spacing, and the way that a whole number is written."""
    text = label_key(_exact(cell))
    return text.lstrip("0") or "0" if text.isdecimal() else text


def _file_name(cell: object) -> str:
    return _exact(cell).replace("\\", "/").rpartition("/")[2]


def _is_id(column: str) -> bool:
    return fold(column).rpartition("_")[2] in ID_NAMES


def _shared_columns(
    source: Source, checked: Table, given: Given, flags: Mapping[str, str], by: str | None
) -> tuple[Source, dict[str, str]]:
    """The checked rows' labels, and their name for each of the source's columns that they have."""
    theirs = {fold(column): column for column in checked.columns}
    renamed = [role for role in ROLES if role in source.columns and fold(source.columns[role]) not in theirs]
    free = checked if names_in(given, "label") else checked.without([theirs.get(fold(by), "")])
    found = find_columns(free, ["label", *renamed], ["label"], {"label": given.get("label")}, flags)
    labels = {role: column for role, column in found.items() if role.startswith("label")}
    shared = {column: theirs[fold(column)] for column in source.table.columns if fold(column) in theirs}
    shared |= {source.columns[role]: found[role] for role in renamed if role in found}
    if not (shared := {ours: name for ours, name in shared.items() if name not in labels.values()}):
        raise FewPromptError(f"There is no text, id or other column in both {checked.name} and {source.table.name}.")
    return Source(checked, labels), shared


def match_rows(
    source: Source, checked: Table, given: Given, flags: Mapping[str, str], by: str | None
) -> dict[int, tuple[int, object]]:
    """For each of the source's rows that was checked, by its number: the checked row's number and its label cell.

    Rows must agree in their texts, or failing those in their ids, or else in every column that they share. The other
    shared columns tell repeats apart. Memory grows only with the rows that repeat a checked one. `flags` are the
    columns to look for in case each label has its own.
    """
    read = source.columns
    labels, shared = _shared_columns(source, checked, given, flags, by)
    texts = [column for role, column in read.items() if role != "image" and column in shared]
    ids = list(filter(_is_id, shared))
    anchors = texts if read.get("text") in shared else ids or [n for n in shared if n != read.get("image")]
    inputs = list(read.values()) if "text" in read else source.table.columns
    # The ids come first. A photo's path depends on the file's folder, and a date's spelling on the sheet.
    clues: list[tuple[str, Callable[[object], Hashable]]] = [(n, _loose) for n in dict.fromkeys([*ids, *shared])]
    clues += [(column, _exact) for column in texts]
    clues += [(n, form) for n, form in ((read.get("image"), _file_name), (by, group_of)) if n in shared]

    def entry(number: int, row: Row) -> _Entry:
        reading = hash(tuple(_loose(row.get(column)) for column in inputs))
        return _Entry(number, tuple(hash(form(row.get(n))) for n, form in clues), reading, _loose(row.get(by or "")))

    cells, waiting, candidates = {}, defaultdict(list), defaultdict(list)
    for number, row in checked.rows():
        if not is_blank(cell := labels.label_cell(row)):
            cells[number], row = cell, {ours: row.get(theirs) for ours, theirs in shared.items()}
            waiting[tuple(_loose(row[column]) for column in anchors)].append(entry(number, row))
    if not cells:
        raise FewPromptError(f"{checked.name} has no labelled rows.")
    for number, row in source.table.rows():
        if (anchor := tuple(_loose(row.get(column)) for column in anchors)) in waiting:
            candidates[anchor].append(entry(number, row))

    pairing = _Pairing(checked.name, len(ids), [column for column in inputs if column not in shared])
    trusted = [clue for clue in range(len(clues)) if 2 * _agreeing(waiting, candidates, clue) > len(cells)]
    for anchor, rows in waiting.items():
        pairing.pair(rows, candidates[anchor], trusted)
    if strays := sorted(cells.keys() - pairing.found.values()):
        raise FewPromptError(
            f"{len(strays):,} of the checked rows are not in {source.table.name}, or are there less often than they "
            f"were checked, such as row {strays[0]} of {checked.name}. They are matched by {listed(shared)}."
        )
    if pairing.guesses:
        logger.warning(
            f"{pairing.guesses:,} checked row(s) fit rows with different values of {by!r}, and are spread over those "
            f"in proportion. To place each, keep that column or an id in {checked.name}."
        )
    return {number: (checked_number, cells[checked_number]) for number, checked_number in pairing.found.items()}


def _agreeing(waiting: _ByAnchor, candidates: _ByAnchor, clue: int) -> int:
    """How many checked rows have a candidate with this clue. Few do where a column was renumbered or rewritten."""
    values = {(anchor, row.clues[clue]) for anchor, rows in candidates.items() for row in rows}
    return sum((anchor, row.clues[clue]) in values for anchor, rows in waiting.items() for row in rows)


def _by_clue(rows: Iterable[_Entry], clue: int) -> dict[int, list[_Entry]]:
    parts = defaultdict(list)
    for row in rows:
        parts[row.clues[clue]].append(row)
    return parts


class _Pairing:
    """Narrows each checked row's candidates clue by clue. A cell that was edited is passed over, unless it is an id."""

    def __init__(self, name: str, id_count: int, unshared: Sequence[str]) -> None:
        self.name, self.id_count, self.unshared = name, id_count, unshared
        self.found: dict[int, int] = {}
        self.guesses, self.generator = 0, random.Random(0)

    def pair(self, rows: Sequence[_Entry], candidates: Sequence[_Entry], clues: Sequence[int]) -> None:
        if not rows or not candidates:
            return
        clues = [clue for clue in clues if len({row.clues[clue] for row in (*rows, *candidates)}) > 1]
        if not clues:
            self._spread(rows, candidates)
            return
        parts, edited = _by_clue(candidates, clues[0]), []
        for value, alike in _by_clue(rows, clues[0]).items():
            if value in parts:
                self.pair(alike, parts[value], clues[1:])
            elif clues[0] >= self.id_count:
                edited += alike
        self.pair(edited, [row for row in candidates if row.number not in self.found], clues[1:])

    def _spread(self, rows: Sequence[_Entry], candidates: Sequence[_Entry]) -> None:
        """Nothing tells these candidates apart, so each group gets its share, as it would of a random sample."""
        if len({row.reading for row in candidates}) > 1:
            raise FewPromptError(
                f"{self.name}, row {rows[0].number} could be any of {len(candidates):,} different rows. "
                f"Keep an id in that file, or {listed(self.unshared)}."
            )
        ordered = sorted(candidates, key=lambda row: row.group)
        rows = self.generator.sample(rows[: len(ordered)], min(len(rows), len(ordered)))
        start = self.generator.randrange(len(ordered))
        for place, row in enumerate(rows):
            self.found[ordered[(start + place * len(ordered)) // len(rows)].number] = row.number
        self.guesses += len(rows) * (ordered[0].group != ordered[-1].group)

"""Reads a column of `[{"term": ..., "label": ...}]` as one row for each aspect."""

from collections.abc import Mapping

from ..model.cleaning import is_blank
from ..model.errors import FewPromptError
from ..model.rows import fold
from .names import columns_for
from .printed import unprinted
from .table import NumberedRows, Table

_TERM_KEYS = ("term", "aspect", "aspect_term", "span", "text")
_LABEL_KEYS = ("label", "labels", "polarity", "sentiment")


def one_row_for_each_aspect(table: Table) -> Table | None:
    """`None` unless the labels are in such lists. An empty list gives one row, with an empty aspect and no label."""
    lists = [column for column in table.columns if fold(column) == "aspects"]
    if not lists or columns_for("aspect", table.columns) or "label" in map(fold, table.columns):
        return None
    if not any(_entries(row.get(lists[0])) for _, row in table.rows()):
        return None

    def rows() -> NumberedRows:
        for number, row in table.rows():
            rest, entries = {name: cell for name, cell in row.items() if name != lists[0]}, _entries(row.get(lists[0]))
            if entries is None and not is_blank(row.get(lists[0])):
                raise FewPromptError(f'{table.name}, row {number}: the aspects must be a list of {{"term", "label"}}.')
            if not entries:
                yield number, {**rest, "aspect": None if entries is None else "", "label": None}
            for entry in entries or ():
                fields = {fold(key): value for key, value in entry.items()}
                term, label = (
                    next((fields[k] for k in keys if k in fields), None) for keys in (_TERM_KEYS, _LABEL_KEYS)
                )
                if is_blank(term) or is_blank(label):
                    raise FewPromptError(f'{table.name}, row {number}: an aspect lacks its "term" or its "label".')
                yield number, {**rest, "aspect": term, "label": label}

    return table.with_rows(rows())


def _entries(cell: object) -> list[Mapping[str, object]] | None:
    cell = unprinted(cell)
    return cell if isinstance(cell, list) and all(isinstance(entry, Mapping) for entry in cell) else None

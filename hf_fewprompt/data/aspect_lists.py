"""Reads a column of `[{"term": ..., "label": ...}]` as one row for each aspect."""

import ast
import json
from collections.abc import Mapping
from typing import Any

from ..model.errors import FewPromptError
from ..model.rows import columns_for, fold, is_blank
from .table import NumberedRows, Table

_TERM_KEYS = ("term", "aspect", "aspect_term", "span", "text")
_LABEL_KEYS = ("label", "polarity", "sentiment")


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

    return Table(table.name, [], rows, table.path)


def _entries(cell: Any) -> list[Mapping[str, Any]] | None:
    """A spreadsheet holds the list as JSON, or as pandas prints it."""
    for parse in (json.loads, ast.literal_eval) if isinstance(cell, str) else ():
        try:
            cell = parse(cell.strip())
            break
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            continue
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    return cell if isinstance(cell, list) and all(isinstance(entry, Mapping) for entry in cell) else None

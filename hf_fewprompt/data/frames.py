"""Rows in memory: a DataFrame, a Dataset, dicts, or one row of any of these."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from ..model import rows
from ..model.errors import FewPromptError, listed
from ..model.rows import Cells, as_list
from ..model.task_spec import TaskSpec
from .columns import check_unread, find_columns
from .names import columns_for, unique_names
from .table import Table

Record = Mapping[str, object]


def records_in(data: Any, text_column: str | None = None) -> list[Record] | None:
    """The rows of a table, or one row, as dicts. `None` if the data has no column names."""
    if hasattr(data, "with_format") and hasattr(data, "num_rows") and not isinstance(data, Mapping):
        return data.with_format("arrow")[:].to_pylist()  # `datasets` would fetch the photos that are URLs.
    if hasattr(data, "itertuples"):
        names = unique_names(data.columns)
        return [dict(zip(names, cells, strict=True)) for cells in data.itertuples(index=False, name=None)]
    if hasattr(data, "to_dicts"):
        return data.to_dicts()
    if isinstance(data, Mapping) and data and all(map(_is_column, data.values())):
        columns = {str(name): as_list(column, repr(name)) for name, column in data.items()}
        if len(set(map(len, columns.values()))) > 1:
            raise FewPromptError(f"The columns {listed(columns)} differ in length.")
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    if (row := _as_record(data, text_column)) is not None:
        return [row]
    items = as_list(data, "texts")
    records = [_as_record(item, text_column) for item in items]
    if all(record is None for record in records):
        return None
    return [{"text": item} if record is None else record for item, record in zip(items, records, strict=True)]


def _is_column(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _as_record(row: Any, text_column: str | None) -> Record | None:
    if isinstance(row, str):
        return None
    if hasattr(row, "_asdict"):
        row = row._asdict()
    elif hasattr(row, "iloc") and len(row) and all(isinstance(name, str) for name in row.index):
        # A DataFrame's row and its column are both a Series. A row is named by its index, and a column by its header.
        could_be_row = row.name is None or not columns_for("text", [str(row.name)], text_column)
        if not isinstance(row.name, str | None) or (could_be_row and columns_for("text", row.index, text_column)):
            row = dict(zip(unique_names(row.index), row, strict=True))
    return {str(name): cell for name, cell in row.items()} if isinstance(row, Mapping) else None


def cells_by_role(spec: TaskSpec, data: object, roles: Collection[str], is_batch: bool = False) -> Cells:
    """Finds the columns as in a file. A training batch is too small a sample to refuse its aspects by."""
    if not (records := records_in(data, spec.columns.get("text"))):
        return {"text": as_list(data, "texts") if records is None else []}
    table = records_table("the data", records)
    table.takes_options = False
    columns = find_columns(table, roles, {"text"} & {*roles}, {}, spec.columns, spec.finds_aspects)
    check_unread(table, spec.roles, {}, {} if is_batch else columns, spec.columns)
    return {role: [record.get(name) for record in records] for role, name in columns.items()}


def records_table(name: str, records: Sequence[Record]) -> Table:
    columns = dict.fromkeys(column for record in records for column in record)
    return Table(name, list(columns), lambda: enumerate(map(dict, records), 1))


read_rows = partial(rows.read_rows, read_table=cells_by_role)

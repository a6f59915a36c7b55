"""Writes Parquet, in which a column has one type, without changing a value."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path

import pyarrow
import pyarrow.parquet

from .arrow_tables import BATCH_ROWS
from .cells import as_flat_text, for_json
from .table import Row, Table, chunked

_UNFIT = (pyarrow.ArrowException, OverflowError, TypeError, ValueError)


def extend_parquet(path: Path, batches: Iterator[pyarrow.RecordBatch], typical: Row, rows: Iterator[Row]) -> None:
    """Copies the batches as they are stored, and adds the columns of `typical` from the matching rows."""
    first, added = next(batches), pyarrow.RecordBatch.from_pylist([typical]).schema
    schema = pyarrow.schema([*first.schema, *added], first.schema.metadata)
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for batch in chain([first], batches):
            answers = pyarrow.RecordBatch.from_pylist(list(islice(rows, len(batch))), added)
            writer.write_batch(pyarrow.RecordBatch.from_arrays([*batch.columns, *answers.columns], schema=schema))


def write_parquet(
    path: Path, columns: Sequence[str], rows: Iterable[Row], samples: Callable[[], Iterable[Row]], origin: Table
) -> None:
    """A column keeps its type in `origin`, or gets one that holds all its `samples` exactly, or else becomes text."""
    types = _inferred_types(columns, samples())
    if origin.batches is not None:
        stored = dict(zip(origin.columns, next(origin.batches()).schema.types, strict=True))
        types |= _fitting(stored, samples())
    types = _fitting(types, samples())
    schema = pyarrow.schema({column: types.get(column, pyarrow.string()) for column in columns})

    def cells(row: Row) -> Row:
        return {name: cell if name in types or cell is None else as_flat_text(cell) for name, cell in row.items()}

    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for chunk in chunked(rows, BATCH_ROWS):
            writer.write_table(pyarrow.Table.from_pylist([cells(row) for row in chunk], schema))


def _inferred_types(columns: Sequence[str], rows: Iterable[Row]) -> dict[str, pyarrow.DataType]:
    types = dict.fromkeys(columns, pyarrow.null())
    for chunk in chunked(rows, BATCH_ROWS):
        for column in list(types):
            try:
                found = pyarrow.array([row.get(column) for row in chunk]).type
                both = [pyarrow.schema([("column", kind)]) for kind in (types[column], found)]
                types[column] = pyarrow.unify_schemas(both, promote_options="permissive")[0].type
            except _UNFIT:
                del types[column]
    return {column: kind for column, kind in types.items() if _can_be_stored(kind)}


def _can_be_stored(kind: pyarrow.DataType) -> bool:
    """Parquet has no type for `{}`, at any depth."""
    is_empty_object = pyarrow.types.is_struct(kind) and not kind.num_fields
    return not is_empty_object and all(_can_be_stored(kind.field(place).type) for place in range(kind.num_fields))


def _fitting(types: Mapping[str, pyarrow.DataType], rows: Iterable[Row]) -> dict[str, pyarrow.DataType]:
    kept = dict(types)
    for chunk in chunked(rows, BATCH_ROWS):
        kept = {name: kind for name, kind in kept.items() if _holds(kind, [row.get(name) for row in chunk])}
    return kept


def _holds(kind: pyarrow.DataType, cells: list[object]) -> bool:
    """Arrow converts some values without a word: among dates, it cuts the time off a timestamp."""
    try:
        array = pyarrow.array(cells, kind)
    except _UNFIT:
        return False
    if pyarrow.types.is_floating(kind):
        return not any(isinstance(cell, bool) for cell in cells)
    return kind.num_fields > 0 or for_json(array.to_pylist()) == for_json(cells)

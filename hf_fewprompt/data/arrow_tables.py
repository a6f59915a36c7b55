"""Parquet files and `datasets` data sets, whose columns have types of their own."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from ..model.errors import FewPromptError, first_line, listed
from .inputs import Input
from .names import unique_names
from .table import NumberedRows, Table

BATCH_ROWS = 1024
Batches = Callable[[], Iterator[pyarrow.RecordBatch]]


def read_parquet(file: Input) -> Table:
    def batches() -> Iterator[pyarrow.RecordBatch]:
        with file.open() as content:
            yield from pyarrow.parquet.ParquetFile(content).iter_batches(BATCH_ROWS)

    try:
        with file.open() as content:
            schema = pyarrow.parquet.read_schema(content)
        return _table(file.name, schema, batches, file.path)
    except (pyarrow.ArrowException, OSError, OverflowError, UnicodeError) as error:
        raise FewPromptError(f"{file.name} is not a readable Parquet file: {first_line(error)}") from error


def read_dataset(rows: Any, name: str, split: str) -> Table:
    """A `Dataset`, or the `split` of a `DatasetDict`."""
    if isinstance(rows, dict):
        if split not in rows and len(rows) > 1:
            raise FewPromptError(f"{name} has no {split!r} split; it has {listed(rows)}. Name one, as in NAME:SPLIT.")
        rows = rows[split] if split in rows else next(iter(rows.values()))
    schema = rows.features.arrow_schema

    def batches() -> Iterator[pyarrow.RecordBatch]:
        # Arrow's own values: `datasets` would decode images, and fetch those that are URLs.
        for part in rows.with_format("arrow").iter(BATCH_ROWS):
            yield from part.select(schema.names).replace_schema_metadata(schema.metadata).to_batches()

    return _table(name, schema, batches)


def _table(name: str, schema: pyarrow.Schema, batches: Batches, path: Path | None = None) -> Table:
    columns, classes = unique_names(schema.names), _class_names(schema)

    def values(column: str, array: pyarrow.Array) -> list[object]:
        if column in classes:
            return [_named(cell, classes[column]) for cell in array.to_pylist()]
        if pyarrow.types.is_float32(array.type):  # By way of its digits, 0.1 does not become 0.10000000149.
            array = array.cast(pyarrow.string()).cast(pyarrow.float64())
        return array.to_pylist(maps_as_pydicts="lossy")

    def rows() -> NumberedRows:
        records = (cells for batch in batches() for cells in zip(*map(values, columns, batch.columns), strict=True))
        return ((number, dict(zip(columns, cells, strict=True))) for number, cells in enumerate(records, 1))

    return Table(name, columns, rows, path, batches=batches).scanned()


def _named(cell: object, names: dict[int, str]) -> object:
    """An index, which is -1 for no label, or a list of them. A list in which one repeats is no list of indices."""
    if isinstance(cell, list) and len(set(cell)) == len(cell):
        return None if cell == [-1] else [names.get(index) for index in cell]
    return names.get(cell) if isinstance(cell, int) else cell


def _class_names(schema: pyarrow.Schema) -> dict[str, dict[int, str]]:
    """The names of each column of `ClassLabel`s, or of lists of them, which `datasets` records in the schema."""
    recorded = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    items = {
        column: feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        for column, feature in recorded.items()
    }
    return {
        column: dict(enumerate(item["names"]))
        for column, item in items.items()
        if isinstance(item, dict) and item.get("_type") == "ClassLabel"
    }

"""Writes rows as JSON Lines, JSON, CSV, TSV, XLSX or Parquet, a chunk at a time."""

import base64
import csv
import datetime
import json
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from ..model.errors import FewPromptError
from .table import Table

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".xlsx", ".parquet")
FLAT_SUFFIXES = (".csv", ".tsv", ".xlsx")
EXCEL_ROWS = 1_048_575
EXCEL_CELL_CHARACTERS = 32_767
EXCEL_LARGEST_EXACT_NUMBER = 10**15
_FORMULA = re.compile(r"\s*(=|[+@-](?![\d.,]*%?$))")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

Row = Mapping[str, Any]


def chunked(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def is_flat(output: Path | None) -> bool:
    """Whether the format has no nested values."""
    return output is not None and output.suffix.lower() in FLAT_SUFFIXES


def check_output(output: Path, table: Table) -> None:
    """Refuses, before any long work, an output that would lose something."""
    if output.suffix.lower() not in SUFFIXES:
        raise FewPromptError(f"The output's extension chooses its format: give {output} one of {', '.join(SUFFIXES)}.")
    if output.is_dir():
        raise FewPromptError(f"The output {output} is a folder.")
    if output.exists() and table.path and output.samefile(table.path):
        raise FewPromptError(f"The output {output} is the input file; choose another name.")
    if output.suffix.lower() != ".xlsx":
        return
    if table.count > EXCEL_ROWS:
        raise FewPromptError(f"An Excel sheet holds {EXCEL_ROWS:,} rows, and there are {table.count:,}; write CSV.")
    for number, row in table.rows():
        if any(len(str(_for_excel(cell))) > EXCEL_CELL_CHARACTERS for cell in row.values()):
            raise FewPromptError(
                f"{table.name}, row {number} has a cell past Excel's {EXCEL_CELL_CHARACTERS:,} characters; write CSV."
            )


def write_rows(
    output: Path | None, columns: Sequence[str], chunks: Iterable[Sequence[Row]], samples: Iterable[Row] = ()
) -> None:
    """Writes to stdout if `output` is None. `samples` must show every type that a Parquet column will hold."""
    if output is None:
        _write_json_lines(sys.stdout, chunks)
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    suffix = output.suffix.lower()
    if suffix in (".xlsx", ".parquet"):
        # These are unreadable until closed, so an earlier file stays until then.
        unfinished = output.with_name(f".{output.name}.unfinished")
        try:
            if suffix == ".xlsx":
                _write_workbook(unfinished, columns, chunks)
            else:
                _write_parquet(unfinished, columns, chunks, samples)
            os.replace(unfinished, output)
        finally:
            unfinished.unlink(missing_ok=True)
        return
    # Excel reads UTF-8 only after a byte-order mark.
    encoding = "utf-8-sig" if is_flat(output) else "utf-8"
    with output.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
        if is_flat(output):
            _write_delimited(file, columns, chunks, "\t" if suffix == ".tsv" else ",")
        else:
            (_write_json if suffix == ".json" else _write_json_lines)(file, chunks)


def _plain(value: Any) -> Any:
    """A value that JSON can hold."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def _as_json(value: Any) -> str:
    # Many readers split lines at these three characters too.
    line = json.dumps(_plain(value), ensure_ascii=False)
    return re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", line)


def _as_cell(value: Any) -> Any:
    return _as_json(value) if isinstance(value, Mapping | list | tuple) else _plain(value)


def _for_csv(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a text as a formula."""
    cell = _as_cell(value)
    return "'" + cell if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _for_excel(value: Any) -> Any:
    if isinstance(value, datetime.date | datetime.time) and getattr(value, "tzinfo", None) is None:
        return value
    cell = _as_cell(value)
    if isinstance(cell, int) and abs(cell) >= EXCEL_LARGEST_EXACT_NUMBER:
        return str(cell)
    if not isinstance(cell, str):
        return cell
    return _NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", _valid_text(cell))


def _valid_text(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode()


def _write_delimited(file: IO[str], columns: Sequence[str], chunks: Iterable[Sequence[Row]], separator: str) -> None:
    writer = csv.writer(file, delimiter=separator)
    writer.writerow(map(_for_csv, columns))
    for chunk in chunks:
        writer.writerows([_for_csv(row.get(column)) for column in columns] for row in chunk)
        file.flush()


def _write_json_lines(file: IO[str], chunks: Iterable[Sequence[Row]]) -> None:
    for chunk in chunks:
        file.writelines(_as_json(row) + "\n" for row in chunk)
        file.flush()


def _write_json(file: IO[str], chunks: Iterable[Sequence[Row]]) -> None:
    file.write("[")
    for index, row in enumerate(chain.from_iterable(chunks)):
        file.write(("," if index else "") + "\n" + _as_json(row))
    file.write("\n]\n")


def _write_workbook(path: Path, columns: Sequence[str], chunks: Iterable[Sequence[Row]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        made = WriteOnlyCell(sheet, _for_excel(value))
        if isinstance(made.value, str):
            made.data_type = "s"  # Or openpyxl stores "=..." as a formula.
        return made

    sheet.append([cell(column) for column in columns])
    for row in chain.from_iterable(chunks):
        sheet.append([cell(row.get(column)) for column in columns])
    book.save(path)


def _write_parquet(path: Path, columns: Sequence[str], chunks: Iterable[Sequence[Row]], samples: Iterable[Row]) -> None:
    import pyarrow
    import pyarrow.parquet

    types = dict.fromkeys(columns, pyarrow.null())
    mixed: set[str] = set()  # A Parquet column has one type, so a column of several is stored as text.
    for chunk in chunked(samples, 1024):
        for column in set(columns) - mixed:
            try:
                found = pyarrow.array([row.get(column) for row in chunk]).type
                both = [pyarrow.schema([(column, kind)]) for kind in (types[column], found)]
                types[column] = pyarrow.unify_schemas(both, promote_options="permissive")[0].type
            except (pyarrow.ArrowException, OverflowError, UnicodeError):
                mixed.add(column)
    schema = pyarrow.schema({column: pyarrow.string() if column in mixed else types[column] for column in columns})

    def stored(row: Row) -> Row:
        return {**row, **{name: _valid_text(str(_as_cell(row[name]))) for name in mixed if row.get(name) is not None}}

    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for rows in chunks:
            writer.write_table(pyarrow.Table.from_pylist([stored(row) for row in rows], schema))

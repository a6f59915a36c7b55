"""Writes rows as JSON Lines, JSON, CSV, TSV, XLSX or Parquet, a chunk at a time."""

import csv
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import IO

from ..model.errors import FewPromptError
from .cells import as_json, for_csv, for_excel
from .outputs import Output
from .table import Row, Table
from .workbook_output import EXCEL_ROWS, check_length, write_workbook

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".xlsx", ".parquet")
FLAT_SUFFIXES = (".csv", ".tsv", ".xlsx")

Chunks = Iterable[Sequence[Row]]


def is_flat(output: Output | None) -> bool:
    """Whether the format has no nested values."""
    return output is not None and output.path.suffix.lower() in FLAT_SUFFIXES


def check_format(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise FewPromptError(f"The output's extension chooses its format: give {path} one of {', '.join(SUFFIXES)}.")


def check_fits(output: Output | None, table: Table) -> None:
    """Refuses, before any long work, a format that would lose some of the table."""
    if output is None or output.path.suffix.lower() != ".xlsx":
        return
    if table.count > EXCEL_ROWS:
        raise FewPromptError(f"An Excel sheet holds {EXCEL_ROWS:,} rows, and there are {table.count:,}; write CSV.")
    for number, row in table.rows():
        for cell in row.values():
            check_length(for_excel(cell), f"{table.name}, row {number}")


def write_answers(output: Output | None, table: Table, typical: Row, chunks: Chunks) -> None:
    """Writes all of the table's rows, in order, each with added columns. `typical` has a value for each of those."""
    if output is not None and output.path.suffix.lower() == ".parquet" and table.batches is not None:
        from .parquet_output import extend_parquet

        with output.replacing() as path:
            extend_parquet(path, table.batches(), typical, chain.from_iterable(chunks))
        return

    def samples() -> Iterator[Row]:
        return chain([typical], (row for _, row in table.rows()))

    _write(output, table, [*table.columns, *typical], chunks, samples)


def write_selection(output: Output | None, table: Table, rows: Sequence[Row]) -> None:
    """Writes rows that were picked from the table or made like its own."""
    columns = list(dict.fromkeys(chain(table.columns, *rows)))
    _write(output, table, columns, [rows], lambda: rows)


def _write(
    output: Output | None, table: Table, columns: Sequence[str], chunks: Chunks, samples: Callable[[], Iterable[Row]]
) -> None:
    if output is None:
        _write_json_lines(sys.stdout, chunks)
        return
    suffix, rows = output.path.suffix.lower(), chain.from_iterable(chunks)
    # A sheet gets its headings back as typed, even if one was blank or repeated.
    grid = chain([[table.headings.get(name, name) for name in columns]], ([*map(row.get, columns)] for row in rows))
    with output.replacing() as path:
        if suffix == ".parquet":
            from .parquet_output import write_parquet

            write_parquet(path, columns, rows, samples, table)
        elif suffix == ".xlsx":
            write_workbook(path, grid)
        else:
            # Excel reads UTF-8 only after a byte-order mark.
            encoding = "utf-8-sig" if is_flat(output) else "utf-8"
            with path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
                if is_flat(output):
                    writer = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",")
                    writer.writerows(map(for_csv, cells) for cells in grid)
                else:
                    (_write_json if suffix == ".json" else _write_json_lines)(file, chunks)


def _write_json_lines(file: IO[str], chunks: Chunks) -> None:
    for chunk in chunks:
        file.writelines(as_json(row) + "\n" for row in chunk)
        file.flush()


def _write_json(file: IO[str], chunks: Chunks) -> None:
    file.write("[")
    for index, row in enumerate(chain.from_iterable(chunks)):
        file.write(("," if index else "") + "\n" + as_json(row))
    file.write("\n]\n")

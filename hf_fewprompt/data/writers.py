"""Writes rows as JSON Lines, JSON, CSV, TSV, XLSX or Parquet, a chunk at a time."""

import csv
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path

from ..model.errors import FewPromptError
from .cells import as_json, for_csv_writer
from .outputs import Output
from .table import Row, Table

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".xlsx", ".parquet")
FLAT_SUFFIXES = (".csv", ".tsv", ".xlsx")

Chunks = Iterable[Sequence[Row]]
Samples = Callable[[], Iterable[Row]]  # Rows that show what each column must hold.


def is_flat(output: Output | None) -> bool:
    """Whether the format has no nested values."""
    return output is not None and output.suffix in FLAT_SUFFIXES


def check_format(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise FewPromptError(f"The output's extension chooses its format: give {path} one of {', '.join(SUFFIXES)}.")


def check_fits(output: Output | None, table: Table) -> None:
    """Refuses, before any long work, a format that would lose some of the table."""
    if output is not None and output.suffix == ".xlsx":
        from .workbook_output import check_table

        check_table(table)


def write_answers(output: Output | None, table: Table, typical: Row, chunks: Chunks) -> None:
    """Writes all of the table's rows, in order, each with added columns. `typical` has a value for each of those."""
    if output is not None and output.suffix == ".parquet" and table.batches is not None:
        from .parquet_output import extend_parquet

        with output.replacing() as path:
            extend_parquet(path, table.batches(), typical, chain.from_iterable(chunks))
    else:
        columns = [*table.columns, *typical]
        _write(output, table, columns, chunks, lambda: chain([typical], (row for _, row in table.rows())))


def write_selection(output: Output | None, table: Table, rows: Sequence[Row]) -> None:
    """Writes rows that were picked from the table or made like its own."""
    _write(output, table, list(dict.fromkeys(chain(table.columns, *rows))), [rows], lambda: rows)


def _write(output: Output | None, table: Table, columns: Sequence[str], chunks: Chunks, samples: Samples) -> None:
    if output is None:
        for chunk in chunks:
            sys.stdout.writelines(as_json(row) + "\n" for row in chunk)
            sys.stdout.flush()
        return
    rows = chain.from_iterable(chunks)
    # A sheet gets its headings back as typed, even if one was blank or repeated.
    grid = chain([[table.headings.get(name, name) for name in columns]], ([*map(row.get, columns)] for row in rows))
    with output.replacing() as path:
        if output.suffix == ".parquet":
            from .parquet_output import write_parquet

            write_parquet(path, columns, rows, samples, table)
        elif output.suffix == ".xlsx":
            from .workbook_output import write_workbook

            write_workbook(path, grid)
        elif is_flat(output):  # Excel reads UTF-8 only after a byte-order mark.
            with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
                writer = csv.writer(file, delimiter="\t" if output.suffix == ".tsv" else ",")
                writer.writerows(map(for_csv_writer, grid))
        else:
            with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                file.writelines(_json_list(rows) if output.suffix == ".json" else (as_json(row) + "\n" for row in rows))


def _json_list(rows: Iterable[Row]) -> Iterable[str]:
    return chain(["["], (f"{',' * (place > 0)}\n{as_json(row)}" for place, row in enumerate(rows)), ["\n]\n"])

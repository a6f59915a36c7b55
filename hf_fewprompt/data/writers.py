"""Writes rows as JSON Lines, JSON, CSV, TSV, XLSX or Parquet, a chunk at a time."""

import csv
import io
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import IO

from ..model.errors import FewPromptError
from .cells import Formatted, SheetError, ZeroPadded, as_json, for_csv, for_excel
from .outputs import Output
from .table import Row, Table

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".xlsx", ".parquet")
FLAT_SUFFIXES = (".csv", ".tsv", ".xlsx")
EXCEL_ROWS = 1_048_575
EXCEL_COLUMNS = 16_384
EXCEL_CELL_CHARACTERS = 32_767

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
            _check_length(for_excel(cell), f"{table.name}, row {number}")


def _check_length(value: object, place: str) -> None:
    if isinstance(value, str) and len(value) > EXCEL_CELL_CHARACTERS:
        raise FewPromptError(f"{place} has a cell past Excel's {EXCEL_CELL_CHARACTERS:,} characters; write CSV.")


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
            _write_workbook(path, grid)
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


def _write_workbook(path: Path, grid: Iterable[Sequence[object]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import Cell, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: object) -> Cell:
        stored = for_excel(int(value) if isinstance(value, ZeroPadded) else value)
        _check_length(stored, "The output")
        # openpyxl would round a float to 16 digits, and take "=..." for a formula.
        made = WriteOnlyCell(sheet, repr(stored) if isinstance(stored, float) else stored)
        if isinstance(stored, float | str):
            made.data_type = "n" if isinstance(stored, float) else "e" if isinstance(value, SheetError) else "s"
        if isinstance(value, Formatted):
            made.number_format = value.number_format
        elif isinstance(value, ZeroPadded):
            made.number_format = "0" * len(value)
        return made

    try:
        for count, cells in enumerate(grid):
            if count > EXCEL_ROWS:
                raise FewPromptError(f"An Excel sheet holds {EXCEL_ROWS:,} rows, and the output has more; write CSV.")
            if len(cells) > EXCEL_COLUMNS:
                raise FewPromptError(f"An Excel sheet holds {EXCEL_COLUMNS:,} columns, not {len(cells):,}; write CSV.")
            sheet.append([cell(value) for value in cells])
    finally:
        sheet.close()  # Left open, it prints a traceback at exit.
    archive = io.BytesIO()  # So would an archive that met a full disk.
    book.save(archive)
    path.write_bytes(archive.getbuffer())

"""Writes an Excel workbook. openpyxl makes all but the sheet's rows, on which it would take five times as long."""

import io
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any
from xml.sax.saxutils import escape

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils import get_column_letter
from openpyxl.utils.datetime import to_excel
from openpyxl.worksheet.worksheet import Worksheet

from ..model.errors import FewPromptError
from .cells import TIMES, Formatted, SheetError, ZeroPadded, for_excel
from .table import Table

EXCEL_ROWS = 1_048_575
EXCEL_COLUMNS = 16_384
EXCEL_CELL_CHARACTERS = 32_767
_SHEET = "xl/worksheets/sheet1.xml"
_STYLED = (*TIMES, Formatted, ZeroPadded)
_OPENING = b'<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><sheetData>'


def check_table(table: Table) -> None:
    _check_size(table.count, len(table.columns))
    for number, row in table.rows():
        for cell in row.values():
            _check_length(for_excel(cell), f"{table.name}, row {number}")


def _check_size(rows: int, columns: int) -> None:
    for unit, count, limit in (("rows", rows, EXCEL_ROWS), ("columns", columns, EXCEL_COLUMNS)):
        if count > limit:
            raise FewPromptError(f"An Excel sheet holds {limit:,} {unit}, and there are {count:,} or more; write CSV.")


def _check_length(value: object, place: str) -> None:
    if isinstance(value, str) and len(value) > EXCEL_CELL_CHARACTERS:
        raise FewPromptError(f"{place} has a cell past Excel's {EXCEL_CELL_CHARACTERS:,} characters; write CSV.")


def _cell(sheet: Worksheet, place: str, value: object) -> str:
    """A text is always stored as one, so "=..." is no formula. A float keeps every digit."""
    stored: Any = for_excel(int(value) if isinstance(value, ZeroPadded) else value)
    if stored is None:
        return ""
    if isinstance(stored, str):
        if isinstance(value, SheetError):
            return f'<c r="{place}" t="e"><v>{escape(stored)}</v></c>'
        _check_length(stored, "The output")
        return f'<c r="{place}" t="inlineStr"><is><t xml:space="preserve">{escape(stored)}</t></is></c>'
    if isinstance(stored, bool):
        return f'<c r="{place}" t="b"><v>{stored:d}</v></c>'
    if not isinstance(value, _STYLED):
        return f'<c r="{place}"><v>{stored}</v></c>'
    styled = WriteOnlyCell(sheet, stored)
    if not styled.is_date:
        styled.number_format = "0" * len(value) if isinstance(value, ZeroPadded) else value.number_format  # type: ignore[union-attr]
    number = to_excel(stored) if isinstance(stored, TIMES) else stored
    return f'<c r="{place}" s="{styled.style_id}"><v>{number}</v></c>'


def _write_rows(sheet: Worksheet, grid: Iterable[Sequence[object]], file: IO[bytes]) -> None:
    file.write(_OPENING)
    for number, cells in enumerate(grid, 1):
        _check_size(number - 1, len(cells))
        filled = [_cell(sheet, f"{get_column_letter(n)}{number}", v) for n, v in enumerate(cells, 1) if v is not None]
        file.write(f'<row r="{number}">{"".join(filled)}</row>'.encode())
    file.write(b"</sheetData></worksheet>")


def write_workbook(path: Path, grid: Iterable[Sequence[object]]) -> None:
    book, others = Workbook(), io.BytesIO()
    with tempfile.TemporaryFile() as rows:
        _write_rows(book.active, grid, rows)
        book.save(others)  # It now holds the styles that the rows refer to.
        part = zipfile.ZipInfo(_SHEET)
        part.compress_type, part.file_size = zipfile.ZIP_DEFLATED, rows.tell()
        rows.seek(0)
        with zipfile.ZipFile(others) as made, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name in made.namelist():
                with archive.open(part if name == _SHEET else name, "w") as target:
                    shutil.copyfileobj(rows if name == _SHEET else made.open(name), target)

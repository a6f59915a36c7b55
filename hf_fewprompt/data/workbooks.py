"""Excel and OpenDocument workbooks."""

import datetime
import html
import logging
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from ..model.errors import FewPromptError, first_line, listed
from ..model.rows import fold
from .cells import FormattedFloat, FormattedInt, SheetError, UnsavedFormula, ZeroPadded
from .grid import grid_table
from .header import find_header, first_rows
from .inputs import Input, ReadOptions
from .names import usual_names
from .table import Item, Table, filled_width

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

logger = logging.getLogger(__name__)

_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+):([A-Z]+\d+)"')
# A formula with no value. An empty text is one, and has the type "str". XlsxWriter puts 0 in place of every value.
_UNSAVED = rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>([^<]*)</f>)(?:<v ?/>|<v>%b</v>)?</c>'
# The formats for dates and times that East Asian and Thai editions of Excel have built in.
_LOCAL_DATE_FORMATS = {*range(27, 37), *range(50, 59), *range(71, 82)}

Place = tuple[int, int]  # A row and a column, counted from 0.
Ranges = list[tuple[Place, Place]]


class Sheet(NamedTuple):
    is_visible: bool
    rows: Callable[[], Iterator[list[object]]]  # From cell A1.


def read_workbook(file: Input, options: ReadOptions) -> Table:
    def read(sheets: dict[str, Sheet]) -> Table:
        return grid_table(file, enumerate(sheets[_choose_sheet(file.name, sheets, options)].rows(), 1), options)

    return _with_sheets(file, read)


def sheet_names(path: Path) -> list[str]:
    """The visible sheets that have rows, those with a column of text first. Any other kind of file has none."""
    try:
        titles = _with_sheets(Input.from_path(path), lambda sheets: _filled_sheets(sheets, ReadOptions()))
    except FewPromptError:
        return []
    return sorted(titles, key=lambda title: not titles[title])


def _with_sheets(file: Input, use: Callable[[dict[str, Sheet]], Item]) -> Item:
    """openpyxl refuses many workbooks over their styles or their dialect, and calamine then has a turn."""
    for open_sheets in (_xlsx_sheets, _other_sheets):
        try:
            with file.open() as content, warnings.catch_warnings(action="ignore"):
                if sheets := open_sheets(content):
                    return use(sheets)
                reason = "it has no sheets"
        except FewPromptError:
            raise
        except Exception as error:  # From the archive, its XML or a cell: they share no base class.
            reason = first_line(error)
    raise FewPromptError(f"{file.name} is not a readable Excel workbook: {reason}.")


def _filled_sheets(sheets: dict[str, Sheet], options: ReadOptions) -> dict[str, bool]:
    """For each visible sheet that has rows, whether it has a column of text."""
    tops = {title: first_rows(enumerate(sheet.rows(), 1)) for title, sheet in sheets.items() if sheet.is_visible}
    text_names = set() if options.by_position else {*usual_names("text"), *options.named}
    return {
        title: bool(find_header(top, options.header_words).known & text_names) for title, top in tops.items() if top
    }


def _choose_sheet(name: str, sheets: dict[str, Sheet], options: ReadOptions) -> str:
    if options.sheet is not None:
        matches = [options.sheet] if options.sheet in sheets else [s for s in sheets if fold(s) == fold(options.sheet)]
        if len(matches) != 1:
            raise FewPromptError(f"{name} has no sheet {options.sheet!r}; its sheets are {listed(sheets)}.")
        return matches[0]
    if not (filled := _filled_sheets(sheets, options)):
        raise FewPromptError(f"{name} is empty: its visible sheets have no rows.")
    chosen, *rivals = [title for title, has_text in filled.items() if has_text] or filled
    if rivals:
        how = f"as in {f'{name}:{chosen}'!r}" if options.is_extra else "with --sheet"
        raise FewPromptError(f"{name} has rows on several sheets, {listed([chosen, *rivals])}; choose one {how}.")
    if others := [title for title in filled if title != chosen]:
        logger.warning(f"{name}: reading the sheet {chosen!r}, and not {listed(others)}; --sheet chooses another.")
    return chosen


def _unmerged(rows: Iterator[list[object]], merged: Ranges) -> Iterator[list[object]]:
    """A cell that is merged downwards counts in each of its rows, unless the row has nothing else."""
    starts, running = defaultdict(list), dict[int, tuple[int, object]]()
    for (top, column), (bottom, _) in merged:
        starts[top].append((column, bottom))
    for number, cells in enumerate(rows):
        for column, (bottom, value) in running.items() if filled_width(cells) else ():
            if number <= bottom:
                cells += [None] * (column + 1 - len(cells))
                cells[column] = value
        running |= {column: (bottom, cells[column]) for column, bottom in starts.get(number, ()) if column < len(cells)}
        yield cells


def _xlsx_sheets(content: IO[bytes]) -> dict[str, Sheet]:
    """With openpyxl, because calamine does not give the formats that make 7 into 007, or 0.15 into 15%."""
    import openpyxl

    is_uncalculated = b'fullCalcOnLoad="1"' in zipfile.ZipFile(content).read("xl/workbook.xml")
    book = openpyxl.load_workbook(content, read_only=True, data_only=True)

    def rows(sheet: "ReadOnlyWorksheet") -> Iterator[list[object]]:
        merged, unsaved = _merges_and_formulas(sheet, is_uncalculated)
        sheet.reset_dimensions()  # Some writers record them wrongly, which would cut rows off.
        cells = (
            [unsaved.get((row, column)) or _as_typed(cell) for column, cell in enumerate(cells)]
            for row, cells in enumerate(sheet.iter_rows())
        )
        return _unmerged(cells, merged)

    return {sheet.title: Sheet(sheet.sheet_state == "visible", partial(rows, sheet)) for sheet in book.worksheets}


def _merges_and_formulas(sheet: "ReadOnlyWorksheet", is_uncalculated: bool) -> tuple[Ranges, dict[Place, str]]:
    """From the sheet's XML, since openpyxl gives neither when it reads values as a stream."""
    from openpyxl.utils import coordinate_to_tuple

    def place(name: bytes) -> Place:
        row, column = coordinate_to_tuple(name.decode())
        return row - 1, column - 1

    merged, unsaved, tail = set(), dict[Place, str](), b""
    with sheet._get_source() as xml:
        while chunk := xml.read(2**20):
            chunk, tail = tail + chunk, chunk[-(2**14) :]
            merged |= {(place(first), place(last)) for first, last in _MERGED.findall(chunk)}
            for name, formula in re.findall(_UNSAVED % (b"0?" * is_uncalculated), chunk):
                unsaved[place(name)] = UnsavedFormula(f"={html.unescape(formula.decode())}")
    return sorted(merged), unsaved


def _as_typed(cell: "ReadOnlyCell") -> object:
    value = cell.value
    if isinstance(value, str):
        return SheetError(value) if cell.data_type == "e" else _unescaped(value)
    if type(value) in (int, float) and cell.style_array.numFmtId in _LOCAL_DATE_FORMATS:
        from openpyxl.utils.datetime import from_excel

        value = from_excel(value, cell.parent.parent.epoch)
    if isinstance(value, datetime.datetime):
        is_date = value.time() == datetime.time() and "h" not in cell.number_format.lower()
        return value.date() if is_date else value
    if isinstance(value, bool) or not isinstance(value, int | float) or cell.number_format in ("General", "0", "@"):
        return value
    if isinstance(value, int) and value >= 0 and set(cell.number_format) == {"0"}:
        return ZeroPadded(str(value).zfill(len(cell.number_format)))
    number = FormattedInt(value) if isinstance(value, int) else FormattedFloat(value)
    number.number_format = cell.number_format
    return number


def _unescaped(text: str) -> str:
    """A sheet stores a carriage return as _x000D_, and some writers store an emoji as two such halves."""
    text, count = _ESCAPE.subn(lambda code: chr(int(code[1], 16)), text)
    return text if not count else text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _other_sheets(content: IO[bytes]) -> dict[str, Sheet]:
    """.xls, .xlsb, .ods, and any .xlsx that openpyxl refuses."""
    from python_calamine import CalamineWorkbook, CellError, MergedCellsNotSupported, SheetTypeEnum, SheetVisibleEnum

    book = CalamineWorkbook.from_filelike(content)

    def as_typed(value: object) -> object:
        if isinstance(value, CellError):
            return SheetError(value.value)
        return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value

    def rows(title: str) -> Iterator[list[object]]:
        sheet = book.get_sheet_by_name(title)
        grid = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
        try:
            merged = sheet.merged_cell_ranges
        except MergedCellsNotSupported:
            merged = []
        return _unmerged(([as_typed(value) for value in cells] for cells in grid), merged)

    return {
        sheet.name: Sheet(sheet.visible == SheetVisibleEnum.Visible, partial(rows, sheet.name))
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    }

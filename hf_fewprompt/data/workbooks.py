"""Excel and OpenDocument workbooks."""

import contextlib
import datetime
import logging
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, TYPE_CHECKING, NamedTuple

from ..model.errors import FewPromptError, first_line, listed
from ..model.rows import fold, usual_names
from .cells import FormattedFloat, FormattedInt, SheetError, ZeroPadded
from .grid import grid_table
from .header import Cells, find_header, first_rows
from .inputs import ZIP, Input, ReadOptions
from .table import Table, kept

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell

logger = logging.getLogger(__name__)

_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")


class Sheet(NamedTuple):
    is_visible: bool
    rows: Callable[[], Iterator[Cells]]  # From cell A1.


def read_workbook(file: Input, options: ReadOptions) -> Table:
    with _reporting_damage(file), file.open() as content, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About styles and extensions, which are not read.
        is_xlsx = file.head().startswith(ZIP) and "xl/workbook.xml" in zipfile.ZipFile(content).namelist()
        content.seek(0)
        sheets = (_xlsx_sheets if is_xlsx else _other_sheets)(content)
        grid = kept(enumerate(sheets[_choose_sheet(file.name, sheets, options)].rows(), 1))
    return grid_table(file, grid, options)


@contextlib.contextmanager
def _reporting_damage(file: Input) -> Iterator[None]:
    try:
        yield
    except FewPromptError:
        raise
    except Exception as error:  # From the archive, its XML or a cell: they share no base class.
        raise FewPromptError(f"{file.name} is not a readable Excel workbook: {first_line(error)}.") from error


def _choose_sheet(name: str, sheets: dict[str, Sheet], options: ReadOptions) -> str:
    if options.sheet is not None:
        matches = [options.sheet] if options.sheet in sheets else [s for s in sheets if fold(s) == fold(options.sheet)]
        if len(matches) != 1:
            raise FewPromptError(f"{name} has no sheet {options.sheet!r}; its sheets are {listed(sheets)}.")
        return matches[0]
    tops = {title: first_rows(enumerate(sheet.rows(), 1)) for title, sheet in sheets.items() if sheet.is_visible}
    filled = [title for title, top in tops.items() if top]
    if not filled:
        raise FewPromptError(f"{name} is empty: its visible sheets have no rows.")
    text_names = set() if options.by_position else {*usual_names("text"), *options.named}
    candidates = [title for title in filled if find_header(tops[title], options.header_words).known & text_names]
    chosen, *rivals = candidates or filled
    if rivals:
        how = f"as in {f'{name}:{chosen}'!r}" if options.is_extra else "with --sheet"
        raise FewPromptError(f"{name} has rows on several sheets, {listed([chosen, *rivals])}; choose one {how}.")
    if others := [title for title in filled if title != chosen]:
        logger.warning(f"{name}: reading the sheet {chosen!r}, and not {listed(others)}; --sheet chooses another.")
    return chosen


def _xlsx_sheets(content: IO[bytes]) -> dict[str, Sheet]:
    """With openpyxl, because calamine does not give the formats that make 7 into 007, or 0.15 into 15%."""
    import openpyxl

    book = openpyxl.load_workbook(content, read_only=True, data_only=True)

    def rows(title: str) -> Iterator[Cells]:
        book[title].reset_dimensions()  # Some writers record them wrongly, which would cut rows off.
        return ([_as_typed(cell) for cell in cells] for cells in book[title].iter_rows())

    return {sheet.title: Sheet(sheet.sheet_state == "visible", partial(rows, sheet.title)) for sheet in book.worksheets}


def _as_typed(cell: "ReadOnlyCell") -> object:
    value = cell.value
    if isinstance(value, str):
        return SheetError(value) if cell.data_type == "e" else _unescaped(value)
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
    """.xls, .xlsb and .ods."""
    from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

    book = CalamineWorkbook.from_filelike(content)

    def as_typed(value: object) -> object:
        if isinstance(value, CellError):
            return SheetError(value.value)
        return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value

    def rows(title: str) -> Iterator[Cells]:
        sheet = book.get_sheet_by_name(title)
        grid = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
        return ([as_typed(value) for value in cells] for cells in grid)

    return {
        sheet.name: Sheet(sheet.visible == SheetVisibleEnum.Visible, partial(rows, sheet.name))
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    }

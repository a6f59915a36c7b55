"""CSV, TSV and plain text."""

import contextlib
import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator
from itertools import count, islice
from typing import NamedTuple

from ..model.errors import FewPromptError
from .cells import unguarded
from .decoding import Text
from .grid import grid_table
from .header import Cells, Grid, find_header
from .inputs import Input, ReadOptions
from .names import usual_names
from .table import MAX_CELL_CHARACTERS, ROWS_EXAMINED, NumberedRows, Table, cell_too_long, filled_width

logger = logging.getLogger(__name__)

SEPARATORS = ",\t;|"
ONE_COLUMN = "\x1f"
_EXCEL_HINT = re.compile(r'"?sep=.\"?\s*', re.IGNORECASE)


class UnpairedQuotes(FewPromptError):
    pass


class Dialect(NamedTuple):
    separator: str
    is_spaced: bool = False  # Typed with a space after each separator.

    def split(self, text: Text, quotes_are_text: bool = False) -> Grid:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS + 1))
        taken: list[str] = []

        def lines() -> Iterator[str]:
            for index, line in enumerate(text.lines()):
                taken.append(line)
                yield "\n" if index == 0 and _EXCEL_HINT.fullmatch(line) else line

        (separator, is_spaced), quote = self, None if quotes_are_text else '"'
        rows = csv.reader(lines(), delimiter=separator, quotechar=quote, skipinitialspace=is_spaced, strict=True)
        for number in count(1):
            taken.clear()
            try:
                if (cells := next(rows, None)) is None:
                    return
            except csv.Error as error:
                if "field limit" in str(error):
                    raise cell_too_long(text.file.name, number) from error
                if len(taken) != 1 or taken[0].count('"') % 2:
                    raise UnpairedQuotes(f"{text.file.name}, row {number}: its double quotes do not pair up.") from None
                cells = self._split_as_typed(taken[0].rstrip("\r\n"))
            yield number, list(map(unguarded, cells))

    def _split_as_typed(self, line: str) -> list[str]:
        """A line with a text that merely begins with a quotation, as in: "Great" is an understatement."""
        separator = re.escape(self.separator)
        cell = rf'"((?:[^"]|"")*+)"(?={separator}|$)|((?:"[^"]*")?[^{separator}]*)'
        pairs = re.findall(rf"{separator}{' *' * self.is_spaced}(?:{cell})", self.separator + line)
        return [quoted.replace('""', '"') or typed for quoted, typed in pairs]


class Fit(NamedTuple):
    """How well a separator explains the first rows."""

    dialect: Dialect
    known: set[str]  # Known names in the header.
    header_place: int
    agreement: float  # The share of rows that have the usual number of cells, if that is more than one.
    is_prose: bool  # A space follows every separator, as it follows a comma in a sentence.


def _fit(text: Text, separator: str, options: ReadOptions) -> Fit:
    dialect = Dialect(separator)
    top: list[tuple[int, Cells]] = []
    with contextlib.suppress(FewPromptError):  # A fault is reported once the separator is known.
        top.extend(islice((row for row in dialect.split(text) if filled_width(row[1])), ROWS_EXAMINED))
    if not top:
        return Fit(dialect, set(), 0, 0.0, False)
    place, known = find_header(top, options.header_words)
    if options.no_header and not (options.is_extra and known):
        place, known = 0, set()
    header, rows = top[place][1], [cells for _, cells in top[place:]]
    width, agreeing = Counter(map(len, rows)).most_common(1)[0]
    is_split = len(header) > 1 and (width > 1 or bool(known))
    is_spaced = is_split and all(str(cell).startswith(" ") for cell in header[1:])
    is_prose = all(str(cell).startswith(" ") for cells in rows for cell in cells[1:]) and separator != "\t"
    return Fit(Dialect(separator, is_spaced), known, place, is_split * agreeing / len(rows), is_prose)


def _best_fit(text: Text, options: ReadOptions) -> Fit:
    fits = [_fit(text, separator, options) for separator in (ONE_COLUMN, *SEPARATORS)]
    return max(fits, key=lambda fit: (len(fit.known), fit.agreement > 0 and not fit.is_prose, fit.agreement))


def read_delimited(file: Input, options: ReadOptions) -> Table:
    text = Text.of(file, options.encoding)
    fit = _best_fit(text, options)
    is_prose = options.no_header and not fit.known and fit.agreement and fit.is_prose
    if is_prose and fit.agreement == 1:
        raise FewPromptError(
            f"In {file.name}, {fit.dialect.separator!r} may part columns or belong to the texts. "
            "Add a header row, or save one text to a line as .txt."
        )
    return _table(text, Dialect(ONE_COLUMN) if is_prose else fit.dialect, options)


def read_plain(file: Input, options: ReadOptions) -> Table:
    """One text to a line; or a table, if it has a header or the user counts its columns."""
    text = Text.of(file, options.encoding)
    fit = _best_fit(text, options)
    if fit.agreement:
        is_table = len(fit.known) > 1 or (not fit.is_prose and (fit.known or options.by_position))
        is_table = is_table and (fit.agreement > 0.5 or (len(fit.known) > 1 and fit.header_place == 0))
    else:
        is_table = fit.header_place == 0 and fit.known & {*usual_names("text"), *options.named}
    if is_table:
        return _table(text, fit.dialect, options)
    if fit.agreement == 1 and not fit.is_prose and not options.no_header:
        logger.warning(f"{file.name} is read as one text to a line. If it is a table, give --text-column.")
    return read_lines(text)


def read_lines(text: Text) -> Table:
    def rows() -> NumberedRows:
        return ((number, {"text": line.rstrip("\r\n")}) for number, line in enumerate(text.lines(), 1) if line.strip())

    return Table(text.file.name, ["text"], rows, text.file.path).scanned()


def _table(text: Text, dialect: Dialect, options: ReadOptions) -> Table:
    try:
        grid = dialect.split(text, quotes_are_text=dialect.separator == "\t" and _has_stray_quotes(text))
        return grid_table(text.file, grid, options, dialect.separator)
    except UnpairedQuotes:
        if dialect.separator not in ("\t", ONE_COLUMN):
            raise
        return grid_table(text.file, dialect.split(text, quotes_are_text=True), options, dialect.separator)


def _has_stray_quotes(text: Text) -> bool:
    """Research corpora are tab-separated with no quoting: an opening quote there must not swallow the next rows."""
    tabs, endings, is_open = set(), set(), False
    for line in filter(str.strip, text.lines()):
        tabs.add(line.count("\t"))
        endings.add(line[len(line.rstrip("\r\n")) :])
        is_open = is_open or any(cell.startswith('"') and cell.count('"') % 2 for cell in line.split("\t"))
    # A real line break or tab inside a quoted cell leaves the lines with different numbers of tabs, or endings.
    return is_open and len(tabs) == len(endings - {""}) == 1

"""Finds the header in a grid of cells, as CSV files and sheets are, and names the cells under it."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from ..model.errors import FewPromptError, listed
from ..model.rows import fold, is_blank, unique_names
from .inputs import Input, ReadOptions
from .table import NumberedRows, Table, filled_width

logger = logging.getLogger(__name__)

ROWS_EXAMINED = 200
MAX_TITLE_ROWS = 20
# A number, a sentence, or more words than a name has. Surveys do name their columns with whole questions.
_UNLIKE_A_NAME = re.compile(r"[-+]?\d[\d.,:/ -]*|.*\s.*[.!]|.*[。！，].*|(\S+\s+){5}.*[^?:]", re.DOTALL)

Cells = Sequence[object]
Grid = Iterable[tuple[int, Cells]]
Top = Sequence[tuple[int, Cells]]


class Header(NamedTuple):
    place: int  # Among the first rows that are not empty.
    known: set[str]  # The column names by which it was recognised.


def first_rows(grid: Grid) -> Top:
    return list(islice(((number, cells) for number, cells in grid if filled_width(cells)), ROWS_EXAMINED))


def find_header(top: Top, words: set[str]) -> Header:
    """The first row that can be one. Rows above it are a title: narrower than it, or set off by an empty row."""
    filled = [sum(not is_blank(cell) for cell in cells) for _, cells in top]
    found = None
    for place in range(min(len(top), MAX_TITLE_ROWS)):
        is_set_off = place > 0 and top[place][0] > top[place - 1][0] + 1 and filled[place] >= filled[place - 1]
        is_widest = filled[place] > max(filled[:place], default=0)
        if not (is_widest or is_set_off or (max(filled) == 1 and _folded(top[place][1]) == ["text"])):
            continue
        known = {fold(cell) for _, cell in _distinct_cells(top, place)} & words
        if found is None:
            is_header = len(known) > (0 if is_widest else filled[place] // 2)
        else:  # What was taken for the header may be a title such as "Feedback", or a line such as "Topic: phones".
            is_header = len(known) > len(found.known) and (is_widest or len(top) - place > place - found.place > 0)
            is_header = is_header and (filled[found.place] == 1 or (is_widest and is_set_off))
        found = Header(place, known) if is_header else found
    usual = sorted(filled)[len(filled) // 2]
    return found or Header(next(place for place, count in enumerate(filled) if count > 1 or usual == 1), set())


def _distinct_cells(top: Top, place: int) -> list[tuple[int, object]]:
    """A row's filled cells that do not come again in their column, as a label such as "comment" would."""
    row = _folded(top[place][1])
    below = [other for _, cells in top[place + 1 :] if (other := _folded(cells)) != row]
    return [
        (column, top[place][1][column])
        for column, name in enumerate(row)
        if name and not any(other[column : column + 1] == [name] for other in below)
    ]


def _folded(cells: Cells) -> list[str]:
    return ["" if is_blank(cell) else fold(str(cell)[:200]) for cell in cells[: filled_width(cells)]]


def grid_table(file: Input, grid: Callable[[], Grid], options: ReadOptions, cells_can_shift: bool) -> Table:
    """`cells_can_shift`: a stray separator moves cells along, so a row longer than the header cannot be trusted."""
    top = first_rows(grid())
    if not top:
        raise FewPromptError(f"{file.name} is empty: it has no rows.")
    place, known = find_header(top, options.header_words)
    header_number, header = top[place]
    body = [cells for _, cells in top[place + 1 :]]
    has_header = not options.no_header or (options.is_extra and bool(known))
    if not has_header:
        body = [cells for _, cells in top]
        lengths = sorted(map(len, body))
        width = lengths[(len(lengths) - 1) // 2] if cells_can_shift else lengths[-1]
        header_number, header = 0, ["text"] if width == 1 else [None] * width
    elif not known and options.by_position:
        _check_unknown_header(file.name, top, place, cells_can_shift)
    is_short = cells_can_shift and len(body) > 2 and set(map(filled_width, body)) == {len(header) + 1}
    header = [None, *header] if is_short else header
    names, width = unique_names(header), len(header)
    # Some programs end every row but the header with a separator.
    longest = max(width, min(map(len, body), default=0))
    named = [column for column, cell in enumerate(header) if not is_blank(cell)]
    spelled_header = {fold(header[column]) for column in named} if has_header and len(named) > 1 else None
    headings = {name: cell if has_header else name for name, cell in zip(names, header, strict=True)}
    repeats: dict[int, None] = {}

    def repeats_header(number: int, cells: Cells) -> bool:
        if not spelled_header or any(fold(cell) not in spelled_header for cell in cells if not is_blank(cell)):
            return False
        if set(_folded(cells)) - {""} != spelled_header:
            return False
        if _folded(cells) != _folded(top[place][1]):
            raise FewPromptError(f"{file.name}, row {number} is a second header, with the columns in another order.")
        repeats[number] = None
        return True

    def rows() -> NumberedRows:
        for number, cells in grid():
            filled = filled_width(cells)
            # A lone `""` is how writers spell a blank cell in a file of one column.
            if number <= header_number or not (filled or (width == 1 and list(cells) == [""])):
                continue
            if repeats_header(number, cells):
                continue
            if cells_can_shift and len(cells) > width and (filled > width or _has_shifted(cells, longest)):
                raise FewPromptError(
                    f"{file.name}, row {number} has {len(cells)} cells and the table has {width} columns: "
                    "a text that holds the separator needs double quotes around it."
                )
            if filled > len(names):
                names[:] = unique_names([*names, *[None] * (filled - len(names))])
                headings.update({name: None for name in names if name not in headings})
            padded = [*cells, *["" if cells_can_shift else None] * (len(names) - len(cells))]
            pairs = zip(names, padded, strict=False)
            yield number, {name: cell for name, cell in pairs if name in always or not is_blank(cell)}

    always = {names[column] for column in named}
    columns = [names[column] for column in named]
    table = Table(file.name, columns, rows, file.path, headings, is_short, has_header and not known)
    if has_header and place:
        logger.info(f"{file.name}: the header is in row {header_number}, and what is above it is taken for a title.")
    if repeats:
        logger.warning(f"{file.name}: left out the header where it is repeated, in row(s) {listed(repeats)}.")
    return table


def _has_shifted(cells: Cells, longest: int) -> bool:
    """Whether a row with blank cells past the header is longer than its peers, or was cut as at "nice, but"."""
    is_spaced = [str(cell).startswith(" ") for cell in cells[1:] if not is_blank(cell)]
    return len(cells) > longest or (any(is_spaced) and not all(is_spaced))


def _check_unknown_header(name: str, top: Top, place: int, cells_can_shift: bool) -> None:
    """With columns given by position, nothing but its looks says that a row is the header."""
    number, cells = top[place]
    filled = [str(cell).strip() for cell in cells if not is_blank(cell)]
    if filled == [str(column) for column in range(len(filled))]:  # As pandas names columns.
        return
    is_data = len(_distinct_cells(top, place)) < len(filled) or any(map(_UNLIKE_A_NAME.fullmatch, filled))
    if is_data or len(filled) == 1 or (place > 0 and cells_can_shift):
        first = [str(cell) for cell in top[0][1] if not is_blank(cell)]
        raise FewPromptError(
            f"{name} begins with {listed(first)}, which may be a header or data. "
            "Give the columns by name if it is a header, and --no-header if it is data."
        )
    logger.warning(f"{name}: row {number} ({listed(filled)}) is taken as the header; if it is data, give --no-header.")

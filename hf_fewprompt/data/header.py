"""Finds the header in a grid of cells, as CSV files and sheets are."""

import logging
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from ..model.cleaning import is_blank
from ..model.errors import FewPromptError, listed
from ..model.rows import fold
from .names import ID_NAMES, ROLES, usual_names
from .table import ROWS_EXAMINED, filled_width

logger = logging.getLogger(__name__)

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
        is_set_off = is_set_off or folded(top[place][1]) == ["text", "label"][: max(filled)]
        is_widest = filled[place] > max(filled[:place], default=0)
        if not (is_widest or is_set_off):
            continue
        known = {fold(cell) for _, cell in _distinct_cells(top, place)} & words
        if found is None:
            is_header = len(known) > (0 if is_widest else filled[place] // 2)
        else:  # What was taken for the header may be a title such as "Feedback", or a line such as "Topic: phones".
            is_header = len(known) > len(found.known) and (is_widest or len(top) - place > place - found.place > 0)
            is_title = is_set_off and (is_widest or not found.known & usual_names("text"))
            is_header = is_header and (filled[found.place] == 1 or is_title)
        found = Header(place, known) if is_header else found
    usual = sorted(filled)[len(filled) // 2]
    return found or Header(next(place for place, count in enumerate(filled) if count > 1 or usual == 1), set())


def _distinct_cells(top: Top, place: int) -> list[tuple[int, object]]:
    """A row's filled cells that do not come again in their column, as a label such as "comment" would."""
    row = folded(top[place][1])
    below = [other for _, cells in top[place + 1 :] if (other := folded(cells)) != row]
    return [
        (column, top[place][1][column])
        for column, name in enumerate(row)
        if name and not any(other[column : column + 1] == [name] for other in below)
    ]


def folded(cells: Cells) -> list[str]:
    return ["" if is_blank(cell) else fold(str(cell)[:200]) for cell in cells[: filled_width(cells)]]


def may_be_a_label(known: set[str], header: Cells) -> bool:
    """Whether a row's only claim to be the header is one word, such as "comment", that data could hold too."""
    return len(known) == 1 and filled_width(header) > 1 and not known & {*ROLES, *ID_NAMES}


def check_unknown_header(name: str, top: Top, place: int, cells_can_shift: bool) -> None:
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

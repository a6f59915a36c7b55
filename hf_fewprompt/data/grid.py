"""Names the cells under a grid's header, and refuses rows whose cells have moved."""

import functools
import logging
import re
import unicodedata
from collections.abc import Callable, Sequence
from itertools import tee

from ..model.cleaning import is_blank
from ..model.errors import FewPromptError, listed
from ..model.rows import fold
from .header import Cells, Grid, check_unknown_header, find_header, first_rows, folded, may_be_a_label
from .inputs import Input, ReadOptions
from .names import unique_names, usual_names
from .table import NumberedRows, Table, filled_width, kept

logger = logging.getLogger(__name__)

_REST_OF_A_SENTENCE = re.compile(r" (?:(?:but|and|so|though|because) \S|[^\W\dA-Z]\S* \S+ \S)")


def grid_table(file: Input, grid: Grid, options: ReadOptions, separator: str | None = None) -> Table:
    """`separator` is that of a text file, in which a stray one moves cells along."""
    cells_can_shift = separator is not None
    grid, ahead = tee(grid)
    top = first_rows(ahead)
    del ahead  # Or every later row would be kept for it.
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
    elif options.by_position and (not known or (place == 0 and may_be_a_label(known, header))):
        check_unknown_header(file.name, top, place, cells_can_shift)
    is_short = cells_can_shift and len(body) > 2 and set(map(filled_width, body)) == {len(header) + 1}
    is_short = is_short and not all(any(str(cell).startswith(" ") for cell in cells[1:]) for cells in body)
    header = [None, *header] if is_short else header
    names, width = unique_names(header), len(header)
    # Some programs end every row but the header with a separator.
    longest = max(width, min(map(len, body), default=0))
    named = [column for column, cell in enumerate(header) if not is_blank(cell)]
    spelled_header = {fold(header[column]) for column in named} if has_header and len(named) > 1 else None
    headings = {name: cell if has_header else name for name, cell in zip(names, header, strict=True)}
    initials = {"", *(_initial(name[:1]) for name in spelled_header or ())}
    repeats: dict[int, None] = {}
    is_cut = _cut_finder(header, body, {*usual_names("text"), *options.named})

    def repeats_header(number: int, cells: Cells) -> bool:
        if not spelled_header or (isinstance(cells[0], str) and _initial(cells[0][:1]) not in initials):
            return False
        is_alike = all(fold(cell) in spelled_header for cell in cells if not is_blank(cell))
        if not is_alike or set(folded(cells)) - {""} != spelled_header:
            return False
        if folded(cells) != folded(top[place][1]):
            raise FewPromptError(f"{file.name}, row {number} is a second header, with the columns in another order.")
        repeats[number] = None
        return True

    def rows() -> NumberedRows:
        for number, cells in grid:
            filled = filled_width(cells)
            is_empty = not filled and (width != 1 or list(cells) != [""])  # A lone `""` is one column's blank cell.
            if number <= header_number or is_empty or repeats_header(number, cells):
                continue
            if cells_can_shift and len(cells) > width and (filled > width or _has_shifted(cells, longest)):
                raise FewPromptError(
                    f"{file.name}, row {number} has {len(cells)} cells and the table has {width} columns: "
                    "a text that holds the separator needs double quotes around it."
                )
            if separator in (",", ";") and is_cut(cells):
                raise FewPromptError(
                    f"{file.name}, row {number} seems to have a text that is cut at the separator. "
                    "Put double quotes around it, or else take out the space after the separator."
                )
            if filled > len(names):
                names[:] = unique_names([*names, *[None] * (filled - len(names))])
                headings.update({name: None for name in names if name not in headings})
            if len(cells) == len(always) == len(names):
                yield number, dict(zip(names, cells, strict=True))
                continue
            padded = [*cells, *["" if cells_can_shift else None] * (len(names) - len(cells))]
            pairs = zip(names, padded, strict=False)
            yield number, {name: cell for name, cell in pairs if name in always or not is_blank(cell)}

    always = dict.fromkeys(names[column] for column in named)
    table = Table(file.name, [*always], kept(rows()), file.path, headings, is_short, has_header and not known).scanned()
    if has_header and place:
        logger.info(f"{file.name}: the header is in row {header_number}, and what is above it is taken for a title.")
    if repeats:
        logger.warning(f"{file.name}: left out the header where it is repeated, in row(s) {listed(repeats)}.")
    return table


@functools.lru_cache(4096)
def _initial(character: str) -> str:
    """What is left of a cell's first character in any spelling. It spares folding the whole text of every row."""
    return unicodedata.normalize("NFKD", fold(character))[:1]


def _has_shifted(cells: Cells, longest: int) -> bool:
    """Whether a row with blank cells past the header is longer than its peers, or was cut as at "nice, but"."""
    is_spaced = [str(cell).startswith(" ") for cell in cells[1:] if not is_blank(cell)]
    return len(cells) > longest or (any(is_spaced) and not all(is_spaced))


def _cut_finder(header: Cells, body: Sequence[Cells], text_names: set[str]) -> Callable[[Cells], bool]:
    """Finds a row whose text runs on into the next column, as in "nice, but it broke", with no cell to spare."""
    suspects: dict[int, set[str]] = {}
    for column in range(1, len(header)):
        seen = [str(cells[column]) if column < len(cells) else "" for cells in body]
        if fold(header[column - 1]) in text_names and 2 * sum(cell.startswith(" ") for cell in seen) < len(seen):
            suspects[column] = set(seen)

    def is_cut(cells: Cells) -> bool:
        for column, seen in suspects.items():
            rest = str(cells[column]) if column < len(cells) else ""
            if _REST_OF_A_SENTENCE.match(rest) and rest.strip() not in seen:
                return True
        return False

    return is_cut

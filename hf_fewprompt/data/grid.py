"""Finds the header in a grid of cells, as CSV and XLSX files are, and names the cells under it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from ..model.errors import FewPromptError
from .columns import fold
from .table import NumberedRows, Table, filled_width, is_blank, unique_names

ROWS_EXAMINED = 200
MAX_TITLE_ROWS = 20

Grid = Iterable[tuple[int, Sequence[Any]]]


def first_rows(grid: Grid) -> list[tuple[int, Sequence[Any]]]:
    return list(islice(((number, cells) for number, cells in grid if filled_width(cells)), ROWS_EXAMINED))


def find_header(rows: Sequence[tuple[int, Sequence[Any]]], words: Collection[str]) -> tuple[int, int]:
    """The header's index in `rows`, and how many known column names it holds."""
    known = [len({fold(cell) for cell in cells} & {*words}) for _, cells in rows[:MAX_TITLE_ROWS]]
    filled = [sum(not is_blank(cell) for cell in cells) for _, cells in rows]
    # A title is one cell above wider rows.
    usual = Counter(filled).most_common(1)[0][0]
    first_wide = next(index for index, count in enumerate(filled) if count > 1 or usual == 1)
    best = known.index(max(known))
    # A lone known word under a wide first row is a label such as "comment".
    is_header = known[best] > 1 or (known[best] == 1 and (best <= first_wide or filled[best] > filled[first_wide]))
    return (best, known[best]) if is_header else (first_wide, 0)


def grid_table(path: Path, grid: Callable[[], Grid], words: Collection[str], cells_can_shift: bool) -> Table:
    """`cells_can_shift`: a stray separator moves cells along, so a row wider than the header cannot be trusted."""
    top = first_rows(grid())
    if not top:
        raise FewPromptError(f"{path} is empty: it has no rows.")
    index, _ = find_header(top, words)
    header_number, header = top[index]
    widths = {filled_width(cells) for _, cells in top[index + 1 :]}
    is_short = cells_can_shift and widths == {len(header) + 1} and len(top) > index + 3
    kept = sorted({column for _, cells in grid() for column, cell in enumerate(cells) if not is_blank(cell)})
    names = unique_names([None, *header] if is_short else header)
    width = len(names)
    names = unique_names([*names, *[None] * (kept[-1] + 1 - width)])

    def rows() -> NumberedRows:
        for number, cells in grid():
            # A lone `""` is how writers spell a blank cell in a file of one column.
            if number <= header_number or not (filled_width(cells) or (width == 1 and list(cells) == [""])):
                continue
            if cells_can_shift and filled_width(cells) > width:
                raise FewPromptError(
                    f"{path}, row {number} has {filled_width(cells)} cells and the header has {width}: "
                    "a text that holds the separator needs double quotes around it."
                )
            padded = [*cells, *["" if cells_can_shift else None] * (len(names) - len(cells))]
            yield number, {names[column]: padded[column] for column in kept}

    return Table(str(path), [names[column] for column in kept], rows, path.parent, header_is_short=is_short)

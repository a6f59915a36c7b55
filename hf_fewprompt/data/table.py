"""Rows from any source, read as a stream so that a file of any length fits in memory."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..model.errors import FewPromptError

MAX_CELL_CHARACTERS = 1_000_000

NumberedRows = Iterator[tuple[int, dict[str, Any]]]


@dataclass
class Table:
    """`rows()` starts a fresh pass, and gives each row with its number as the user sees it.

    Building one reads the source through, so that a fault anywhere in it is found before any long work.
    """

    name: str
    columns: list[str]
    rows: Callable[[], NumberedRows]
    folder: Path = Path()  # Image paths are relative to it.
    header_is_short: bool = False
    count: int = field(init=False, default=0)

    def __post_init__(self) -> None:
        names = dict.fromkeys(self.columns)
        for number, row in self.rows():
            self.count += 1
            names.update(dict.fromkeys(row))
            if any(isinstance(cell, str) and len(cell) > MAX_CELL_CHARACTERS for cell in row.values()):
                raise cell_too_long(self.name, number)
        self.columns = list(names)
        if not self.count:
            raise FewPromptError(f"{self.name} is empty: it has no rows.")


def cell_too_long(name: str, number: int) -> FewPromptError:
    return FewPromptError(f"{name}, row {number}: a cell is past the limit of {MAX_CELL_CHARACTERS:,} characters.")


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.replace("\ufeff", "").strip()
    return cell is None or (isinstance(cell, float) and cell != cell)


def filled_width(cells: Sequence[Any]) -> int:
    """The number of cells, not counting blank ones at the end."""
    return max((index + 1 for index, cell in enumerate(cells) if not is_blank(cell)), default=0)


def unique_names(header: Iterable[Any]) -> list[str]:
    """A blank name becomes "column 3", and a repeated one "text.1", as in pandas."""
    names: list[str] = []
    repeats: Counter[str] = Counter()
    for position, cell in enumerate(header, 1):
        name = base = f"column {position}" if is_blank(cell) else str(cell).replace("\ufeff", "")
        while name in names:
            repeats[base] += 1
            name = f"{base}.{repeats[base]}"
        names.append(name)
    return names

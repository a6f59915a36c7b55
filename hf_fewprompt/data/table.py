"""Rows from any source, read as a stream so that a file of any length fits in memory."""

import hashlib
import pickle
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ..model.cleaning import is_blank
from ..model.errors import FewPromptError

if TYPE_CHECKING:
    import pyarrow

MAX_CELL_CHARACTERS = 1_000_000
ROWS_EXAMINED = 200
ROWS_KEPT_TOGETHER, BYTES_KEPT_IN_MEMORY = 256, 2**24

Item = TypeVar("Item")
Row = dict[str, object]
NumberedRows = Iterator[tuple[int, Row]]


@dataclass
class Table:
    """`rows()` starts a fresh pass, and gives each row with its number as the user sees it.

    Args:
        path: The file that holds the rows, if one does.
        headings: For a grid, each column's name and its header cell as typed. Empty columns are included.
        header_is_short: The rows have one cell more than the header.
        header_is_unknown: The header was not recognised by any of its names.
        batches: For a source with an Arrow schema, its rows exactly as stored.
        hints: For a role, the columns in which the tool that wrote the rows keeps it.
        takes_options: Whether the user can name its columns, which in `model.predict` they cannot.
        count, checksum: Of its rows, once it is `scanned`.
    """

    name: str
    columns: list[str]
    rows: Callable[[], NumberedRows]
    path: Path | None = None
    headings: dict[str, object] = field(default_factory=dict)
    header_is_short: bool = False
    header_is_unknown: bool = False
    batches: "Callable[[], Iterator[pyarrow.RecordBatch]] | None" = None
    hints: dict[str, list[str]] = field(default_factory=dict)
    takes_options: bool = True
    count: int = 0
    checksum: str = ""

    def scanned(self) -> "Table":
        """Reads the source through, so that a fault anywhere in it is found before any long work."""
        names, digest, count = dict.fromkeys(self.columns), hashlib.sha256(), 0
        for number, row in self.rows():
            count += 1
            if not row.keys() <= names.keys():
                names.update(dict.fromkeys(row))
            digest.update(spelled := repr(row).encode(errors="backslashreplace"))
            if len(spelled) > MAX_CELL_CHARACTERS and _longest_text(row) > MAX_CELL_CHARACTERS:
                raise cell_too_long(self.name, number)
        if not count:
            advice = " If its one row is not a header, give --no-header." * self.header_is_unknown
            raise FewPromptError(f"{self.name} is empty: it has no rows.{advice}")
        columns = list({name: None for name in self.headings if name in names} | names)
        return replace(self, columns=columns, count=count, checksum=digest.hexdigest())

    def without(self, columns: Collection[str]) -> "Table":
        """The same rows, with these columns out of sight."""
        shown = [name for name in self.columns if name not in columns]
        return replace(self, columns=shown, headings=dict.fromkeys(self.positions))

    def with_rows(self, rows: Iterable[tuple[int, Row]]) -> "Table":
        """The same source, as an adapter reads it."""
        return replace(self, columns=[], rows=kept(rows), batches=None).scanned()

    def each(self, read: Callable[[Row], Item], writer: str) -> Iterator[tuple[int, Item]]:
        """Each row's number and what `read` makes of it. A row of another shape than `writer` gives is refused."""
        for number, row in self.rows():
            try:
                yield number, read(row)
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
                raise FewPromptError(f"{self.name}, row {number} is not as {writer} wrote it: {reason}.") from error

    def with_hint(self, role: str, columns: Iterable[str]) -> "Table":
        return replace(self, hints={**self.hints, role: list(columns)})

    def has(self, *columns: str) -> bool:
        return all(column in self.columns for column in columns)

    def sample(self, column: str) -> list[object]:
        """A column's filled cells among the first rows."""
        rows = islice(self.rows(), ROWS_EXAMINED) if column in self.columns else ()
        return [row[column] for _, row in rows if not is_blank(row.get(column))]

    @property
    def folder(self) -> Path:
        """Image paths are relative to it."""
        return self.path.parent if self.path else Path()

    @property
    def positions(self) -> list[str]:
        """The columns as the user counts them, empty ones included."""
        return list(dict.fromkeys([*self.headings, *self.columns]))


def _longest_text(row: Row) -> int:
    return max((len(cell) for cell in row.values() if isinstance(cell, str)), default=0)


def cell_too_long(name: str, number: int) -> FewPromptError:
    return FewPromptError(f"{name}, row {number}: a cell is past the limit of {MAX_CELL_CHARACTERS:,} characters.")


def chunked(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def kept(rows: Iterable[Item]) -> Callable[[], Iterator[Item]]:
    """Parses the rows once, for any number of passes. The file that holds many has no name, so a kill leaves none."""
    store, starts = tempfile.SpooledTemporaryFile(BYTES_KEPT_IN_MEMORY), list[int]()  # noqa: SIM115

    def replay() -> Iterator[Item]:
        for start in starts:
            store.seek(start)
            yield from pickle.load(store)

    weakref.finalize(replay, store.close)
    for chunk in chunked(rows, ROWS_KEPT_TOGETHER):
        starts.append(store.tell())
        pickle.dump(chunk, store)
    return replay


def filled_width(cells: Sequence[object]) -> int:
    """The number of cells, not counting blank ones at the end."""
    width = len(cells)
    while width and is_blank(cells[width - 1]):
        width -= 1
    return width

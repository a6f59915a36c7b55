"""CSV, TSV, JSON, JSON Lines and plain text."""

import contextlib
import csv
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import chardet

from ..model.errors import FewPromptError
from .grid import Grid, find_header, first_rows, grid_table
from .table import MAX_CELL_CHARACTERS, NumberedRows, Table, cell_too_long, filled_width

# Among all that it knows, chardet takes a lone curly quote for some rare code page.
ENCODINGS = "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252 gb18030 cp1251 cp932 big5hkscs cp949".split()  # noqa: SIM905
SEPARATORS = ",\t;|"
ONE_COLUMN = "\x1f"
_FENCE = re.compile(r"\ufeff?```\w*\s*")


def detect_encoding(path: Path) -> str:
    content = path.read_bytes()
    encoding = chardet.detect(content, max_bytes=len(content), include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise FewPromptError(f"{path} is not text in a usual encoding; name its encoding with --encoding.")
    return encoding


def lines(path: Path, encoding: str) -> Iterator[str]:
    try:
        with path.open(encoding=encoding, newline="") as file:
            fenced = False
            for number, line in enumerate(file):
                # A table pasted from a chat keeps its code fence.
                is_fence = number == 0 and _FENCE.fullmatch(line)
                fenced = fenced or bool(is_fence)
                yield "\n" if is_fence or (fenced and line.strip() == "```") else line.removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise FewPromptError(f"{path} cannot be read with the encoding {encoding!r}: {error}.") from error


def read_plain(path: Path, encoding: str, words: Collection[str]) -> Table:
    """One text to a line; or a table, as Excel's "Text (Tab delimited)" saves it."""
    top = first_rows(enumerate((line.split("\t") for line in lines(path, encoding)), 1))
    index, known = find_header(top, words) if top else (0, 0)
    if known and len(top[index][1]) > 1:
        return read_delimited(path, encoding, words)

    def rows() -> NumberedRows:
        for number, line in enumerate(lines(path, encoding), 1):
            if line.strip():
                yield number, {"text": line.rstrip("\r\n")}

    return Table(str(path), ["text"], rows, path.parent)


def read_delimited(path: Path, encoding: str, words: Collection[str]) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS + 1))

    def grid(**dialect: Any) -> Grid:
        number = 0
        try:
            for number, cells in enumerate(csv.reader(lines(path, encoding), **dialect), 1):
                yield number, cells
        except csv.Error as error:
            if "field limit" in str(error):
                raise cell_too_long(str(path), number + 1) from error
            raise FewPromptError(f"{path}, row {number + 1}: its double quotes do not pair up ({error}).") from error

    def fit(separator: str) -> tuple[int, float, bool]:
        """Known names in the header, then the share of rows as wide as it, then whether it is typed with spaces."""
        with contextlib.suppress(FewPromptError):
            if top := first_rows(grid(delimiter=separator)):
                index, known = find_header(top, words)
                header = top[index][1]
                widths = Counter(len(cells) for _, cells in top[index:])
                agreement = max(widths.values()) / widths.total() if len(header) > 1 else 0.0
                return known, agreement, len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
        return 0, 0.0, False

    fits = {separator: fit(separator) for separator in (ONE_COLUMN, *SEPARATORS)}
    separator = max(fits, key=lambda candidate: fits[candidate][:2])
    dialect = {"delimiter": separator, "strict": True, "skipinitialspace": fits[separator][2]}
    if separator in ("\t", ONE_COLUMN) and _quotes_are_text(partial(grid, **dialect), separator):
        dialect["quoting"] = csv.QUOTE_NONE
    return grid_table(path, partial(grid, **dialect), words, cells_can_shift=True)


def _quotes_are_text(grid: Any, separator: str) -> bool:
    """Research corpora are tab-separated with no quoting: an opening quote there must not swallow the next rows."""
    try:
        quoted = sum(1 for _, cells in grid() if filled_width(cells))
    except FewPromptError:
        return True
    # A real line break inside a quoted cell would leave a line narrower than the header.
    widths = [len(cells) for _, cells in grid(quoting=csv.QUOTE_NONE) if filled_width(cells)]
    return separator == "\t" and quoted < len(widths) and min(widths) == widths[0] > 1


def read_json(path: Path, encoding: str, words: Collection[str]) -> Table:
    """JSON Lines, whatever the extension says, or one JSON document."""
    filled = (line for line in lines(path, encoding) if line.strip())
    first, second = next(filled, ""), next(filled, "")
    is_lines = not first or (bool(second) and _parses(first))
    if not is_lines:
        records = _records(path, _parse(path, "".join(lines(path, encoding)), None))

    def rows() -> NumberedRows:
        if is_lines:
            numbered = ((n, _parse(path, line, n)) for n, line in enumerate(lines(path, encoding), 1) if line.strip())
        for number, record in numbered if is_lines else enumerate(records, 1):
            if not isinstance(record, dict | str):
                raise FewPromptError(f'{path}, row {number} is not an object such as {{"text": "..."}}.')
            if record != {}:
                yield number, record if isinstance(record, dict) else {"text": record}

    return Table(str(path), [], rows, path.parent)


def _parses(line: str) -> bool:
    try:
        json.loads(line, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


def _parse(path: Path, source: str, line: int | None) -> Any:
    try:
        return json.loads(source, strict=False)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", "it is nested too deeply or holds too long a number")
        raise FewPromptError(
            f"{path}, line {line or getattr(error, 'lineno', 1)} is not valid JSON: {reason}."
        ) from error


def _records(path: Path, document: Any) -> list[Any]:
    """A list of rows, an object that wraps one, pandas' columns, or a single row."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    tables = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(tables) == 1 and "text" not in document:
        return tables[0]
    if values and all(isinstance(value, dict) for value in values):
        return [{name: column.get(key) for name, column in document.items()} for key in values[0]]
    if values and all(isinstance(value, list) for value in values):
        if tables or len(set(map(len, values))) > 1:
            raise FewPromptError(f"{path} holds several lists ({', '.join(document)}); save one list of rows.")
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    return [document]

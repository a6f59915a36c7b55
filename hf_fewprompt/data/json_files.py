"""JSON and JSON Lines."""

import json
from collections.abc import Iterable

from ..model.errors import FewPromptError
from .decoding import Text
from .inputs import Input, ReadOptions
from .names import columns_for, unique_names
from .table import Row, Table, kept

_JSON = json.JSONDecoder(strict=False)


def read_json(file: Input, options: ReadOptions) -> Table:
    """JSON Lines, whatever the extension says, or one JSON document."""
    text = Text.of(file, options.encoding)
    filled = (line for line in text.lines() if line.strip())
    first, second = next(filled, ""), next(filled, "")
    records: Iterable[tuple[int, object]]
    if not first or (second and _parses(first)):
        records = ((n, _parse(file.name, line, n)) for n, line in enumerate(text.lines(), 1) if line.strip())
    else:
        records = enumerate(_records(file.name, _parse(file.name, "".join(text.lines()), None)), 1)
    rows = ((number, _as_row(file.name, number, record)) for number, record in records if record != {})
    return Table(file.name, [], kept(rows), file.path).scanned()


def _as_row(name: str, number: int, record: object) -> Row:
    if isinstance(record, dict):
        return record
    is_pair = isinstance(record, list) and list(map(type, record)) == [str, dict]  # As spaCy's examples are.
    if not isinstance(record, str) and not is_pair:
        raise FewPromptError(f'{name}, row {number} is not an object such as {{"text": "..."}}.')
    return {"text": record}


def looks_like_json(file: Input) -> bool:
    """For a file with no telling name."""
    start = file.head().decode("ascii", "ignore").replace("\0", "").lstrip()
    return start[:1] in ("{", "[") and start[1:].lstrip()[:1] in ('"', "{", "}", "]")


def _parses(line: str) -> bool:
    try:
        _JSON.decode(line)
    except (ValueError, RecursionError):
        return False
    return True


def _parse(name: str, source: str, line: int | None) -> object:
    try:
        return _JSON.decode(source)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", "it is nested too deeply or holds too long a number")
        line = line or getattr(error, "lineno", 1)
        raise FewPromptError(f"{name}, line {line} is not valid JSON: {reason}.") from error


def _records(name: str, document: object) -> list[object]:
    """A list of rows, an object that wraps one, one of pandas' layouts, or a single row."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if isinstance(document.get("data"), dict) and "annotations" in document:  # One task of Label Studio's.
        return [document]
    values = list(document.values())
    tables = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(tables) == 1 and not isinstance(document.get("text"), str):
        return tables[0]
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        width = len(document["columns"])
        if any(not isinstance(cells, list) or len(cells) != width for cells in document["data"]):
            raise FewPromptError(f"{name} has a row that does not match its list of columns.")
        return [dict(zip(unique_names(document["columns"]), cells, strict=True)) for cells in document["data"]]
    if values and all(isinstance(value, dict) for value in values):
        has_text = any(isinstance(values[0][column], str) for column in columns_for("text", values[0]))
        if has_text and not columns_for("text", document):
            return [{"key": key, **row} for key, row in document.items()]
        keys = dict.fromkeys(key for column in values for key in column)
        return [{title: column.get(key) for title, column in document.items()} for key in keys]
    if values and all(isinstance(value, list) for value in values):
        if tables or len(set(map(len, values))) > 1:
            raise FewPromptError(f"{name} holds several lists ({', '.join(document)}); save one list of rows.")
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    return [document]

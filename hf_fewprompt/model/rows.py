"""A user's rows, and what the model reads of them. It needs no torch."""

import os
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .cleaning import as_text, is_blank, without_quotes
from .errors import FewPromptError, listed
from .images import is_url
from .task_spec import TaskSpec

_TITLE_ROLE = re.compile(r"text_\d+")  # That of a column which is read in front of the text.
_NAMES_IN_MESSAGES = {"image": "photos", "aspect": "aspects", "text_pair": "pairs of texts"}
ASPECT_PLACEHOLDER = "$T$"  # In aspect corpora, this marks where the aspect stood in the text.

Cells = dict[str, list[object]]  # By role.
TableReader = Callable[[TaskSpec, object, Collection[str]], Cells]  # Finds the cells of some roles.


class Row(NamedTuple):
    """What a model reads of one row."""

    text: str
    second: str = ""  # The aspect, or the second text of a pair.
    image: object = None


class Rows(NamedTuple):
    """Cells as the user gave them."""

    texts: Sequence[object]
    aspects: Sequence[object] | None = None  # Or the second texts of pairs.
    images: Sequence[object] | None = None

    def check(self, spec: TaskSpec) -> None:
        """Refuses aspects or photos that do not line up with the texts, or that the model would have to drop."""
        count = len(self.texts)
        for name, values in (("aspects", self.aspects), ("images", self.images)):
            if values is not None and (isinstance(values, str) or len(values) != count):
                raise FewPromptError(f"There are {count} texts, so {name} must be a list of {count}.")
        takes_second = spec.reads_aspects or spec.reads_pairs
        if self.aspects is not None and not takes_second and any(as_text(cell, "aspect") for cell in self.aspects):
            raise FewPromptError(f"Leave out the aspects: {cannot_read('aspect')}.")
        if self.images is not None and "image" not in spec.roles and any(as_photo(c) is not None for c in self.images):
            raise FewPromptError(f"Leave out the images: {cannot_read('image')}.")

    def cleaned(self, spec: TaskSpec) -> list[Row]:
        self.check(spec)
        seconds, images = ([None] * len(self.texts) if cells is None else cells for cells in self[1:])
        pairs = list(map(text_and_aspect, self.texts, seconds))
        if not spec.keep_quotes:
            pairs = [(_new_message(text), second and _new_message(second)) for text, second in pairs]
        if spec.reads_aspects and spec.rules.cleaning > 1:
            pairs = [(text, _as_spelled_in(text, aspect)) for text, aspect in pairs]
        return [Row(text, second, image) for (text, second), image in zip(pairs, images, strict=True)]


def _new_message(text: str) -> str:
    if (blanked := without_quotes(text)) is text:
        return text
    return as_text("\n".join(line for line in blanked.split("\n") if not line.isspace()))


def _as_spelled_in(text: str, aspect: str) -> str:
    """To a cased vocabulary, "WIFI" is another word than the text's "wifi"."""
    found = None if aspect in text else re.search(re.escape(aspect), text, re.IGNORECASE)
    return found[0] if found else aspect


def text_and_aspect(text: object, aspect: object) -> tuple[str, str]:
    text, aspect = as_text(text), as_text(aspect, "aspect")
    return text.replace(ASPECT_PLACEHOLDER, aspect) if aspect else text, aspect


def title_columns(columns: Mapping[str, str]) -> dict[str, str]:
    """Those of a model's columns that are read in front of its text. If it has none, its text's name says so."""
    return {role: name for role, name in columns.items() if _TITLE_ROLE.fullmatch(role) or role == "text"}


def title_roles(columns: Iterable[str]) -> list[str]:
    return list(filter(_TITLE_ROLE.fullmatch, columns))


def with_titles(titles: Iterable[object], text: object) -> object:
    """One text, in which each title ends as a sentence does."""
    if not (parts := list(filter(None, (as_text(title, "title") for title in titles)))):
        return text
    gap = "\n" if without_quotes(body := as_text(text))[:1].isspace() else " "  # Or a title would go with a quote.
    return (" ".join(part + "." * part[-1].isalnum() for part in parts) + gap + body).strip()


def as_photo(cell: object, folder: Path = Path()) -> object:
    """`None` for no photo, and a path as seen from `folder`. Anything else is left for the loader to judge."""
    if isinstance(cell, Mapping):
        cell = cell.get("bytes") or cell.get("path")
    if is_blank(cell):
        return None
    if is_url(cell) or not isinstance(cell, str | os.PathLike | int | float):
        return cell
    typed = str(cell).strip()
    # A sheet made on Windows separates folders with backslashes.
    spellings = [folder / os.path.expanduser(name) for name in (typed, typed.replace("\\", "/"))]
    return str(next(filter(os.path.exists, spellings), spellings[0]))


def fold(name: object) -> str:
    """Makes "Review Text " and "review_text" the same."""
    return re.sub(r"[\s_\ufeff-]+", "_", unicodedata.normalize("NFKC", str(name)).casefold()).strip("_")


def cannot_read(role: str) -> str:
    return f"this model was trained without {_NAMES_IN_MESSAGES[role]}, and cannot read them"


def as_list(values: Any, name: str) -> list[object]:
    """One value, or any ordered collection of them, as a list."""
    if isinstance(values, set | frozenset):
        raise FewPromptError(f"{name} is a set, which has no order; give a list.")
    if isinstance(values, np.ndarray) and values.ndim != 1:
        if values.ndim and values.size != len(values):
            raise FewPromptError(f"{name} has the shape {values.shape}; give one value for each row.")
        return values.reshape(-1).tolist()
    if hasattr(values, "to_pylist"):
        return values.to_pylist()
    if hasattr(values, "columns"):
        raise FewPromptError(f"{name} is a table; give one of its columns.")
    is_one = isinstance(values, str | bytes | bytearray | Mapping) or hasattr(values, "read")
    return [values] if is_one or not isinstance(values, Iterable) else list(values)


def _named_cells(spec: TaskSpec, data: Any, roles: Collection[str]) -> Cells:
    """The columns that are named as the roles, or as in training. The installed package also guesses other names."""
    if hasattr(data, "num_rows") and hasattr(data, "with_format"):
        data = data.with_format("arrow")[:]  # `datasets` would fetch the photos that are URLs.
    elif hasattr(data, "iloc") and (data.ndim > 1 or spec.columns.get("text", "text") in data):
        data = data.to_dict("records") if data.ndim > 1 else data.to_dict()
    items = as_list(data, "texts")
    if not any(isinstance(row, Mapping) for row in items):
        return {"text": items}
    rows = [{fold(n): cell for n, cell in row.items()} if isinstance(row, Mapping) else {"text": row} for row in items]
    keys, titles = {key for row in rows for key in row}, title_roles(spec.columns)
    names = {role: name if (name := fold(spec.columns.get(role, role))) in keys else role for role in (*titles, *roles)}
    cells = {role: [row.get(name) for row in rows] for role, name in names.items() if name in keys}
    unread = sorted(keys - {*names.values(), *map(fold, spec.columns.values()), "label", "id"})
    if "text" not in cells and (unread or "image" not in cells):
        raise FewPromptError(f"The rows have no {names['text']!r} column; their columns are {listed(sorted(keys))}.")
    if skipped := [*(spec.columns[role] for role in names if role in spec.columns and role not in cells), *unread]:
        warnings.warn(f"The rows are read without {listed(skipped)}; only {listed(cells)} is read.", stacklevel=5)
    return cells


def read_rows(
    spec: TaskSpec, data: object, seconds: object = None, images: object = None, read_table: TableReader = _named_cells
) -> Rows:
    """Texts, or a table or one of its rows. `seconds` (aspects or second texts) and `images` replace a table's own."""
    if isinstance(data, Rows):
        return data
    data, second = list(data) if isinstance(data, Iterator) else data, "text_pair" if spec.reads_pairs else "aspect"
    cells = {role: as_list(v, f"{role}s") for role, v in ((second, seconds), ("image", images)) if v is not None}
    if data is not None or "image" not in cells:
        cells |= read_table(spec, data, [role for role in spec.roles if role not in cells])
    if (texts := whole_texts(cells)) and spec.reads_pairs and second not in cells:
        raise FewPromptError("This model compares two texts, and the second is missing: give a 'text_pair' for each.")
    return Rows(texts, cells.get(second), cells.get("image"))


def whole_texts(cells: Cells) -> list[object]:
    """Each row's text behind its titles. Rows of photos may have none."""
    texts: list[object] = cells["text"] if "text" in cells else [""] * len(cells["image"])
    titles = [cells[role] for role in title_roles(cells)]
    return [with_titles(own, text) for text, *own in zip(texts, *titles, strict=True)] if titles else texts

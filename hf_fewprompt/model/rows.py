"""The one path from a user's rows to what the model reads, for Python and the commands alike. It needs no torch."""

import os
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .cleaning import as_text, is_blank, without_quotes
from .errors import FewPromptError, listed
from .images import is_url
from .task_spec import TaskSpec

ROLES = ("text", "label", "aspect", "image", "text_pair")
USUAL_NAMES = {
    "text": "sentence review content comment tweet post message body document feedback review_text review_body "
    "comment_text tweet_text sentence1 text1 text_a question1 premise 文本 评论 内容 句子",
    "label": "labels sentiment class category polarity emotion topic intent target 标签 情感 类别",
    "aspect": "aspect_term 方面",
    "image": "photo picture img image_path image_file photo_path file_name 图片",
    "text_pair": "sentence2 text2 text_b question2 hypothesis",
}
# Columns that are read in front of the text have the roles "text_1", "text_2" and so on. By default, a title is one.
TITLE_NAMES = ("title", "subject", "headline", "subject_line", "review_title", "review_headline", "标题")
_TITLE_ROLE = re.compile(r"text_\d+")
_NAMES_IN_MESSAGES = {"image": "photos", "aspect": "aspects", "text_pair": "pairs of texts"}
ID_NAMES = ("id", "index", "idx")
# In aspect corpora, this marks where the aspect stood in the text.
ASPECT_PLACEHOLDER = "$T$"
ROWS_CHECKED_FOR_ASPECTS = 10_000

Record = Mapping[str, object]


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
        for name, values in (("aspects", self.aspects), ("images", self.images)):
            if values is not None and (isinstance(values, str) or len(values) != len(self.texts)):
                raise FewPromptError(
                    f"There are {len(self.texts)} texts, so {name} must be a list of {len(self.texts)}."
                )
        takes_second = spec.reads_aspects or spec.reads_pairs
        if self.aspects is not None and not takes_second and any(as_text(cell, "aspect") for cell in self.aspects):
            raise FewPromptError(f"Leave out the aspects: {cannot_read('aspect')}.")
        if self.images is not None and "image" not in spec.roles and any(as_photo(c) is not None for c in self.images):
            raise FewPromptError(f"Leave out the images: {cannot_read('image')}.")

    def cleaned(self, spec: TaskSpec) -> list[Row]:
        self.check(spec)
        seconds, images = ([None] * len(self.texts) if cells is None else cells for cells in self[1:])
        cells = zip(map(text_and_aspect, self.texts, seconds), images, strict=True)
        rows = [Row(text, second, image) for (text, second), image in cells]
        if not spec.keep_quotes:
            rows = [Row(_new_message(text), _new_message(second), image) for text, second, image in rows]
        if spec.reads_aspects and spec.rules.cleaning > 1:
            rows = [Row(text, _as_spelled_in(text, aspect), image) for text, aspect, image in rows]
        return rows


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


def usual_names(*roles: str) -> set[str]:
    return {name for role in roles for name in (role, *USUAL_NAMES[role].split())}


def unique_names(header: Iterable[object]) -> list[str]:
    """A blank name becomes "column 3", and a repeated one "text.1", as in pandas."""
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for position, cell in enumerate(header, 1):
        name = base = f"column {position}" if is_blank(cell) else str(cell).replace("\ufeff", "")
        while name in names:
            repeats[base] += 1
            name = f"{base}.{repeats[base]}"
        names[name] = None
    return list(names)


def columns_for(role: str, columns: Collection[str], remembered: str | None = None) -> list[str]:
    """The columns with the best claim to a role: the name used in training, the role's own, or a usual one."""
    for names in ([fold(remembered)] if remembered else [], [role], USUAL_NAMES[role].split()):
        matches = [column for column in columns if fold(column) in names]
        if matches:
            return matches + [name for name in columns if name.endswith(".1") and name[:-2] in matches]
    return []


def may_hide_aspects(columns: Iterable[str], remembered: Mapping[str, str]) -> bool:
    """Whether one of these unused columns could hold the aspects under another name."""
    known = {*usual_names(*ROLES), *ID_NAMES, *TITLE_NAMES, *map(fold, remembered.values())}
    known -= {"target", "subject", "text_pair"}
    return any(fold(column) not in known for column in columns)


def needs_no_text(unused: Iterable[str], remembered: Mapping[str, str]) -> bool:
    """Whether rows of photos may lack a text column: the model had none, or no other column could be it."""
    return (bool(remembered) and "text" not in remembered) or not may_hide_aspects(unused, remembered)


def cannot_read(role: str) -> str:
    return f"this model was trained without {_NAMES_IN_MESSAGES[role]}, and cannot read them"


def depends_on_aspects(pairs: Iterable[tuple[object, object]]) -> bool:
    """Whether judging these texts as a whole would mislead: one has several aspects, or a gap for its aspect."""
    seen: dict[str, str] = {}
    for text, aspect in islice(pairs, ROWS_CHECKED_FOR_ASPECTS):
        if is_blank(aspect) or not isinstance(text, str):
            continue
        if ASPECT_PLACEHOLDER in text or seen.setdefault(text, fold(aspect)) != fold(aspect):
            return True
    return False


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


def records_in(data: Any, text_column: str | None = None) -> list[Record] | None:
    """The rows of a table, or one row, as dicts. `None` if the data has no column names."""
    if hasattr(data, "with_format") and hasattr(data, "num_rows") and not isinstance(data, Mapping):
        return data.with_format("arrow")[:].to_pylist()  # `datasets` would fetch the photos that are URLs.
    if hasattr(data, "itertuples"):
        names = unique_names(data.columns)
        return [dict(zip(names, cells, strict=True)) for cells in data.itertuples(index=False, name=None)]
    if hasattr(data, "to_dicts"):
        return data.to_dicts()
    if isinstance(data, Mapping) and data and all(map(_is_column, data.values())):
        columns = {str(name): as_list(column, repr(name)) for name, column in data.items()}
        if len(set(map(len, columns.values()))) > 1:
            raise FewPromptError(f"The columns {listed(columns)} differ in length.")
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    if (row := _as_record(data, text_column)) is not None:
        return [row]
    items = as_list(data, "texts")
    records = [_as_record(item, text_column) for item in items]
    if all(record is None for record in records):
        return None
    return [{"text": item} if record is None else record for item, record in zip(items, records, strict=True)]


def _is_column(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _as_record(row: Any, text_column: str | None) -> Record | None:
    if isinstance(row, str):
        return None
    if hasattr(row, "_asdict"):
        row = row._asdict()
    elif hasattr(row, "iloc") and len(row) and all(isinstance(name, str) for name in row.index):
        # A DataFrame's row and its column are both a Series. A row is named by its index, and a column by its header.
        could_be_row = row.name is None or not columns_for("text", [str(row.name)], text_column)
        if not isinstance(row.name, str | None) or (could_be_row and columns_for("text", row.index, text_column)):
            row = dict(zip(unique_names(row.index), row, strict=True))
    return {str(name): cell for name, cell in row.items()} if isinstance(row, Mapping) else None


def read_rows(spec: TaskSpec, data: object, seconds: object = None, images: object = None) -> Rows:
    """Texts, or a table or one of its rows, as lists.

    `seconds`, which are aspects or the second texts of pairs, and `images` take the place of a table's own.
    """
    if isinstance(data, Rows):
        return data
    readable, remembered = spec.roles, spec.columns
    data = list(data) if isinstance(data, Iterator) else data
    second = "text_pair" if "text_pair" in readable else "aspect"
    given = {second: seconds, "image": images}
    cells = {role: as_list(values, f"{role}s") for role, values in given.items() if values is not None}
    if data is None and "image" in cells:
        data = [""] * len(cells["image"])
    if records := records_in(data, remembered.get("text")):
        roles = [role for role in ("text", "aspect", "image", "text_pair") if role not in cells]
        found, unused = cells_by_role(records, roles, remembered)
        if "aspect" not in readable and depends_on_aspects(zip(found["text"], found.get("aspect", ()), strict=False)):
            raise FewPromptError(
                f"The rows ask about aspects, but {cannot_read('aspect')}. Give the texts alone to judge each whole."
            )
        cells.update(without_unread(found, readable))
        for role in {"image", *["aspect"] * (not spec.finds_aspects)} & remembered.keys() & {*readable} - cells.keys():
            problem = f"The rows have no {remembered[role]!r} column"
            if role == "aspect" and may_hide_aspects(unused, remembered):
                raise FewPromptError(f"{problem}; give aspects=, or the texts alone to judge each whole.")
            warnings.warn(f"{problem}, so they are scored without the {role}.", stacklevel=4)
    else:
        cells["text"] = as_list(data, "texts") if records is None else []
    if second == "text_pair" and second not in cells and cells["text"]:
        raise FewPromptError("This model compares two texts, and the second is missing: give a 'text_pair' for each.")
    return Rows(cells["text"], cells.get(second), cells.get("image"))


def cells_by_role(
    records: Sequence[Record], roles: Collection[str], remembered: Mapping[str, str]
) -> tuple[dict[str, list[object]], list[str]]:
    """The cells of each role that has a column, and the columns left over. The text needs one, unless photos do."""
    columns = list(dict.fromkeys(name for record in records for name in record))
    unused, cells = list(columns), {}
    for role in roles:
        others = {fold(name) for other, name in remembered.items() if other != role}
        matches = columns_for(role, [name for name in unused if fold(name) not in others], remembered.get(role))
        if len(matches) > 1:
            raise FewPromptError(f"The {role} could be any of {listed(matches)}; give only the column to read.")
        if matches:
            cells[role] = [record.get(matches[0]) for record in records]
            unused.remove(matches[0])
    if "text" not in roles:
        return cells, unused
    titles, missing = titles_among(unused, remembered)
    unused = [name for name in unused if name not in titles]
    if "text" not in cells and not titles and ("image" not in cells or not needs_no_text(unused, remembered)):
        name = remembered.get("text", "text")
        raise FewPromptError(f"The rows have no {name!r} column; their columns are {listed(columns)}.")
    if "text" in remembered and "text" not in cells and titles:
        missing.append(remembered["text"])
    if missing:
        warnings.warn(f"The rows have no {listed(missing)} column, so they are read without it.", stacklevel=5)
    texts = cells.get("text", [""] * len(records))
    cells["text"] = [with_titles(map(record.get, titles), text) for record, text in zip(records, texts, strict=True)]
    return cells, unused


def titles_among(columns: Collection[str], remembered: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """The columns to read in front of the text, and those that are lacking. A trained model knows which it read."""
    by_name = {fold(column): column for column in columns}
    if "text" not in remembered:
        return [column for name, column in by_name.items() if name in TITLE_NAMES], []
    names = [remembered[role] for role in title_roles(remembered)]
    return [by_name[fold(name)] for name in names if fold(name) in by_name], [
        n for n in names if fold(n) not in by_name
    ]


def without_unread(cells: Mapping[str, list[object]], readable: Collection[str]) -> dict[str, list[object]]:
    """Leaves out, with a warning, a table's aspects or photos if the model cannot read them."""
    for role in cells.keys() - {*readable}:
        if not all(map(is_blank, cells[role])):
            warnings.warn(f"The rows' {role} column is left out: {cannot_read(role)}.", stacklevel=4)
    return {role: column for role, column in cells.items() if role in readable}

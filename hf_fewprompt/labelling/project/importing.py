"""Brings a project up to date with the user's file. A row is known by what it holds, so its answers follow it."""

import contextlib
import hashlib
import io
import json
import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ... import __version__
from ...data.checks import usable
from ...data.examples import Example, Source
from ...data.label_cells import Label, LabelLists, label_key
from ...data.label_set import LabelSet
from ...data.table import Row
from ...model.errors import FewPromptError
from .labels import Labels
from .store import Store

logger = logging.getLogger(__name__)

ID_BITS = 53  # As many as a number has in JavaScript.


class Identified(NamedTuple):
    id: int
    first_copy: int
    example: Example
    cells: Row


def identified(source: Source) -> Iterator[Identified]:
    """Projects depend on these ids, so they must never change. Their order is the one in which rows are drawn."""
    copies = Counter[int]()
    for number, cells in source.table.rows():
        example, photo = source.example(number, cells), cells.get(source.columns.get("image", ""))
        if hasattr(example.image, "save"):
            example.image.save(file := io.BytesIO(), "PNG")
            example = example._replace(image=file.getvalue())
        if isinstance(example.image, bytes):
            photo = hashlib.sha256(example.image).hexdigest()
        elif isinstance(example.image, str):  # As it was typed, which stays true when the folder is moved.
            photo = str(photo["path"] if isinstance(photo, Mapping) else photo).strip()
        elif example.image is None:
            photo = ""
        else:
            kind = type(example.image).__name__
            raise FewPromptError(
                f"{source.table.name}, row {number}: the photo must be a path or an image, not a {kind}."
            )
        first = _hashed(example.text, example.second, photo)
        yield Identified(_hashed(first, copies[first]) if copies[first] else first, first, example, cells)
        copies[first] += 1


def _hashed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()) >> (256 - ID_BITS)


def import_file(store: Store, labels: Labels, source: Source, named: Mapping[Label, str]) -> None:
    """Changes all or nothing. `named` are the labels that the command names, with their descriptions."""
    is_multi_label = isinstance(source.label_lists, LabelLists)
    reading = [__version__, source.table.checksum, source.columns, is_multi_label, [*map(str, named)]]
    with store.writing():
        # A command that is only repeated leaves the descriptions as they were since edited.
        earlier = store.setting("descriptions") or {}
        for name, description in named.items():
            labels.given(str(name), description * (description != earlier.get(str(name))))
        if reading != store.setting("reading") or "image" in source.columns:  # A photo may change by itself.
            _import_rows(store, labels, source)
        store.remember(reading=reading, descriptions=earlier | {str(name): text for name, text in named.items()})


def _import_rows(store: Store, labels: Labels, source: Source) -> None:
    table, (given, strays) = source.table, _given_labels(labels, source)

    def values() -> Iterator[tuple[object, ...]]:
        for own, first, example, _ in identified(source):
            if not example.is_blank and example.number not in strays:
                is_path = isinstance(example.image, str) and os.path.exists(example.image)
                photo, size = (
                    (os.path.abspath(example.image), _size(example.image)) if is_path else (example.image, None)
                )
                marks = given.get(example.number), example.picked_as
                yield own, first, example.number, *marks, size, example.text, example.aspect, example.text_pair, photo

    with store.writing() as database:
        before = {own: rest for own, *rest in database.execute("SELECT id, labels, photo_size FROM rows")}
        database.execute("UPDATE rows SET number = NULL")
        if not database.executemany("REPLACE INTO rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values()).rowcount:
            raise FewPromptError(f"{table.name} has no row with a text or a photo.")
        query = "SELECT id, labels, photo_size FROM rows WHERE number NOT NULL"
        kept = [(own, cell, size) for own, cell, size in database.execute(query) if own in before]
        answered = {row for (row,) in database.execute("SELECT row FROM answers WHERE NOT is_undone")}
        if answered and not kept:
            raise FewPromptError(
                f"{store.folder} holds answers for other rows, and none of those is in {table.name} as read here. "
                "Give the file and the columns that it was made with, or choose another --project."
            )
        if overruled := sum(own in answered and cell not in (None, before[own][0]) for own, cell, _ in kept):
            logger.warning(f"{table.name} has new labels for {overruled:,} row(s) whose answers here still stand.")
        changed = [(own,) for own, _, size in kept if size != before[own][1]]
        database.executemany("DELETE FROM features WHERE row = ?", changed)
        database.execute("DELETE FROM rows WHERE number IS NULL AND id NOT IN (SELECT row FROM answers)")
        database.execute("DELETE FROM features WHERE row NOT IN (SELECT id FROM rows)")


def _size(path: str) -> int | None:
    with contextlib.suppress(OSError):
        return os.path.getsize(path)
    return None


def _given_labels(labels: Labels, source: Source) -> tuple[dict[int, str], set[int]]:
    """By row number, the ids of the file's own labels as JSON; and the labelled rows that are no examples."""
    if not source.has_labels:
        return {}, set()
    labelled = [row._replace(image=None if row.image is None else True) for row in source if row.label is not None]
    examples, ids = usable(labelled, source.table.name), dict[Label, int]()
    spellings = dict.fromkeys(label for example in examples for label in example.labels)
    has_several = len({*map(label_key, spellings)}) > 1 and not source.flags
    # A label set has the usual order and spelling, and refuses a column of something else.
    for name in (*(LabelSet.found_in(examples, source.table.name).labels if has_several else source.flags), *spellings):
        ids[name] = labels.given(str(name))
    given = {row.number: json.dumps(sorted({ids[label] for label in row.labels})) for row in examples}
    return given, {example.number for example in labelled} - given.keys()

"""A project's labels. Answers hold their ids, so renaming, merging and removing one changes no answer."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ...data.label_cells import MAX_LABEL_CHARACTERS, label_key, one_label
from ...fitting.labels import MAX_DESCRIPTION_CHARACTERS
from ...model.cleaning import as_text
from ...model.errors import FewPromptError, listed
from ...model.task_spec import MAX_LABELS
from .store import Store

REMOVED = 0  # What a removed label is merged into.
_key = lru_cache(2 * MAX_LABELS)(label_key)


class Label(NamedTuple):
    id: int
    name: str
    description: str = ""
    given_as: str | None = None
    merged_into: int | None = None


class Labels:
    """`all` includes those that were merged or removed. It is only ever replaced, so reading needs no lock."""

    def __init__(self, store: Store) -> None:
        self._store, self.all = store, {row[0]: Label(*row) for row in store.read("SELECT * FROM labels ORDER BY id")}

    @property
    def in_use(self) -> list[Label]:
        return [label for label in self.all.values() if label.merged_into is None]

    def resolved(self, ids: Iterable[int]) -> tuple[int, ...]:
        """The labels in use that these now stand for."""
        labels, found = self.all, set()
        for own in ids:
            while own != REMOVED and (into := labels[own].merged_into) is not None:
                own = into
            found.add(own)
        return tuple(sorted(found - {REMOVED}))

    def check(self, ids: Iterable[int]) -> None:
        if not all(own in self.all and self.resolved([own]) for own in ids):
            raise FewPromptError("That label has been removed.")

    def add(self, name: str, description: str = "") -> int:
        """Returns the id of the label by this name, which may have been there already."""
        with self._store.lock:
            label = self._named(as_text(name)) or self._new(_valid_name(name), _valid_description(description))
            return label.id

    def given(self, name: str, description: str = "") -> int:
        """The id of a label that the file or the command names, whatever has become of it since."""
        key = label_key(name)
        label = next((label for label in self.all.values() if label.given_as == key), None)
        label = label or self._named(name) or self._new(name, "")
        return self._save(
            label._replace(given_as=label.given_as or key, description=description or label.description)
        ).id

    def edit(self, own: int, name: str, description: str) -> None:
        with self._store.lock:
            label = self._in_use(own)
            name = name if name == label.name else _valid_name(name)
            if self._named(name) not in (None, label):
                raise FewPromptError(f"There is already a label {listed([name])}. To make them one, merge them.")
            self._save(label._replace(name=name, description=_valid_description(description)))

    def merge(self, own: int, into: int) -> None:
        with self._store.lock:
            if into != REMOVED and self._in_use(into).id == own:
                raise FewPromptError("A label cannot be merged into itself.")
            self._save(self._in_use(own)._replace(merged_into=into))

    def restore(self, own: int) -> None:
        """Undoes a merge or a removal. The label gets its rows back."""
        with self._store.lock:
            if (label := self.all.get(own)) is None or label.merged_into is None:
                return
            if self._named(label.name):
                raise FewPromptError(f"There is another label {listed([label.name])} now. Rename that one first.")
            self._check_room()
            self._save(label._replace(merged_into=None))

    def _in_use(self, own: int) -> Label:
        if (label := self.all.get(own)) is None or label.merged_into is not None:
            raise FewPromptError("That label has been merged or removed.")
        return label

    def _named(self, name: str) -> Label | None:
        return next((label for label in self.in_use if _key(label.name) == _key(name)), None)

    def _check_room(self) -> None:
        if len(self.in_use) >= MAX_LABELS:
            raise FewPromptError(f"That is past the limit of {MAX_LABELS:,} labels.")

    def _new(self, name: str, description: str) -> Label:
        self._check_room()
        return self._save(Label(len(self.all) + 1, name, description))

    def _save(self, label: Label) -> Label:
        with self._store.writing() as database:
            database.execute("REPLACE INTO labels VALUES (?, ?, ?, ?, ?)", label)
        self.all = {**self.all, label.id: label}
        return label


def _valid_name(typed: str) -> str:
    """One that reads back from the labelled file as it is."""
    if not (name := " ".join(as_text(typed).split())):
        raise FewPromptError("A label needs a name.")
    if len(name) > MAX_LABEL_CHARACTERS:
        raise FewPromptError(f"A label's name is at most {MAX_LABEL_CHARACTERS} characters long.")
    if one_label(name) != name:
        raise FewPromptError(f"In a file, {listed([name])} would not be read as a label's name. Choose another.")
    return name


def _valid_description(typed: str) -> str:
    if len(description := as_text(typed)) > MAX_DESCRIPTION_CHARACTERS:
        raise FewPromptError(f"A description is at most {MAX_DESCRIPTION_CHARACTERS:,} characters long.")
    return description

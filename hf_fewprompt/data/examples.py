"""Turns a table's rows into what the model reads: text, aspect or second text, image and label."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ..model.cleaning import as_text, is_blank
from ..model.errors import FewPromptError
from ..model.rows import as_photo, text_and_aspect, title_roles, with_titles
from .added_columns import NOT_RANDOM, added_columns, picked_as
from .aspect_lists import one_row_for_each_aspect
from .cells import UnsavedFormula
from .columns import NO_COLUMN, Given, find_columns, flag_columns, names_in
from .corpora import around_mention
from .inputs import ReadOptions
from .label_cells import LabelLists, SingleLabels, one_label
from .names import ROLES
from .readers import open_table
from .table import Table

if TYPE_CHECKING:
    from datasets import Dataset


class Example(NamedTuple):
    number: int  # The row's number in its file.
    text: str
    aspect: str
    image: Any
    label: Any  # None when blank. Where a row may have several, a tuple.
    text_pair: str = ""
    picked_as: str = ""  # How `suggest` or a person came to this row, if its file says.

    @property
    def is_picked(self) -> bool:
        """Whether it is known to be no part of a random sample."""
        return self.picked_as in NOT_RANDOM

    @property
    def second(self) -> str:
        """What the tokenizer gets beside the text. No task has both."""
        return self.aspect or self.text_pair

    @property
    def labels(self) -> tuple[Any, ...]:
        return self.label if isinstance(self.label, tuple) else () if self.label is None else (self.label,)

    @property
    def wording(self) -> tuple[str, str]:
        return wording(self.text, self.second)

    @property
    def content(self) -> tuple[object, ...]:
        """The same for copies of a row, photo and all."""
        return *self.wording, self.image if isinstance(self.image, str | bytes | None) else id(self.image)

    @property
    def is_blank(self) -> bool:
        return not self.text and self.image is None


def wording(text: str, second: str) -> tuple[str, str]:
    """The same for rows that differ only in case, or whose text differs in spacing."""
    return " ".join(text.casefold().split()), second.casefold()


@dataclass
class Source:
    """A table, and the column of each role that it has. `label_lists` reads its cells of labels."""

    table: Table
    columns: dict[str, str]
    label_lists: LabelLists | SingleLabels = one_label
    lists_aspects: bool = False  # Each of the table's rows came from an entry in a list of aspects, or an empty list.

    @classmethod
    def open(
        cls,
        source: object,
        given: Given | None = None,
        remembered: Mapping[str, str] | None = None,
        roles: Collection[str] = ROLES,
        required: Collection[str] = ("text", "label"),
        encoding: str | None = None,
        split: str = "train",
        *,
        sheet: str | None = None,
        no_header: bool = False,
        is_extra: bool = False,
        finds_aspects: bool = False,
    ) -> "Source":
        """`is_extra` marks a file, such as `--eval-file`, that is read with the options given for the main one.

        It shares their `encoding` and `no_header`. It never shares their `sheet`, which may be the training rows.
        """
        given, remembered = given or {}, remembered or {}
        names = (*(name for role in given for name in names_in(given, role)), *remembered.values())
        reads_labels = "label" in roles and names_in(given, "label") != [NO_COLUMN]
        sheet = None if is_extra or sheet is None else str(sheet)
        table = open_table(source, ReadOptions(names, encoding, sheet, no_header, is_extra, reads_labels), split)
        wants_lists = "label" in required and "aspect" in roles and not given.get("label") and not given.get("aspect")
        flat = one_row_for_each_aspect(table) if wants_lists else None
        columns = find_columns(flat or table, roles, required, given, remembered, finds_aspects)
        # A model that finds aspects learns from whole texts where each of them is.
        if columns.get("aspect") == "span" and table.has("ordinal") and not finds_aspects:
            columns["ordinal"] = "ordinal"
        return cls(flat or table, columns, lists_aspects=flat is not None)

    def __iter__(self) -> Iterator[Example]:
        return (self.example(number, row) for number, row in self.table.rows())

    @cached_property
    def flags(self) -> list[str]:
        """The columns of the labels, if each has its own."""
        return list(flag_columns(self.columns).values())

    @cached_property
    def titles(self) -> list[str]:
        """The columns that are read in front of the text."""
        return [self.columns[role] for role in title_roles(self.columns)]

    @cached_property
    def added(self) -> dict[str, str]:
        """The columns that `discover`, `suggest` or `audit` added, by their usual names."""
        return added_columns(self.table.columns)

    @property
    def has_labels(self) -> bool:
        return "label" in self.columns or bool(self.flags)

    def label_cell(self, row: Mapping[str, object]) -> object:
        if marks := {name: row.get(name) for name in self.flags}:
            return None if all(map(is_blank, marks.values())) else marks
        return row.get(self.columns.get("label", ""))

    def text_cell(self, row: Mapping[str, object]) -> object:
        """The text with each of its characters in its own place."""
        text, span = row.get(self.columns.get("text", "")), row.get(self.columns.get("aspect", ""))
        if "ordinal" in self.columns and isinstance(text, str) and not is_blank(span):
            return around_mention(text, str(span), row.get(self.columns["ordinal"]))
        return text

    def without_aspects(self) -> list[Example]:
        """The rows whose list of aspects is empty."""
        rows = self.table.rows() if self.lists_aspects else iter(())
        return [self.example(number, row) for number, row in rows if row["aspect"] == ""]

    def example(self, number: int, row: Mapping[str, object]) -> Example:
        cells = {role: row.get(column) for role, column in self.columns.items()}
        try:
            if unsaved := [column for column in self.columns.values() if isinstance(row.get(column), UnsavedFormula)]:
                raise FewPromptError(
                    f"The formula under {unsaved[0]!r} has no saved value; open the workbook in Excel and save it."
                )
            whole = with_titles(map(row.get, self.titles), self.text_cell(row))
            text, aspect = text_and_aspect(whole, cells.get("aspect"))
            label = self.label_lists(self.label_cell(row)) if self.has_labels else None
            pair = as_text(cells.get("text_pair"), "second text")
        except FewPromptError as error:
            raise FewPromptError(f"{self.table.name}, row {number}: t{str(error)[1:]}") from error
        photo = as_photo(cells.get("image"), self.table.folder)
        return Example(number, text, aspect, photo, label, pair, picked_as(row, self.added))


def as_dataset(examples: Sequence[Example], targets: Sequence[object] | None = None) -> "Dataset":
    """A `datasets.Dataset` that `FewPromptTrainer` takes. A target is a label's id, or a list of 0 and 1."""
    from datasets import Dataset, Features, Image, List, Value

    features = {"number": Value("int64"), **dict.fromkeys(("text", "aspect", "text_pair"), Value("string"))}
    if any(example.image is not None for example in examples):
        features["image"] = Image(decode=False)
    if any(example.is_picked for example in examples):
        features["is_picked"] = Value("bool")
    columns = {name: [getattr(example, name) for example in examples] for name in features}
    if targets is not None:
        is_list = bool(targets) and isinstance(targets[0], list)
        features["labels"], columns["labels"] = List(Value("float32")) if is_list else Value("int64"), list(targets)
    return Dataset.from_dict(columns, Features(features))

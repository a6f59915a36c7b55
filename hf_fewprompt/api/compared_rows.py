"""Opens one table for two models, which may have been trained on different columns."""

import logging
from collections.abc import Iterable, Sequence

from ..data.aspect_lists import one_row_for_each_aspect
from ..data.checks import usable
from ..data.columns import NO_COLUMN, Given, check_unread, find_columns, names_in
from ..data.examples import Example, Source
from ..data.inputs import ReadOptions
from ..data.label_set import LabelSet
from ..data.names import ROLES
from ..data.readers import open_table
from ..data.table import NumberedRows, Table
from ..evaluation.picked_rows import point_out_scored
from ..inference.sources import Data, Reading
from ..model.errors import FewPromptError, listed
from ..model.rows import fold
from ..model.task_spec import TaskSpec

logger = logging.getLogger(__name__)

TOTAL_CHARACTERS = 40  # Enough of a text to tell a sheet's total or a repeated header.


class ComparedRows:
    """Building one refuses a bad file, before any model is loaded.

    Attributes:
        sources: What the old model and the new one read.
        truth: All that either reads, with the true labels.
        labelled: The numbers of the rows whose labels count.
        finds_aspects: Whether the models' answers are the aspects that they find.
    """

    def __init__(self, rows: Data, reading: Reading, specs: Sequence[TaskSpec], labels: LabelSet) -> None:
        given = reading.given
        roles = {role for spec in specs for role in spec.roles}
        known = {name: name for spec in specs for name in spec.columns.values()}
        table = _open(rows, reading, given, known)
        takes_lists = "aspect" in roles and not given["label"] and not given["aspect"]
        table = (flat := one_row_for_each_aspect(table) if takes_lists else None) or table
        found = [_columns(table, given, spec, other) for spec, other in (specs, specs[::-1])]
        self.sources = [Source(table, {r: name for r, name in own.items() if "label" not in r}) for own in found]
        old, new = (source.columns for source in self.sources)
        if {*old.values()} != {*new.values()}:
            logger.info(f"The old model reads {listed(old.values())}, and the new one {listed(new.values())}.")
        # If each label has a column, the model with more labels knows more of them.
        fullest = max(
            (Source(table, own) for own in found[::-1]), key=lambda source: (len(source.flags), source.has_labels)
        )
        self.truth = Source(table, old | new | fullest.columns, labels.lists, lists_aspects=flat is not None)
        check_unread(table, [*roles, "label"], given, self.truth.columns, known)
        self.labels = labels
        self.labelled = self._labelled()
        finders = [spec.finds_aspects for spec in specs]
        self.finds_aspects = any(finders) and "aspect" not in self.truth.columns and not self.labelled
        if self.finds_aspects and not all(finders):
            raise FewPromptError(f"Only one of the models finds aspects, so give {table.name} a column of aspects.")

    def _labelled(self) -> set[int]:
        name, examples = self.truth.table.name, self.truth if self.truth.has_labels else ()
        brief = (
            row._replace(text=row.text[:TOTAL_CHARACTERS], text_pair="", image=row.image is not None or None)
            for row in examples
            if row.label is not None
        )
        self.labels.ids(kept := usable(brief, name), name)
        point_out_scored(kept, name)
        return {example.number for example in kept}

    def rows(self) -> NumberedRows:
        """Without the texts whose list of aspects is empty."""
        return (row for row in self.truth.table.rows() if not self.truth.lists_aspects or row[1]["aspect"] != "")

    def labels_of(self, example: Example) -> frozenset[int] | None:
        if example.number not in self.labelled:
            return None
        return frozenset(*self.labels.ids([example], self.truth.table.name))


def _open(rows: Data, reading: Reading, given: Given, known: Iterable[str]) -> Table:
    names = (*(name for role in given for name in names_in(given, role)), *known)
    sheet, reads_labels = None if reading.sheet is None else str(reading.sheet), names_in(given, "label") != [NO_COLUMN]
    return open_table(rows, ReadOptions(names, reading.encoding, sheet, reading.no_header, False, reads_labels), "test")


def _columns(table: Table, given: Given, spec: TaskSpec, other: TaskSpec) -> dict[str, str]:
    """Where the table lacks the column that a model was trained with, it reads the other model's."""
    present, own = set(map(fold, table.columns)), spec.columns
    theirs = {role: name for role, name in other.columns.items() if fold(name) in present}
    lacking = [role for role in ROLES if role in theirs and fold(own.get(role, "")) not in present]
    remembered = own | {role: theirs[role] for role in lacking} if own else theirs
    required = ["text", *["text_pair"] * spec.reads_pairs]
    columns = find_columns(table, [*spec.roles, "label"], required, given, remembered, spec.finds_aspects)
    is_counted = columns.get("aspect") == "span" and table.has("ordinal") and not spec.finds_aspects
    return columns | ({"ordinal": "ordinal"} if is_counted else {})

"""What a Spark worker does with a partition: it answers the rows as `predict` would answer a file of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow

from ..data.examples import Source
from ..data.label_cells import Label
from ..data.table import MAX_CELL_CHARACTERS, Row, Table
from ..inference.answer_columns import AnswerColumns
from ..inference.classifier import Classifier
from ..inference.repeats import Repeats
from ..inference.sources import rows_in
from ..inference.streaming import chunk_rows
from ..model.errors import FewPromptError
from .spark_models import SentModel, load_sent

Batches = Iterator[pyarrow.RecordBatch]


@dataclass
class PartitionJob:
    """All that the driver has settled.

    Args:
        names: Of the frame's columns, in order.
        roles: The column of each role.
        folder: Photos' paths are relative to it.
        added: The types of the answers' columns.
    """

    model: SentModel
    names: list[str]
    roles: dict[str, str]
    folder: str
    none_label: Label | None
    explain: bool
    review_below: float | None
    columns: AnswerColumns
    added: pyarrow.Schema

    def run(self, batches: Batches) -> Batches:
        classifier = load_sent(self.model)
        source = Source(Table("the frame", self.names, lambda: iter(()), Path(self.folder, "frame")), self.roles)
        repeats, read = Repeats(self.roles.values(), classifier.spec.labels), list(self.roles.values())
        # In int8 and bf16 a row's scores depend on its batch, so the chunks are `predict`'s and not Spark's.
        for chunk in _chunks(batches, chunk_rows(classifier, classifier.finds_in(rows_in(source, [])))):
            cells = (_cells(chunk.column(self.names.index(name))) for name in read)
            rows = [dict(zip(read, row, strict=True)) for row in zip(*cells, strict=True)]
            ours = pyarrow.Table.from_pylist(self._lines(classifier, source, repeats, rows), self.added)
            schema = pyarrow.schema([*chunk.schema, *self.added])
            yield from pyarrow.Table.from_arrays([*chunk.columns, *ours.columns], schema=schema).to_batches()

    def _lines(self, classifier: Classifier, source: Source, repeats: Repeats, rows: list[Row]) -> list[Row]:
        faults = {place: fault for place, row in enumerate(rows) if (fault := _fault(source, row))}
        plan = repeats.plan([(place, {} if place in faults else row) for place, row in enumerate(rows)])
        scores = plan.complete(classifier.examine(rows_in(source, plan.fresh), self.explain, lambda count: None))
        scores.warnings.update(faults)
        answers = classifier.answers(scores, self.none_label, self.review_below)
        return [line for answer in answers for line in self.columns.lines({}, answer)]


def _chunks(batches: Batches, size: int) -> Iterator[pyarrow.Table]:
    left: list[pyarrow.RecordBatch] = []
    for batch in batches:
        rows = pyarrow.Table.from_batches([*left, batch])
        while len(rows) >= size:
            yield rows.slice(0, size)
            rows = rows.slice(size)
        left = [part for part in rows.to_batches() if len(part)]
    if left:
        yield pyarrow.Table.from_batches(left)


def _cells(column: pyarrow.ChunkedArray) -> list[object]:
    try:
        return column.to_pylist()
    except UnicodeDecodeError:  # Spark's strings may hold any bytes. These are read as Spark shows them.
        return [cell and cell.decode(errors="replace") for cell in column.cast(pyarrow.large_binary()).to_pylist()]


def _fault(source: Source, row: Row) -> str | None:
    """`predict` refuses a file with such a row before it starts. Here that would throw away a cluster's work."""
    if any(isinstance(cell, str) and len(cell) > MAX_CELL_CHARACTERS for cell in row.values()):
        return f"a cell is past the limit of {MAX_CELL_CHARACTERS:,} characters"
    try:
        source.example(0, row)
    except FewPromptError as error:
        return str(error).partition(": ")[2].removesuffix(".")
    return None

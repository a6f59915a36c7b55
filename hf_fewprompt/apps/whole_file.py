"""What the demo shows for a file: the choices of how to read it, and then its summary."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..api.predicting import classify_file
from ..data.columns import NO_COLUMN, find_columns
from ..data.inputs import ReadOptions
from ..data.predictions import Predictions
from ..data.readers import open_table
from ..data.table import Table
from ..data.workbooks import sheet_names
from ..evaluation.summarizing import summarize
from ..inference.classifier import Classifier
from ..model.errors import FewPromptError
from ..model.task_spec import TaskSpec
from .jobs import Job, Progress
from .views import view

MAX_ROWS = 20_000
ROWS_LISTED = 10


class Choices(NamedTuple):
    sheet: str | None
    has_header: bool
    texts: Sequence[str] = ()
    second: str | None = None  # The column of aspects or of second texts.


def inspect_file(spec: TaskSpec, file: str, choices: Choices) -> tuple[Table, Choices]:
    """The file's rows, and the columns that `predict` would read, as far as it would not have to ask."""
    table = open_table(file, ReadOptions(tuple(spec.columns.values()), None, choices.sheet, not choices.has_header))
    if table.count > MAX_ROWS:
        raise FewPromptError(f"This page takes up to {MAX_ROWS:,} rows; use `fewprompt predict` for {file}.")
    found = {"text": table.columns[0]} if len(table.columns) == 1 else {}
    for roles in (["text"], [role for role in spec.roles if role != "image"]):
        with suppress(FewPromptError):
            found = find_columns(table, roles, ["text"], {}, spec.columns, spec.finds_aspects)
            found |= {"aspect": found.get("aspect", NO_COLUMN)} if "aspect" in roles else {}
    second = found.pop("text_pair", found.pop("aspect", None))
    return table, choices._replace(texts=list(found.values()), second=second)


def answer_file(
    classifier: Classifier, job: Job, file: str, choices: Choices, folder: Path
) -> Iterator[tuple[str, Path | None]]:
    """Yields the progress, and at last the summary with the file of answers."""
    spec = classifier.spec
    if not choices.texts:
        raise FewPromptError("Choose the column that holds the texts.")
    if choices.second is None and (spec.reads_pairs or spec.reads_aspects):
        raise FewPromptError(f"Choose the column that holds the {'second texts' if spec.reads_pairs else 'aspects'}.")
    if choices.second in choices.texts or (spec.finds_aspects and choices.second == NO_COLUMN and choices.texts[1:]):
        raise FewPromptError("Choose one column for the texts, and another for what is read with them.")

    def classify(progress: Progress) -> tuple[str, Path | None]:
        output = Path(tempfile.mkdtemp(dir=folder), f"{Path(file).stem}-predictions.csv")
        classify_file(
            classifier,
            file,
            output,
            progress=progress,
            sheet=choices.sheet,
            no_header=not choices.has_header,
            text_column=list(choices.texts),
            aspect_column=choices.second if spec.reads_aspects else NO_COLUMN,
            pair_column=choices.second if spec.reads_pairs else NO_COLUMN,
            image_column=NO_COLUMN,  # A file's paths lead to the folder that it was uploaded from.
        )
        summary = summarize(output, label_column=NO_COLUMN, aspect_column=NO_COLUMN)
        skipped = [name for name in sheet_names(Path(file)) if name != choices.sheet]
        listed = _rows_to_look_at(Predictions(open_table(output)), choices.texts[-1])
        return view("summary", spec, Path(file).name, choices.sheet, skipped, summary, *listed), output

    return job.watch(classify, lambda: (view("busy", "Classifying the file…", job), None))


def _rows_to_look_at(predictions: Predictions, text_column: str) -> list[list[tuple[object, ...]]]:
    """The first rows that have a warning, and the first that were given no label."""
    warning = predictions.columns.get("warning", "")
    warned = ((n, row.get(text_column), row[warning]) for n, (row, _) in predictions.rows() if row.get(warning))
    unlabelled = (
        (n, row.get(text_column)) for n, (row, found) in predictions.rows() if all(a.labels == () for a in found)
    )
    return [list(islice(rows, ROWS_LISTED)) for rows in (warned, unlabelled)]

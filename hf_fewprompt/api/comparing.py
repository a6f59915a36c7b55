"""Compares two models on the same rows."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator, Mapping, Sequence

from tqdm.auto import tqdm

from ..data.examples import Source
from ..data.label_cells import Label
from ..data.table import Row, chunked
from ..data.writers import check_fits, is_flat, write_answers
from ..evaluation.comparison import Comparison, Differences, Verdict
from ..evaluation.shared_labels import SharedLabels
from ..hub.locating import label_set_of
from ..inference.answer_columns import AnswerColumns
from ..inference.classifier import Classifier
from ..inference.repeats import Chunk, Repeats
from ..inference.sources import Column, Columns, Data, Reading, open_output, rows_in
from ..inference.streaming import CHUNK_ROWS
from ..model.errors import FewPromptError
from ..model.predictor import Answer, Progress
from ..model.task_spec import Effort, Precision, TaskSpec
from .compared_rows import ComparedRows
from .loading import Loader, Model

logger = logging.getLogger(__name__)

SIDES = ("old", "new")


def compare(
    old: Model,
    new: Model,
    rows: Data,
    *,
    label_map: Mapping[str, str] | None = None,
    none_label: Label | None = None,
    changes: int = 10,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    text_column: Columns = None,
    label_column: Columns = None,
    aspect_column: Column = None,
    pair_column: Column = None,
    image_column: Column = None,
    encoding: str | None = None,
    sheet: str | None = None,
    no_header: bool = False,
    device: str | None = None,
    precision: Precision = "auto",
    effort: Effort | None = None,
    batch_size: int | None = None,
) -> Comparison:
    """Finds the rows that two models answer differently, and if rows have labels, which model is better.

    Args:
        old, new: Each as for `load`, or what `load` returned.
        rows: A path, a Hub data set's name, a list, a DataFrame or a Dataset. All, some or none may have a label.
            Neither model should have been trained on them.
        label_map: Pairs of names for one label, such as `{"old name": "new name"}`. Several may lead to one.
        none_label: The answer for a row that is out of scope. It is scored like any other label.
        changes: How many of the changed rows to list in the result.
        output: A .csv, .tsv, .xlsx, .jsonl, .json or .parquet file for all the changed rows, with both answers.
        overwrite: Replace the output even if it is not an unchanged output of ours.
        text_column, label_column, aspect_column, pair_column, image_column, encoding, sheet, no_header: As for
            `Classifier.classify`.
        device, precision, effort, batch_size: As for `load`, for both models.

    Returns:
        The dict that `fewprompt compare --json` prints. "old" and "new" are the accuracies from 0 to 1, "difference"
        has the "value" of new minus old with the "low" and "high" ends of its 95% interval, and "verdict" is "better",
        "worse" or "unclear". All four are `None` if no row has a label. "macro_f1", "micro_f1" with several labels a
        row, and each label under "classes" have the same four for F1. "changed" is the number of rows whose answer
        changed, "changed_share" their share, and "changes" lists some. `print` shows it as tables.

    Example:
        >>> import hf_fewprompt
        >>> found = hf_fewprompt.compare("out/reviews", "out/reviews", "examples/data/test.csv")
        >>> found["changed"], found["verdict"], found["difference"]["low"] < 0 < found["difference"]["high"]
        (0, 'unclear', True)
    """
    if changes < 0:
        raise FewPromptError(f"changes must be 0 or more, not {changes}.")
    loaders = [Loader(model, device, precision, effort, batch_size) for model in (old, new)]
    specs = [loader.spec for loader in loaders]
    none_labels = _none_labels(specs, none_label)
    shared = SharedLabels(label_set_of(specs[0]), label_set_of(specs[1]), label_map, none_labels)
    reading = Reading(text_column, label_column, aspect_column, pair_column, image_column, encoding, sheet, no_header)
    compared = ComparedRows(rows, reading, specs, shared.labels)
    table = compared.truth.table
    place = open_output(output, overwrite, [*loaders[0].reads, *loaders[1].reads], compared.truth)
    check_fits(place, table)
    differences = Differences(shared, changes, compared.finds_aspects)
    typical = Verdict(frozenset([("a", 0)]), 1.0)
    added = _added(differences, [typical] * 2, [{"warning": "a warning"}] * 2, "fixed" if compared.labelled else None)
    columns = AnswerColumns(table.columns, added, is_flat(place))
    with place.locked() if place else contextlib.nullcontext():
        models = list(
            map(_Model, SIDES, (loader.load() for loader in loaders), compared.sources, none_labels, shared.ids)
        )
        chunks = _changed_rows(compared, models, differences, columns)
        if place:
            write_answers(place, dataclasses.replace(table, batches=None), columns.typical, chunks)
            logger.info(f"Wrote {differences.outcomes.total():,} changed rows to {place.path}.")
        else:
            for _ in chunks:
                pass
    for model in (model for model in models if model.warned):
        logger.warning(f"The {model.side} model has a warning for {model.warned:,} row(s). First, {model.warning}.")
    return differences.result()


def _none_labels(specs: Sequence[TaskSpec], none_label: Label | None) -> list[Label | None]:
    """For each model. It is enough that one of them flags rows."""
    for spec in [spec for spec in specs if spec.marks_unlike_rows] or specs:
        spec.check_none_label(none_label)
    for side, spec in zip(SIDES, specs, strict=True):
        if none_label is not None and not spec.measures_novelty:
            logger.warning(
                f"The {side} model cannot tell which rows are out of scope, so it never gives the none label."
            )
    return [none_label if spec.marks_unlike_rows else None for spec in specs]


@dataclasses.dataclass
class _Model:
    """Answers chunks of rows, in terms of the shared labels."""

    side: str
    classifier: Classifier
    source: Source
    none_label: Label | None
    ids: Mapping[str, int]

    def __post_init__(self) -> None:
        self.repeats = Repeats(self.source.columns.values(), self.classifier.spec.labels)
        self.warned, self.warning = 0, ""

    def answers(self, chunk: Chunk, finds_aspects: bool, progress: Progress) -> list[Answer]:
        plan, classifier = self.repeats.plan(chunk), self.classifier
        rows = rows_in(self.source, plan.fresh)
        progress(len(chunk) - len(plan.fresh))
        scores = classifier.examine(rows, progress=progress) if finds_aspects else classifier.score(rows, progress)
        answers = classifier.answers(plan.complete(scores), self.none_label)
        for (number, _), answer in zip(chunk, answers, strict=True):
            if "warning" in answer:
                self.warned, self.warning = self.warned + 1, self.warning or f"row {number}: {answer['warning']}"
        return answers

    def verdict(self, answer: Answer) -> Verdict:
        found = answer.get("aspects") or [{"term": "", "label": answer.get("prediction")}]
        given = ((aspect["term"], label) for aspect in found for label in _as_list(aspect["label"]))
        return Verdict(
            frozenset((term.casefold(), self.ids[str(label)]) for term, label in given), answer.get("confidence")
        )


def _as_list(prediction: object) -> list[object]:
    return prediction if isinstance(prediction, list) else [] if prediction is None else [prediction]


def _changed_rows(
    compared: ComparedRows, models: Sequence[_Model], differences: Differences, columns: AnswerColumns
) -> Iterator[list[Row]]:
    """Counts every row into `differences`, and yields the changed ones of each chunk with both answers."""
    table = compared.truth.table
    with tqdm(total=2 * table.count, unit="answer", smoothing=0, delay=2, leave=False) as bar:
        for chunk in chunked(compared.rows(), CHUNK_ROWS):
            lines, answered = [], [model.answers(chunk, compared.finds_aspects, bar.update) for model in models]
            for (number, row), *answers in zip(chunk, *answered, strict=True):
                if all(answer.get("prediction", answer.get("aspects")) is None for answer in answers):
                    differences.unanswered += 1
                    continue
                old, new = (model.verdict(answer) for model, answer in zip(models, answers, strict=True))
                example = compared.truth.example(number, row)
                outcome = differences.add(example, old, new, compared.labels_of(example))
                if old.given != new.given:
                    lines += columns.lines(row, _added(differences, (old, new), answers, outcome))
            yield lines
    if not differences.rows:
        raise FewPromptError(f"{table.name} has no rows that can be read.")


def _added(
    differences: Differences, verdicts: Sequence[Verdict], answers: Sequence[Answer], outcome: str | None
) -> Answer:
    added: Answer = {} if outcome is None else {"change": outcome}
    for side, verdict, answer in zip(SIDES, verdicts, answers, strict=True):
        added[f"{side}_prediction"] = differences.spell(verdict)
        added |= {} if differences.finds_aspects else {f"{side}_confidence": verdict.confidence}
        added |= {f"{side}_warning": answer["warning"]} if "warning" in answer else {}
    return added

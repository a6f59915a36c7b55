"""What the demo shows: about the model, for one row, and for a file."""

import html
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from ..data.examples import Example, Source
from ..data.outputs import Output
from ..evaluation.summarizing import summarize
from ..evaluation.summary import overall_table
from ..model.errors import FewPromptError
from ..model.prediction import Scores
from .answering import answer
from .classifier import Classifier
from .results import Requests, ResultColumns
from .streaming import predict_file

MAX_ROWS = 20_000
MAX_CHARACTERS = 50_000
LABELS_LISTED = 30

Highlights = list[tuple[str, Any]]


class RowAnswer(NamedTuple):
    warning: str = ""
    verdict: str = ""
    probabilities: dict[str, float] | None = None
    highlights: Highlights | None = None
    prompt: str = ""


class FileAnswer(NamedTuple):
    message: str
    table: list[list[str]] | None = None
    output: str | None = None


def introduction(classifier: Classifier, name: str) -> str:
    """HTML, in which the model's name and labels are only text."""
    task = classifier.located.task
    read = "two texts" if task.reads_pairs else "a text" + " and its photo" * (task.image_settings is not None)
    given = "any number of" if task.is_multi_label else "one of"
    job = f"reads {read}, and answers with {given} {len(task.labels)} labels"
    if task.finds_aspects:
        job = f"finds the aspects that a text talks about, and gives each {given} {len(task.labels)} labels"
    shown = (f"{label} ({task.label_map[label]})" if label in task.label_map else label for label in task.labels)
    labels = ", ".join(f"<b>{html.escape(label)}</b>" for label in shown)
    if len(task.labels) > LABELS_LISTED:
        labels = f"<details><summary>Show them</summary>{labels}</details>"
    return f"<h1>{html.escape(name)}</h1><div>This classifier {job}: {labels}</div>"


def _highlighted(text: str, spans: list[tuple[int, int, Any]]) -> Highlights:
    parts, done = Highlights(), 0
    for start, end, mark in sorted(spans):
        parts += [(text[done:start], None), (text[start:end], mark)]
        done = end
    return [part for part in (*parts, (text[done:], None)) if part[0]]


def _warning(scores: Scores, photo: str | None, has_answer: bool) -> str:
    """An upload is named as the user knows it, and not by its temporary path."""
    warning = scores.warnings.get(0, "")
    is_about_photo = photo is not None and repr(photo) in warning
    warning = warning.replace(repr(photo), repr(Path(photo).name)) if photo else warning
    return f"{warning[:1].upper()}{warning[1:]}." * bool(warning) + " The answer uses the text alone." * (
        is_about_photo and has_answer
    )


def _named(label: Any) -> str:
    return "; ".join(map(str, label)) or "none of the labels" if isinstance(label, list) else str(label)


def for_row(classifier: Classifier, text: str | None, second: str | None, photo: str | None) -> RowAnswer:
    text, second = (text or "").strip(), (second or "").strip()
    if len(text) + len(second) > MAX_CHARACTERS:
        return RowAnswer(f"This page takes up to {MAX_CHARACTERS:,} characters; `fewprompt predict` takes more.")
    if classifier.located.task.finds_aspects and not second:
        scores = classifier.find([text], [photo])
        found = scores.details["aspects"][0] or []
        verdict = (
            "\n".join(f"{a['term']}: {_named(a['label'])} ({a['confidence']:.0%})" for a in found)
            or "No aspect was found."
        )
        marked = _highlighted(text, [(a["start"], a["end"], _named(a["label"])) for a in found])
        return RowAnswer(_warning(scores, photo, bool(text)), verdict * bool(text), None, marked)
    requests = Requests(explain=True)
    scores = answer(classifier, [Example(1, text, second, photo, None)], requests)
    row = ResultColumns([], classifier.labels, False, requests).add({}, scores, 0)[0]
    return _shown(classifier, row, text, second, photo, _warning(scores, photo, row["prediction"] is not None))


def _shown(classifier: Classifier, row: Any, text: str, second: str, photo: str | None, warning: str) -> RowAnswer:
    if row["prediction"] is None:
        return RowAnswer(warning)
    says = ", ".join(
        f"{name} reader {say:+.1f}" if say else f"{name} reader not needed" for name, say in row["readers"].items()
    )
    verdict = (
        f"{_named(row['prediction'])}, with a confidence of {row['confidence']:.0%}."
        + f"\nHow far each counted for it: {says}." * bool(says)
    )
    spans, whole = [], f"{text}\n{second}" if classifier.processor.reads_pairs else text
    for reason in row["reasons"]:
        shift = (len(text) + 1) * (reason.get("in") == "text_pair")
        is_main = 2 * reason["weight"] >= row["reasons"][0]["weight"]
        spans.append((reason["start"] + shift, reason["end"] + shift, "most" if is_main else "some"))
    prompt = ""
    if getattr(classifier.module, "prompt", None) is not None:
        is_usable = "photo" in row["readers"] and classifier.module.photo is None
        prompt = classifier.module.show_prompt(text, second, photo if is_usable else None, plain=True)
    return RowAnswer(warning, verdict, row["scores"], _highlighted(whole, spans), prompt)


def for_file(classifier: Classifier, file: str | None, text_column: str | None, folder: Path) -> FileAnswer:
    """Photos are not read: a file's paths lead to the folder that it was uploaded from."""
    if file is None:
        return FileAnswer("Choose a file first.")
    task, name = classifier.located.task, Path(file).name
    roles, given = [role for role in task.roles if role != "image"], {"text": (text_column or "").strip() or None}
    try:
        required = [role for role in roles if role != "aspect"]
        source = Source.open(file, given, task.columns, roles, required, finds_aspects=task.finds_aspects)
        if source.table.count > MAX_ROWS:
            raise FewPromptError(f"This page takes up to {MAX_ROWS:,} rows; use `fewprompt predict` for {name}.")
        output = Output(Path(tempfile.mkdtemp(dir=folder), f"{Path(name).stem}-predictions.csv"), False)
        predict_file(classifier, source, output, False)
        summary = summarize(output.path, label_column="none")
    except FewPromptError as error:
        return FileAnswer(str(error).replace(file, name).replace("--text-column", "the box above"))
    counted = f"{summary['rows']:,} {summary['unit']} of {name} are classified" + ", without their photos" * (
        "image" in task.roles
    )
    blank = f", and {summary['unanswered_rows']:,} had no text" * bool(summary["unanswered_rows"])
    return FileAnswer(
        f"{counted}{blank}. These are the model's counts, and its mistakes are in them.",
        overall_table(summary),
        str(output.path),
    )

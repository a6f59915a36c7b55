"""Adapters for the exports of annotation tools. Each gives one row for a text, with the answer that stands.

An answer of a kind that they do not know stays in its cell, and is refused if that column is read as the label.
"""

import logging
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from ..model.cleaning import is_blank
from ..model.errors import listed
from .label_cells import HASH
from .names import columns_for
from .printed import unprinted
from .table import Row, Table

logger = logging.getLogger(__name__)

Votes = dict[str, list[object]]  # For each question, each annotator's answer.
Ballot = tuple[int, tuple[Row, Votes]]
_LABEL_STUDIO_CLASSES = ("choices", "taxonomy", "rating")
_LABEL_STUDIO_RECORDS = ("annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement")


def _has_objects(table: Table, column: str) -> bool:
    return any(isinstance(unprinted(cell), Mapping) for cell in table.sample(column))


def _entries(cell: object) -> Sequence[Any]:
    value = unprinted(cell)
    return value if isinstance(value, list) else [] if is_blank(value) else [value]


def _settled(table: Table, ballots: Iterable[Ballot]) -> Table:
    """Gives each row the answer that most of its annotators gave. A tie leaves it unlabelled."""
    tied: dict[str, list[int]] = defaultdict(list)

    def commonest(number: int, question: str, answers: list[object]) -> object:
        keys = [tuple(sorted(map(str, answer if isinstance(answer, list) else [answer]))) for answer in answers]
        leaders = Counter(keys).most_common(2)
        if len(leaders) > 1 and leaders[0][1] == leaders[1][1]:
            tied[question].append(number)
            return None
        return answers[keys.index(leaders[0][0])] if leaders else None

    settled = table.with_rows(
        (number, row | {question: commonest(number, question, answers) for question, answers in votes.items()})
        for number, (row, votes) in ballots
    )
    for question, numbers in tied.items():
        logger.warning(f"{table.name}: {question!r} is left blank where annotators tie, in row(s) {listed(numbers)}.")
    return settled


def nested_fields(table: Table) -> Table:
    """Label Studio keeps a task's own columns under "data", and Argilla under "fields"."""
    if table.has("id", "data", "label") and all(isinstance(cell, str) for cell in table.sample("data")):
        return table if columns_for("text", table.columns) else table.with_hint("text", ["data"])  # An older doccano.
    column = next((name for name in ("data", "fields") if _has_objects(table, name)), None)
    if column is None or (columns_for("text", table.columns) and not table.has("annotations")):
        return table
    names: dict[str, None] = {}

    def read(row: Row) -> Row:
        fields = {name: cell for entry in _entries(row.get(column)) for name, cell in entry.items()}
        names.update(dict.fromkeys(fields))
        return fields | row

    flat = table.with_rows(table.each(read, "Label Studio or Argilla"))
    texts = [name for name in names if str in map(type, flat.sample(name))]
    return flat.with_hint("text", texts if len(texts) == 1 and not columns_for("image", texts) else [])


def _label_studio_answer(value: object) -> object:
    """The classes that a control gave to a whole text. A path in a taxonomy is one class."""
    if not isinstance(value, Mapping):
        return value
    value = {key: item for key, item in value.items() if item is not None}  # Arrow gives every object every key.
    if list(value) == ["taxonomy"]:
        return [" > ".join(path) for path in value["taxonomy"]]
    return unprinted(*value.values()) if list(value) in (["choices"], ["rating"], ["number"]) else value


def label_studio(table: Table) -> Table:
    """The JSON export. Skipped tasks, drafts and a model's predictions are no labels, and the ground truth decides."""
    column = next((name for name in ("annotations", "completions") if table.has(name)), None)
    if column is None or not _has_objects(table, "data"):
        return table

    def answer(parts: Sequence[Row], question: str) -> object:
        found = [_label_studio_answer(part["value"]) for part in parts if part.get("from_name") == question]
        return found[0] if len(found) == 1 else found

    def vote(row: Row) -> tuple[Row, Votes]:
        done = [one for one in _entries(row.pop(column, None)) if not (one.get("was_cancelled") or one.get("skipped"))]
        results = [_entries(one["result"]) for one in [one for one in done if one.get("ground_truth")] or done]
        kinds.update({part["from_name"]: part["type"] for parts in results for part in parts if part.get("from_name")})
        own = {name: cell for name, cell in row.items() if name not in ("drafts", "predictions")}
        return own, {question: [answer(parts, question) for parts in results] for question in kinds}

    kinds: dict[str, str] = {}
    deque(table.each(vote, "Label Studio"), 0)  # Finds the questions, since one that is left blank is not written.
    classes = [question for question, kind in kinds.items() if kind in _LABEL_STUDIO_CLASSES]
    return _settled(table, table.each(vote, "Label Studio")).with_hint("label", classes or kinds)


def label_studio_flat(table: Table) -> Table:
    """The JSON-MIN and CSV exports, which have a row for each annotation. A task's own columns are alike in all."""
    if not table.has("id", "annotation_id", "annotator"):
        return table
    questions = [column for column in table.columns if column not in _LABEL_STUDIO_RECORDS]
    classes: dict[str, None] = {}

    def answer(column: str, cell: object) -> object:
        if not re.match(rf"""\[?\{{['"]({"|".join(_LABEL_STUDIO_CLASSES)})['"]: """, str(cell)):
            return cell
        classes[column] = None
        return _label_studio_answer(entries[0]) if len(entries := _entries(cell)) == 1 else entries

    tasks: dict[object, Ballot] = {}
    for number, row in table.each(lambda row: {n: answer(n, row.get(n)) for n in questions}, "Label Studio"):
        task = ascii([row["id"], *(row[column] for column in columns_for("text", questions))])
        _, (_, votes) = tasks.setdefault(task, (number, (row, defaultdict(list))))
        for question in questions:
            votes[question] += [] if is_blank(row[question]) else [row[question]]
    return _settled(table, tasks.values()).with_hint("label", classes)


def argilla(table: Table) -> Table:
    """Flat or nested records. Only submitted responses are labels: drafts, discarded ones and suggestions are not."""
    is_nested = table.has("fields") and _has_objects(table, "responses")
    if not is_nested and not any(column.endswith(".responses") for column in table.columns):
        return table

    def vote(row: Row) -> tuple[Row, Votes]:
        nested: Any = unprinted(row.pop("responses", None)) if is_nested else None
        for question, responses in (nested or {}).items():
            row[f"{question}.responses"] = [response["value"] for response in _entries(responses)]
            row[f"{question}.responses.status"] = [response.get("status") for response in _entries(responses)]
        votes: Votes = {}
        for column in [column for column in row if column.endswith(".responses")]:
            row.pop(f"{column}.users", None)
            answers = zip_longest(_entries(row[column]), _entries(row.pop(f"{column}.status", None)))
            votes[column] = [unprinted(a) for a, status in answers if status in ("submitted", None) and a is not None]
        return row, votes

    settled = _settled(table, table.each(vote, "Argilla"))
    return settled.with_hint("label", [column for column in settled.columns if column.endswith(".responses")])


def prodigy(table: Table) -> Table:
    """Tasks with a label to accept or reject, or with options to choose. A text may come once for each label."""
    if table.has("accept", "_input_hash") and not table.has("answer"):  # As `suggest` copies such rows.
        return table.with_hint("label", ["accept"])
    answers = set(map(str, table.sample("answer")))
    if not answers or not answers <= {"accept", "reject", "ignore"} or not {"label", "accept"} & {*table.columns}:
        return table
    asked = {str(row.get("label")) for _, row in table.rows()}
    is_yes_or_no = len(asked) == 1 and not table.has("accept")  # Only then does a rejection say what the text is.

    def read(row: Row) -> tuple[Row, list[object] | None]:
        answer, label, chosen = (row.pop(key, None) for key in ("answer", "label", "accept"))
        options = {o["id"]: o.get("text") for o in _entries(row.pop("options", None)) if isinstance(o["id"], int)}
        if answer == "accept":
            return row, [options.get(one) or one for one in _entries(chosen)] if not is_blank(chosen) else [label]
        return row, [f"not {label}"] if is_yes_or_no and answer == "reject" else None

    texts: dict[object, tuple[int, Row, dict[object, list[object]]]] = {}
    for number, (row, labels) in table.each(read, "Prodigy"):
        sessions = texts.setdefault(ascii([row.get("_input_hash", number), row.get("text")]), (number, row, {}))[2]
        if labels is not None:
            # One annotator's accepted labels add up, unless each answer was a whole verdict.
            session = number if is_yes_or_no or table.has("accept") else str(row.get("_session_id"))
            sessions[session] = [*sessions.get(session, ()), *(n for n in labels if n not in sessions.get(session, ()))]
    column = "accept" if table.has("accept") else "label"
    ballots = ((n, (row, {column: list[object](sessions.values())})) for n, row, sessions in texts.values())
    return _settled(table, ballots).with_hint("label", [column])


def doccano(table: Table) -> Table:
    """Its CSV export joins labels with "#". Its JSON holds lists, which need no adapter."""
    if not table.has("id", "label") or not {"Comments", "data"} & {*table.columns}:
        return table

    def read(row: Row) -> Row:
        labels = re.split(HASH, cell) if isinstance(cell := row.get("label"), str) else []
        return row | {"label": labels} if len(labels) > 1 else row

    return table.with_rows(table.each(read, "doccano"))

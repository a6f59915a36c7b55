"""Makes a summary in one pass over a file of predictions."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ..data.columns import find_columns, named_column
from ..data.examples import Source
from ..data.groups import Group, group_names, group_of
from ..data.label_cells import LabelLists, label_key
from ..data.predictions import Predictions
from ..data.table import Table
from ..model.errors import FewPromptError, listed
from ..model.labels import MAX_LABELS
from ..model.rows import as_text, is_blank
from .sampling import SampleCheck
from .summary import Tally

MAX_GROUPS = 1000
MAX_DATES = 20_000  # Until the column is read, a date whose order is unclear is a group of its own.
MAX_ASPECTS = 20_000
OTHER_ASPECTS = "(all further aspects)"


class _Labels:
    """Each label's first spelling."""

    def __init__(self, known: list[str]) -> None:
        self.names = {label_key(label): label for label in known}

    def __call__(self, labels: tuple[Any, ...]) -> list[str]:
        found = [self.names.setdefault(label_key(label), str(label)) for label in labels]
        if len(self.names) > MAX_LABELS + 1:
            raise FewPromptError(f"There are more than {MAX_LABELS:,} labels. Is --label-column right?")
        return found


def _checked_labels(checked: Source) -> dict[tuple[str, str], list[object]]:
    """The cells of labels, by their rows' wording."""
    cells = defaultdict(list)
    without_labels = Source(checked.table, {role: name for role, name in checked.columns.items() if role != "label"})
    for number, row in checked.table.rows():
        if not is_blank(cell := row.get(checked.columns["label"])):
            cells[without_labels.example(number, row).wording].append(cell)
    if not cells:
        raise FewPromptError(f"{checked.table.name} has no labelled rows.")
    return cells


def summarize(
    table: Table, given: Mapping[str, Any], by: str | None = None, checked: Table | None = None
) -> dict[str, Any]:
    """`given` are the user's choices of columns. True labels are in the table itself, or in `checked`."""
    predictions = Predictions.of(table)
    by_column, ours = (
        by and named_column(table, "group", by),
        {*predictions.columns.values(), *predictions.score_columns.values()},
    )
    roles, required = (
        ["aspect", "text_pair", "label", *["text"] * (checked is not None)],
        ["text"] * (checked is not None),
    )
    free = table.without({*ours, *[by_column or ""] * (not given.get("label"))})
    columns = find_columns(free, roles[:2] + roles[3:] if checked else roles, required, given)
    if predictions.has_found_aspects and (checked or "label" in columns):
        raise FewPromptError("Found aspects cannot be corrected with checked rows; give --label-column none.")
    source, waiting = Source(table, {role: name for role, name in columns.items() if role != "label"}), {}
    if checked is not None:
        waiting = _checked_labels(
            Source(
                checked,
                find_columns(
                    checked,
                    [*columns.keys() & roles, "label"],
                    ["text", "label"],
                    {"label": given.get("label")},
                    columns,
                ),
            )
        )
    labels, sample, unanswered = _Labels(predictions.labels()), SampleCheck(), 0
    lists, overall = LabelLists(set(labels.names)), Tally()
    groups: dict[Group, Tally] = defaultdict(Tally)
    aspects: dict[str, Tally] = defaultdict(Tally)
    for number, row, answers in predictions.rows(columns.get("aspect")):
        cell = row.get(columns.get("label", ""))
        if waiting and (cells := waiting.get(source.example(number, row).wording)):
            cell = cells.pop()
        for answer in answers:
            if answer.labels is None:
                unanswered += 1
                continue
            predicted, truth = labels(answer.labels), lists(cell)
            if truth == () and not isinstance(cell, list) and abs(sum(answer.scores.values()) - 1) < 1e-3:
                truth = (as_text(cell),)  # Where a row has one label, "none" is a label too.
            tallies = [overall, *([groups[group_of(row.get(by_column))]] if by_column else [])]
            if aspect := answer.aspect.casefold():
                tallies.append(aspects[aspect if aspect in aspects or len(aspects) < MAX_ASPECTS else OTHER_ASPECTS])
            for tally in tallies:
                tally.add(answer, predicted, None if truth is None else labels(truth))
            sample.add(truth is not None, answer.confidence, predicted[0] if predicted else None)
        if len(groups) > MAX_DATES:
            raise _too_many_groups(str(by_column))
    if strays := [text for (text, _), cells in waiting.items() if cells]:
        raise FewPromptError(
            f"{len(strays):,} of the checked rows are not in {table.name}, such as {listed(strays, 1)}."
        )
    _check_truth(overall, checked.name if checked else table.name, sample)
    names = list(labels.names.values())
    summary = {
        **overall.to_dict(names),
        "unit": "aspects" if predictions.has_found_aspects else "rows",
        "unanswered_rows": unanswered,
    }
    if by_column:
        summary.update(
            by_column=by_column, by={name: tally.to_dict(names) for name, tally in _merged(groups, by_column)}
        )
    if aspects:
        commonest = sorted(aspects.items(), key=lambda entry: -entry[1].rows)
        summary["aspects"] = {aspect: tally.to_dict(names) for aspect, tally in commonest}
    return summary


def _check_truth(overall: Tally, name: str, sample: SampleCheck) -> None:
    if not overall.rows:
        raise FewPromptError(f"{name} has no predictions.")
    true, answered = overall.sums["y"].keys(), overall.sums["f_of_all"].keys()
    if true and true.isdisjoint(answered):
        raise FewPromptError(
            f"The true labels in {name}, {listed(true)}, are none of the predicted ones, {listed(answered)}. "
            "Name their column with --label-column, or give none."
        )
    sample.require_random(name)


def _merged(groups: Mapping[Group, Tally], column: str) -> list[tuple[str, Tally]]:
    merged: dict[str, Tally] = defaultdict(Tally)
    for group, name in group_names(groups, column).items():
        merged[name].merge(groups[group])
    if len(merged) > MAX_GROUPS:
        raise _too_many_groups(column)
    return sorted(merged.items(), key=lambda entry: entry[0].zfill(20) if entry[0].isdecimal() else entry[0].casefold())


def _too_many_groups(column: str) -> FewPromptError:
    return FewPromptError(f"{column!r} has more than {MAX_GROUPS:,} different values, which is too many to group by.")

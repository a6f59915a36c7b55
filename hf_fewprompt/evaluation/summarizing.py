"""Summarises predictions: each label's share, overall and by group, corrected with the rows that were checked."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..data.added_columns import is_picked
from ..data.columns import find_columns, flag_roles, named_column, names_in
from ..data.examples import Source
from ..data.groups import Group, group_names, group_of
from ..data.inputs import ReadOptions
from ..data.label_cells import label_key
from ..data.matching import match_rows
from ..data.names import ID_NAMES
from ..data.predictions import Predictions
from ..data.readers import open_table
from ..data.table import Table
from ..data.true_labels import TrueLabels
from ..model.cleaning import is_blank
from ..model.errors import FewPromptError
from ..model.task_spec import MAX_LABELS
from .drawing import plot_files
from .drift import find_drift
from .picked_rows import point_out_unused, without_picked
from .sampling import SampleCheck
from .summary import Summary, Tally
from .summary_plots import FILE_NAMES, save_summary_plots

logger = logging.getLogger(__name__)

MAX_GROUPS = 1000
MAX_DATES = 20_000  # Until the column is read, a date whose order is unclear is a group of its own.
MAX_ASPECTS = 20_000
OTHER_ASPECTS = "(all further aspects)"


def summarize(
    predictions: str | os.PathLike[str] | Iterable[object],
    *,
    against: str | os.PathLike[str] | Iterable[object] | None = None,
    by: str | None = None,
    checked: str | os.PathLike[str] | Iterable[object] | None = None,
    label_map: Mapping[str, str] | None = None,
    labels: Sequence[str] = (),
    text_column: str | Sequence[str] | None = None,
    label_column: str | Sequence[str] | None = None,
    aspect_column: str | None = None,
    pair_column: str | None = None,
    image_column: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    no_header: bool = False,
    plots: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Summary:
    """Gives each label's share of the predictions, and corrects it if some random rows have true labels.

    Args:
        predictions: What `predict` wrote or `classify` returned: a path, a list of dicts, a DataFrame or a Dataset.
        against: The same model's predictions for earlier rows, in any of those forms, to look for drift from.
        by: A column for each of whose values the shares are given too. Dates are grouped by month.
        checked: Random rows of those with their true labels, in any of the same forms. Each is matched to its own
            row by the columns that the two share. By default, true labels are read from `predictions`.
        label_map: Other names for the labels, as given in training, such as `{"0": "negative"}`.
        labels: True labels that the model never gives. Any other unknown label is refused as a typo.
        text_column: The column or columns of text, to match `checked` by and to tell repeated rows by for `against`.
            Usual names are found by themselves.
        label_column: The column of true labels, or "none" to ignore them.
        aspect_column: The column of aspects, for each of which the shares are given too.
        pair_column: The column of second texts, likewise.
        image_column: The column of photos, likewise.
        encoding: The files' encoding. By default it is detected.
        sheet: The workbook's sheet that holds the predictions.
        no_header: Whether the file's first row is data.
        plots: A folder to save bar charts in.
        overwrite: Whether a chart may replace a file that is not an unchanged output of ours.

    Returns:
        A dict of `rows`, `checked_rows`, whether they were enough to have `corrected` the shares, and `shares`: for
        each label its `share` from 0 to 1, the `low` and `high` ends of its 95% interval or `None`, and how often it
        was `predicted`. `by` and `aspects` hold the same for each group. It also counts `unanswered_rows`,
        `rows_with_no_label` and `rows_with_warnings`. `unit` is "aspects" if the model found them, and else "rows".
        With `against`, `drift` says whether any was `found`. Each of its `shares`, its `confidence` and its
        `out_of_scope` has the value `earlier` and `now`, the `low` and `high` ends of an interval for the change,
        and whether it `moved`.

    Example:
        >>> from hf_fewprompt import summarize
        >>> rows = [{"shop": "north", "prediction": "good"}] * 3 + [{"shop": "south", "prediction": "bad"}]
        >>> summary = summarize(rows, by="shop")
        >>> summary["shares"]["good"]["share"], summary["by"]["south"]["rows"]
        (0.75, 1)
        >>> summarize(rows * 50, against=[{"prediction": "good"}] * 200)["drift"]["found"]
        True
    """
    if overwrite and plots is None:
        raise FewPromptError("--overwrite needs --plots.")
    matched = {"text": text_column, "text_pair": pair_column, "image": image_column}
    if checked is None and against is None and any(name not in (None, "none") for name in matched.values()):
        raise FewPromptError("summarize reads texts and photos only to match rows, for --checked or --against.")
    files = [] if plots is None else plot_files(Path(plots), FILE_NAMES, overwrite)
    given = {**matched, "aspect": aspect_column, "label": label_column}
    names = ("prediction", "confidence", "aspects", *filter(None, [by]), *names_in(given, "label"))
    reading = ReadOptions(names, encoding, sheet, no_header, reads_labels=checked is None and label_column != "none")
    answers = Predictions(open_table(predictions, reading, "test"))
    by = by and named_column(answers.table, "group", by)
    own = answers.own
    earlier = None
    if against is not None:
        options = ReadOptions(names, encoding, is_extra=True, reads_labels=False)
        earlier = Predictions(_extra_table(against, "earlier", options, "test"))
    flags = flag_roles(answers.scored_labels) if checked is not None or answers.has_label_marks() else {}
    truth = None
    if checked is not None:
        columns = find_columns(own, [*matched, "aspect"], [], given)
        options = ReadOptions((*names, *ID_NAMES, *columns.values()), encoding, is_extra=True)
        table = without_picked(_extra_table(checked, "checked", options))
        truth = TrueLabels(answers, table.name, label_map, labels)
        truth.cells = match_rows(Source(own, columns), table, given, flags, by)
    else:
        columns = find_columns(own if label_column else own.without([by or ""]), ["aspect", "label"], [], given, flags)
        if (source := Source(own, columns)).has_labels:
            truth = TrueLabels(answers, own.name, label_map, labels, source)
        elif label_map or labels:
            raise FewPromptError("--label-map and --labels are for true labels, and there are none; see --checked.")
    summary = _count(answers, truth, by, columns.get("aspect"))
    if earlier is not None:
        summary["drift"] = find_drift(earlier, answers, matched)
    if files:
        logger.info(f"Saved {', '.join(str(file.path) for file in save_summary_plots(summary, files))}.")
    return summary


def _extra_table(rows: object, kind: str, options: ReadOptions, split: str = "train") -> Table:
    table = open_table(rows, options, split)
    table.name = table.name if isinstance(rows, str | os.PathLike) else f"the {kind} data"
    return table


def _count(predictions: Predictions, truth: TrueLabels | None, by: str | None, aspect_column: str | None) -> Summary:
    spellings = {label_key(label): label for label in (truth.labels.names if truth else predictions.scored_labels)}
    overall, sample, noted = Tally(), SampleCheck(), Counter[str]()
    groups, aspects = defaultdict[Group, Tally](Tally), defaultdict[str, Tally](Tally)
    for number, (row, answers) in predictions.rows(aspect_column):
        true = truth.of(number, row) if truth else None
        if true is not None and truth and truth.source and is_picked(row):
            true, noted["picked"] = None, noted["picked"] + 1
        noted["warned"] += max(1, len(answers)) * (not is_blank(row.get(predictions.columns.get("warning", ""))))
        noted["no label"] += sum(answer.labels == () for answer in answers) + (not answers)
        for answer in answers:
            if answer.labels is None:
                noted["unanswered"] += 1
                continue
            predicted = [spellings.setdefault(label_key(label), str(label)) for label in answer.labels]
            tallies = [overall, *([groups[group_of(row.get(by), by)]] if by else [])]
            if aspect := answer.aspect.casefold():
                tallies.append(aspects[aspect if aspect in aspects or len(aspects) < MAX_ASPECTS else OTHER_ASPECTS])
            for tally in tallies:
                tally.add(answer, predicted, true)
            sample.add(true is not None, answer.confidence, predicted[0] if predicted else None)
        if len(groups) > MAX_DATES:
            break  # `_merged` refuses them.
        if len(spellings) > MAX_LABELS + 1:
            raise FewPromptError(f"{predictions.table.name} has more than {MAX_LABELS:,} different predictions.")
    merged = _merged(groups, by or "")
    if not overall.rows and not noted["no label"]:
        raise FewPromptError(f"{predictions.table.name} has no predictions.")
    point_out_unused(noted["picked"], predictions.table.name)
    sample.require_random(truth.name if truth else "")
    names, is_exclusive = list(spellings.values()), truth is not None and not truth.labels.is_multi_label
    summary: Summary = {
        **overall.to_dict(names, is_exclusive),
        "unit": "aspects" if predictions.has_found_aspects else "rows",
        "unanswered_rows": noted["unanswered"],
        "rows_with_no_label": noted["no label"],
        "rows_with_warnings": noted["warned"],
    }
    if by:
        summary.update({"by_column": by, "by": {name: tally.to_dict(names, is_exclusive) for name, tally in merged}})
    if commonest := sorted(aspects.items(), key=lambda entry: -entry[1].rows):
        summary["aspects"] = {aspect: tally.to_dict(names, is_exclusive) for aspect, tally in commonest}
    return summary


def _merged(groups: Mapping[Group, Tally], column: str) -> list[tuple[str, Tally]]:
    merged: dict[str, Tally] = defaultdict(Tally)
    for group, name in group_names(groups, column).items():
        merged[name].merge(groups[group])
    if len(merged) > MAX_GROUPS or len(groups) > MAX_DATES:
        raise FewPromptError(f"{column!r} has more than {MAX_GROUPS:,} different values: too many to group by.")
    return sorted(merged.items(), key=lambda entry: entry[0].zfill(20) if entry[0].isdecimal() else entry[0].casefold())

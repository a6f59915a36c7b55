"""Finds the groups in a file's rows, and the category that a model lacks."""

import contextlib
import json
import logging
import os
import random
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NotRequired, TypedDict

import numpy as np

from ..api.loading import Loader, Model
from ..data.added_columns import OF_DISCOVER, names_to_add
from ..data.examples import Example
from ..data.label_cells import label_key
from ..data.outputs import Output
from ..data.table import Row
from ..data.writers import check_fits, write_selection
from ..evaluation.drawing import chart, drawing, plot_files
from ..evaluation.text import aligned, printable
from ..inference.sources import Column, Columns, Data, Reading, open_output, score_examples
from ..model.errors import FewPromptError
from ..model.task_spec import MAX_LABELS, Precision, TaskSpec
from .embedding import Embedding, encode_rows
from .sheets import copied, open_rows, shown

if TYPE_CHECKING:
    from .groups import Group

logger = logging.getLogger(__name__)

TYPICAL_ROWS = 3
GROUPS_DRAWN = 40


class GroupSummary(TypedDict):
    group: int
    name: str
    phrases: list[str]
    rows: int
    typical: list[str]
    fit: NotRequired[float]


class Discovery(list[Row]):
    """The rows, by group and the most typical first.

    Attributes:
        groups: Each one's number, name, phrases, count of rows, typical texts and, with a model, its fit.
        labels: A name and a description for each group, or with a model its labels and the first group.
    """

    def __init__(self, rows: Iterable[Row], groups: list[GroupSummary], labels: dict[str, str]) -> None:
        super().__init__(rows)
        self.groups, self.labels = groups, labels

    def to_text(self) -> str:
        has_model, total = "fit" in self.groups[0], sum(group["rows"] for group in self.groups)
        lines = [["Group", "Rows", "Share", *["Fit"] * has_model, "Name", "Typical rows"]]
        for group in self.groups:
            cells = [str(group["group"]), f"{group['rows']:,}", f"{group['rows'] / total:.0%}"]
            cells += [*([f"{group['fit']:.0%}"] if has_model else []), group["name"]]
            lines += [[*(cells if n == 0 else [""] * len(cells)), text] for n, text in enumerate(group["typical"])]
        advice = "Rename, merge or drop groups as you see fit, and give the rest to train or suggest:"
        if has_model:
            advice = "If group 1 is a category of its own, rename it and train again with:"
        return f"{aligned(lines)}\n\n{advice}\n--labels {shlex.quote(json.dumps(self.labels, ensure_ascii=False))}"


def discover(
    rows: Data,
    *,
    count: int | None = None,
    model: "Model | None" = None,
    max_rows: int | None = None,
    seed: int = 0,
    output: str | os.PathLike[str] | None = None,
    plots: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    text_column: Columns = None,
    label_column: Columns = None,
    aspect_column: Column = None,
    pair_column: Column = None,
    image_column: Column = None,
    encoding: str | None = None,
    sheet: str | None = None,
    no_header: bool = False,
    sentence_backbone: str | Path | None = None,
    image_backbone: str | Path | None = None,
    keep_quotes: bool = False,
    device: str | None = None,
    precision: Precision = "auto",
) -> Discovery:
    """Divides rows into groups of like meaning, and names each by the phrases that set it apart.

    Args:
        rows: A path, a Hub data set's name, a list, a DataFrame or a Dataset. Any labels play no part.
        count: How many groups. By default it grows with the rows, and with a model's labels.
        model: As for `load`, or what `load` returned. The groups that fit its labels worst then come first.
        max_rows: Group only this many random rows, and leave the others out.
        seed: For drawing rows, and for where the groups start.
        output: A file to write the rows to as well.
        plots: A folder for a bar chart of the groups.
        overwrite: Replace those files even if they are not unchanged outputs of ours.
        text_column, label_column, aspect_column, pair_column, image_column, encoding, sheet, no_header: As for
            `Classifier.classify`.
        sentence_backbone: The sentence encoder that compares texts. By default the model's, or the language's.
        image_backbone: The SigLIP or CLIP model that compares photos.
        keep_quotes: Read quoted replies, signatures and disclaimers too.
        device, precision: As for `load`.

    Returns:
        A list of the rows as dicts, by group, each with its `group`, its `group_name` and whether it is one of the most
        `typical`. The list's `groups` describe the groups, and its `labels` are a value for `fit`'s `labels`.

    Example:
        >>> import hf_fewprompt
        >>> rows = hf_fewprompt.discover("examples/data/tickets.csv", count=3)
        >>> rows[0]["group"], rows[0]["typical"], len(rows.groups), len(rows.labels)
        (1, True, 3, 3)
    """
    if count is not None and not 2 <= count <= MAX_LABELS:
        raise FewPromptError(f"count must be from 2 to {MAX_LABELS:,}, not {count}.")
    if max_rows is not None and max_rows < 2:
        raise FewPromptError(f"max_rows must be 2 or more, not {max_rows}.")
    embedding = Embedding(sentence_backbone, image_backbone, keep_quotes, device, precision).checked()
    loader = None if model is None else Loader(model, device, precision)
    reading = Reading(text_column, label_column, aspect_column, pair_column, image_column, encoding, sheet, no_header)
    reading.point_out_unused_labels()
    source = open_rows(reading, rows, spec := loader.spec if loader else None, "ignored")
    reads = [*(loader.reads if loader else ()), *embedding.folders]
    check_fits(place := open_output(output, overwrite and not (plots and not output), reads, source), source.table)
    charts = plot_files(Path(plots), ["groups.png"], overwrite, [source.table.path, *reads]) if plots else []
    examples, blanks = ([row for row in source if row.is_blank == is_blank] for is_blank in (False, True))
    if max_rows is not None and max_rows < len(examples):
        examples, blanks = random.Random(seed).sample(examples, max_rows), []
    if (distinct := len({example.content for example in examples})) < (count or 2):
        raise FewPromptError(f"{source.table.name} has {distinct:,} different row(s), too few for {count or 2} groups.")
    with place.locked() if place else contextlib.nullcontext():
        groups = _groups_of(examples, count, loader, embedding, seed)
        result, summaries = [], []
        names, folder = names_to_add(OF_DISCOVER, source.table.columns), place.path.parent if place else Path()
        originals = list(copied(source, examples + blanks, folder))
        for number, group in enumerate(groups, 1):
            typical = _most_typical(group.rows.tolist(), examples)
            for row in [*typical, *(row for row in group.rows.tolist() if row not in typical)]:
                result.append(
                    originals[row] | dict(zip(names.values(), (number, group.name, row in typical), strict=True))
                )
            texts = [shown(examples[row]) for row in typical]
            summaries.append(
                GroupSummary(group=number, name=group.name, phrases=group.phrases, rows=len(group.rows), typical=texts)
            )
            if group.fit is not None:
                summaries[-1]["fit"] = round(group.fit, 4)
        result += [row | dict.fromkeys(names.values()) for row in originals[len(examples) :]]
        if place:
            write_selection(place, source.table, result)
            logger.info(f"Wrote {len(result):,} rows to {place.path}.")
    for file in charts:
        _draw(summaries[:GROUPS_DRAWN], file)
    return Discovery(result, summaries, _as_labels(summaries, spec))


def _groups_of(
    examples: Sequence[Example], count: int | None, loader: Loader | None, embedding: Embedding, seed: int
) -> "list[Group]":
    from .groups import ROWS_LEARNED, find_groups  # It imports scikit-learn.

    probabilities, is_multi_label = None, bool(loader and loader.spec.is_multi_label)
    if loader:
        classifier, probabilities = loader.load(), np.full((len(examples), len(loader.spec.labels)), np.nan)
        scored = sorted(random.Random(seed).sample(range(len(examples)), min(len(examples), ROWS_LEARNED)))
        probabilities[scored] = score_examples(classifier, [examples[row] for row in scored]).probabilities
        embedding = embedding.like(classifier, examples)
    vectors = encode_rows(encoder := embedding.encoder(examples), examples, not loader or len(scored) < len(examples))
    texts = [f"{row.text}\n{row.text_pair}" for row in examples]
    return find_groups(vectors, texts, count, probabilities, is_multi_label, encoder.parts, seed)


def _most_typical(rows: Sequence[int], examples: Sequence[Example]) -> list[int]:
    """The first few that are no copies of each other."""
    firsts: dict[object, int] = {}
    for row in rows:
        if len(firsts) == TYPICAL_ROWS:
            break
        firsts.setdefault(examples[row].content, row)
    return list(firsts.values())


def _as_labels(groups: Sequence[GroupSummary], spec: TaskSpec | None) -> dict[str, str]:
    """A group's most typical row describes it."""
    found = {group["name"]: printable(group["typical"][0], 120) for group in groups}
    if spec is None:
        return found
    (name, description), *_ = found.items()
    name = f"new {name}" if label_key(name) in map(label_key, spec.labels) else name
    return {label: spec.label_map.get(label, "") for label in spec.labels} | {name: description}


def _draw(groups: Sequence[GroupSummary], file: Output) -> None:
    names, has_model = [group["name"] for group in groups], "fit" in groups[0]
    with drawing(names) as drawn, chart(file, 6.5, 1.2 + 0.28 * len(groups)) as axes:
        bars = axes.barh(np.arange(len(groups)), [group["rows"] for group in groups])
        axes.bar_label(bars, [f"fit {g['fit']:.0%}" if has_model else f"{g['rows']:,}" for g in groups], padding=3)
        title = "The groups that fit the model worst come first" if has_model else "The largest groups come first"
        axes.set(yticks=range(len(groups)), yticklabels=[drawn[name] for name in names], xlabel="Rows", title=title)
        axes.margins(x=0.15)
        axes.invert_yaxis()

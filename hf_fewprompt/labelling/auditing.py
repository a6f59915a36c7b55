"""Lists the labelled rows that are most likely wrong, and the labels that may be one."""

import contextlib
import logging
import os
from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from ..data.added_columns import OF_AUDIT, names_to_add
from ..data.checks import point_out_conflicts, point_out_typos
from ..data.examples import Example
from ..data.label_cells import Label, label_key
from ..data.table import Row
from ..data.writers import check_fits, write_selection
from ..evaluation.text import aligned
from ..inference.sources import Column, Columns, Data, Reading, open_output
from ..model.errors import FewPromptError
from ..model.task_spec import Precision
from .embedding import Embedding, encode_labels, encode_rows
from .sheets import LabelList, as_cell, copied, labelled_rows, open_rows, read_labels, shown

logger = logging.getLogger(__name__)

ROWS_SHOWN = 15


class Audit(list[Row]):
    """The labelled rows, the most doubtful first.

    Attributes:
        confused: Two labels, and the share of their rows that are taken for the other, if they may be one label.
    """

    def __init__(
        self, rows: Iterable[Row], confused: list[tuple[Label, Label, float]], doubted: Sequence[list[str]]
    ) -> None:
        super().__init__(rows)
        self.confused, self._doubted = confused, doubted

    def to_text(self) -> str:
        parts = [f"{len(self._doubted):,} of {len(self):,} rows more likely have another label than their own."]
        if self._doubted:
            parts.append(aligned([["Row", "Doubt", "Label", "Suggested", "Text"], *self._doubted[:ROWS_SHOWN]]))
        if self.confused:
            pairs = [[str(first), str(second), f"{share:.0%}"] for first, second, share in self.confused[:ROWS_SHOWN]]
            parts.append("These labels are hard to tell apart, and may be one:")
            parts.append(aligned([["Label", "Other label", "Taken for each other"], *pairs]))
        return "\n\n".join(parts)


def audit(
    rows: Data,
    *,
    labels: LabelList = None,
    multi_label: bool | None = None,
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
    sentence_backbone: str | Path | None = None,
    image_backbone: str | Path | None = None,
    keep_quotes: bool = False,
    device: str | None = None,
    precision: Precision = "auto",
) -> Audit:
    """Scores each labelled row by the other rows alone, and sorts them by how likely their label is to be wrong.

    Args:
        rows: A path, a Hub data set's name, a list of dicts, a DataFrame or a Dataset.
        labels, multi_label: As for `fit`. Descriptions help where the labels' names say little.
        output: A file to write the result to as well.
        overwrite: Replace the output even if it is not an unchanged output of ours.
        text_column, label_column, aspect_column, pair_column, image_column, encoding, sheet, no_header: As for `fit`.
        sentence_backbone, image_backbone, keep_quotes: As for `discover`.
        device, precision: As for `load`.

    Returns:
        A list of the labelled rows as dicts, each with its `suggested` label and its `doubt` from 0 to 1. The list's
        `confused` holds the pairs of labels that may be one, each with the share of rows that are taken for the other.

    Example:
        >>> import hf_fewprompt
        >>> rows = hf_fewprompt.audit("examples/data/train.csv")
        >>> rows[0]["doubt"] >= rows[-1]["doubt"]
        True
    """
    embedding = Embedding(sentence_backbone, image_backbone, keep_quotes, device, precision).checked()
    reading = Reading(text_column, label_column, aspect_column, pair_column, image_column, encoding, sheet, no_header)
    source = open_rows(reading, rows, None, "required")
    check_fits(place := open_output(output, overwrite, embedding.folders, source), source.table)
    found, examples = read_labels([source], labels, multi_label), labelled_rows(source)
    if found is None or len({label_key(example.label) for example in examples}) < 2:
        raise FewPromptError(f"{source.table.name} needs rows of at least two labels, to judge each by the others.")
    label_set, name = found.found, source.table.name
    if blank := sum(example.label is None for example in source):
        logger.warning(f"{name}: left out {blank:,} row(s) with no label.")
    point_out_conflicts(examples, ids := label_set.ids(examples, name), name)
    point_out_typos(label_set, ids, name)
    with place.locked() if place else contextlib.nullcontext():
        from .doubts import find_doubts  # It imports torch.

        distinct, places = _without_copies(examples)
        encoder = embedding.encoder(distinct)
        vectors, names = encode_rows(encoder, distinct), encode_labels(encoder, found)
        doubts = find_doubts(vectors, found.targets(distinct), names, label_set.is_multi_label, encoder.parts)
        order = np.argsort(-doubts.doubt[places], kind="stable")
        examples, columns = [examples[row] for row in order], names_to_add(OF_AUDIT, source.table.columns)
        result, doubted = list(copied(source, examples, place.path.parent if place else Path())), []
        for row, example, own in zip(result, examples, places[order], strict=True):
            suggested, doubt = [*compress(label_set.labels, doubts.suggested[own])], round(float(doubts.doubt[own]), 4)
            row[columns["suggested"]] = cell = as_cell(suggested) if label_set.is_multi_label else suggested[0]
            row[columns["doubt"]] = doubt
            if doubt > 0.5:
                doubted.append(
                    [*map(str, (example.number, f"{doubt:.0%}", as_cell(example.label), cell)), shown(example)]
                )
        if place:
            write_selection(place, source.table, result)
            logger.info(f"Wrote {len(result):,} rows to {place.path}. Correct the labels at its top, and train on it.")
    confused = [(label_set.labels[first], label_set.labels[second], share) for first, second, share in doubts.confused]
    return Audit(result, confused, doubted)


def _without_copies(examples: Sequence[Example]) -> tuple[list[Example], np.ndarray]:
    """A copy of a row would vouch for its label. Also returns where each example is among the distinct ones."""
    keys = [(example.content, label_key(example.label)) for example in examples]
    distinct = dict(zip(keys, examples, strict=True))
    places = {key: place for place, key in enumerate(distinct)}
    return list(distinct.values()), np.array([places[key] for key in keys])

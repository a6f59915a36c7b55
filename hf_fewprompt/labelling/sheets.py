"""Opens rows that no model describes, and copies rows into a file for a person to work on. It needs no torch."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from ..data.checks import totals_and_headers, usable
from ..data.columns import point_out_prose, remembering
from ..data.examples import Example, Source
from ..data.label_cells import JOINER, NO_LABELS, Label, find_label_reader, label_key
from ..data.label_set import LabelSet
from ..data.names import ROLES
from ..data.table import Row
from ..fitting.labels import descriptions_of, label_set_of, listed_labels
from ..fitting.options import FitOptions
from ..inference.sources import Reading
from ..model.errors import FewPromptError
from ..model.images import is_url
from ..model.task_spec import TaskSpec
from .vectors import problem_of

LabelList = Sequence[Label] | Mapping[Label, str] | None  # Names, or each name with a description.


class Labels(NamedTuple):
    found: LabelSet
    descriptions: dict[str, str]

    def targets(self, examples: Sequence[Example]) -> np.ndarray:
        """`[rows, labels]` of booleans. A row whose label is new to a model has none."""
        targets = np.zeros((len(examples), len(self.found.names)), bool)
        for row, example in zip(targets, examples, strict=True):
            row[[self.found.id_of(label, "labels") for label in example.labels if self.found.has(label)]] = True
        return targets

    def spelled(self, probabilities: np.ndarray) -> object:
        """One row's answer as a cell. It is blank if the row could not be read, or nothing tells the labels apart."""
        if not np.ptp(probabilities) > 1e-6:
            return ""
        problem = problem_of(self.found.is_multi_label)
        return as_cell(problem.spell(problem.decide(probabilities), self.found.labels))


def open_rows(
    reading: Reading,
    rows: object,
    spec: TaskSpec | None,
    labels: Literal["required", "optional", "ignored"],
    is_extra: bool = False,
) -> Source:
    """As the model reads them, or with no model as `fit` would."""
    if spec is not None:
        return reading.open(rows, spec, labels, "train", is_extra)
    given = reading.given
    given, known = ({}, remembering({}, given)) if is_extra else (given, {})
    roles = [role for role in ROLES if role != "label" or labels != "ignored"]
    required = ["text", *["label"] * (labels == "required")]
    layout = {"sheet": reading.sheet, "no_header": reading.no_header, "is_extra": is_extra}
    source = Source.open(rows, given, known, roles, required, reading.encoding, **layout)  # type: ignore[arg-type]
    if {"aspect", "text_pair"} <= source.columns.keys():
        raise FewPromptError("A row has an aspect or a second text, and not both: turn one column off with 'none'.")
    point_out_prose(source.table, source.columns.values())
    return source


def read_labels(sources: Sequence[Source], labels: LabelList, multi_label: bool | None) -> Labels | None:
    """Finds the labels as `fit` would, and has the sources read them so. `None` until there are two."""
    listed, options = [*listed_labels(labels)], FitOptions(labels=labels, multi_label=multi_label)
    labelled = [source for source in sources if source.has_labels]
    cells = [source.label_cell(row) for source in labelled for _, row in source.table.rows()]
    reader = find_label_reader(cells, multi_label, listed, listed)
    for source in sources:
        source.label_lists = reader
    examples: list[Example] = []
    for source in labelled:  # `labelled_rows` says what is left out.
        strays = totals_and_headers(own := [row for row in source if row.label is not None and not row.is_blank])
        examples += [row for row in own if row.number not in strays]
    main = max(sources, key=lambda source: (bool(source.flags), source.has_labels))
    if not listed and not main.flags and len({label_key(name) for row in examples for name in row.labels}) < 2:
        return None
    found = label_set_of(examples, main, options, None)
    return Labels(found, descriptions_of(found, options))


def labelled_rows(source: Source) -> list[Example]:
    examples = source if source.has_labels else ()
    return usable((example for example in examples if example.label is not None), source.table.name)


def as_cell(label: object) -> object:
    """Several labels are typed as one text."""
    return JOINER.join(map(str, label)) or NO_LABELS[0] if isinstance(label, tuple | list) else label


def label_cells(label: object, flags: Sequence[str], column: str) -> Row:
    """A row's label, or tuple of labels, or `None`: under `column`, or as a 0 or 1 under each of the `flags`."""
    if label is None:
        return dict.fromkeys(flags or [column], "")
    keys = set(map(label_key, label if isinstance(label, tuple) else [label]))
    return {flag: int(label_key(flag) in keys) for flag in flags} or {column: as_cell(label)}


def shown(example: Example) -> str:
    """What a row holds, in one text."""
    photo = example.image is not None and (Path(example.image).name if isinstance(example.image, str) else "a photo")
    return " | ".join(filter(None, [example.aspect, example.text, example.text_pair])) or photo or ""


def copied(source: Source, examples: Sequence[Example], folder: Path) -> Iterator[Row]:
    """The examples' whole rows, with paths that lead to their photos from `folder`."""
    originals: dict[int, list[Row]] = {example.number: [] for example in examples}
    for number, row in source.table.rows():
        originals.get(number, []).append(row)
    for example in examples:
        *others, last = originals[example.number]  # A list of aspects gives several rows one number.
        row = dict(next((row for row in others if source.example(example.number, row) == example), last))
        if isinstance(example.image, str) and not is_url(example.image):
            row[source.columns["image"]] = os.path.relpath(example.image, folder)
        yield row


def rows_to_label(
    source: Source,
    picked: Sequence[Example],
    earlier: Source | None,
    known: Sequence[Example],
    label_column: str,
    folder: Path,
) -> list[Row]:
    """The `known` rows of `earlier`, then the `picked` ones with a blank label, as a file in `folder` should hold them.

    Args:
        label_column: The name for the labels if the source has no column for them.
    """
    flags = source.flags or (earlier.flags if earlier else [])
    columns = {**(earlier.columns if earlier else {}), **source.columns}
    label_column = source.columns.get("label", label_column)

    def renamed(origin: Source, examples: Sequence[Example]) -> Iterator[Row]:
        names = {own: None if role.startswith("label") else columns[role] for role, own in origin.columns.items()}
        for example, row in zip(examples, copied(origin, examples, folder), strict=True):
            others = {name: cell for name, cell in row.items() if names.get(name, name) == name or name == label_column}
            ours = {new: row.get(own) for own, new in names.items() if new}
            yield others | ours | label_cells(example.label, flags, label_column)

    return [*(renamed(earlier, known) if earlier else ()), *renamed(source, picked)]

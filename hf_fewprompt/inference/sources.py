"""Opens a user's rows as a model's task needs them, and the file for a job's result."""

import logging
import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeAlias

from ..data.checks import usable
from ..data.columns import NO_COLUMN, check_unread, remembering
from ..data.examples import Example, Source
from ..data.inputs import PACKED_SUFFIXES
from ..data.label_cells import Label
from ..data.label_set import LabelSet
from ..data.outputs import Output
from ..data.readers import SUFFIXES
from ..data.writers import check_format
from ..hub.locating import label_set_of
from ..model.cleaning import as_text
from ..model.errors import FewPromptError
from ..model.predictor import Predictor, Scores
from ..model.rows import Rows
from ..model.task_spec import TaskSpec
from .repeats import Chunk

logger = logging.getLogger(__name__)

Data: TypeAlias = str | os.PathLike[str] | Iterable[object]  # A path or Hub data set, a list, a DataFrame or a Dataset.
Column: TypeAlias = str | int | None  # A name, a position counted from 1, or "none".
Columns: TypeAlias = Column | Sequence[str | int]

_FILE_NAME = re.compile(rf".*({'|'.join(map(re.escape, (*SUFFIXES, *PACKED_SUFFIXES)))})(:[^:/]+)?", re.IGNORECASE)
_HUB_DATA_SET = re.compile(r"[\w.-]+/[\w.-]+(:[\w.-]+){1,2}", re.ASCII)
_COULD_BE_PATH = re.compile(r"[\w.:-]+|.*[/\\].*", re.ASCII)


def names_rows(text: str) -> bool:
    """Whether a lone string is the name of some rows, and not a text. A doubtful text is warned of."""
    if os.path.exists(os.path.expanduser(text)) or _FILE_NAME.fullmatch(text) or _HUB_DATA_SET.fullmatch(text):
        return True
    if _COULD_BE_PATH.fullmatch(text):
        warnings.warn(f"There is no file {text!r}, so it is read as a text. Put a text in a list.", stacklevel=3)
    return False


class Reading(NamedTuple):
    """What the user said about their columns and their file."""

    text_column: Columns = None
    label_column: Columns = None
    aspect_column: Column = None
    pair_column: Column = None
    image_column: Column = None
    encoding: str | None = None
    sheet: str | None = None
    no_header: bool = False

    @property
    def given(self) -> dict[str, Any]:
        """The columns by role."""
        return dict(zip(("text", "label", "aspect", "text_pair", "image"), self, strict=False))

    def open(
        self,
        rows: object,
        spec: TaskSpec,
        labels: Literal["required", "optional", "ignored"],
        split: str = "test",
        is_extra: bool = False,
    ) -> Source:
        """Extra rows, such as checked ones, share the columns' names that were given, as far as they have them."""
        given, known = ({}, remembering(spec.columns, self.given)) if is_extra else (self.given, spec.columns)
        roles = [*spec.roles, *["label"] * (labels != "ignored")]
        required = ["text", *["label"] * (labels == "required"), *["text_pair"] * spec.reads_pairs]
        layout: dict[str, Any] = {"sheet": self.sheet, "no_header": self.no_header, "finds_aspects": spec.finds_aspects}
        source = Source.open(rows, given, known, roles, required, self.encoding, split, is_extra=is_extra, **layout)
        source.label_lists = label_set_of(spec).lists
        if not is_extra:
            check_unread(source.table, roles, given, source.columns, known)
        return source

    def point_out_unused_labels(self) -> None:
        if self.label_column not in (None, NO_COLUMN):
            logger.warning("--label-column has no effect, because no labels are read here.")


def open_output(
    path: str | os.PathLike[str] | None, overwrite: bool, model_folders: Sequence[Path], *sources: Source | None
) -> Output | None:
    """Refuses, before any long work, a place that holds what is being read."""
    if path is None:
        if overwrite:
            raise FewPromptError("--overwrite needs an --output.")
        return None
    check_format(Path(path))
    return Output(Path(path), overwrite, [*(source.table.path for source in sources if source), *model_folders])


class Labelled(NamedTuple):
    """Rows whose true labels are known. `labels` are the model's, with any for rows that are out of scope."""

    source: Source
    labels: LabelSet
    examples: list[Example]
    targets: list[int] | list[list[float]]

    @property
    def name(self) -> str:
        return self.source.table.name

    @classmethod
    def read(cls, source: Source, spec: TaskSpec, none_label: Label | None) -> Self:
        labels, name = label_set_of(spec).with_none_label(none_label), source.table.name
        source.label_lists = labels.lists
        rows = usable(source, name)
        if not (examples := [example for example in rows if example.label is not None]):
            raise FewPromptError(f"{name} has no labelled rows.")
        targets = labels.targets(examples, name)
        if left_out := len(rows) - len(examples) - len(source.without_aspects()):
            advice = " For a row that has none of the labels, write none." * spec.is_multi_label
            logger.warning(f"{name}: left out {left_out} row(s) with no label.{advice}")
        return cls(source, labels, examples, targets)

    def without_picked(self) -> Self:
        """For a promise about other rows, which only a random sample can back."""
        if not (kept := [place for place, example in enumerate(self.examples) if not example.is_picked]):
            raise FewPromptError(
                f"The rows of {self.name} were picked, and not drawn at random. "
                "Draw some with `fewprompt suggest --random`."
            )
        if left_out := len(self.examples) - len(kept):
            logger.warning(f"{self.name}: left out {left_out} row(s) that were picked, and not drawn at random.")
        examples, targets = ([cells[place] for place in kept] for cells in (self.examples, self.targets))
        return self._replace(examples=examples, targets=targets)  # type: ignore[arg-type]


def rows_in(source: Source, chunk: Chunk) -> Rows:
    """A text stays as it was typed, so that the places of reasons and aspects are counted in the user's own cell."""
    if (plain := _plain_rows(columns := source.columns, chunk)) is not None:
        return plain
    examples = [source.example(*row) for row in chunk]
    cells = (None if source.titles else source.text_cell(row) for _, row in chunk)
    texts = [cell if isinstance(cell, str) else example.text for cell, example in zip(cells, examples, strict=True)]
    seconds = [example.second for example in examples] if columns.keys() & {"aspect", "text_pair"} else None
    return Rows(texts, seconds, [example.image for example in examples] if "image" in columns else None)


def _plain_rows(columns: Mapping[str, str], chunk: Chunk) -> Rows | None:
    """Most chunks hold only strings, in which there is nothing to join, to look up or to refuse."""
    if list(columns) not in (["text"], ["text", "aspect"], ["text", "text_pair"]):
        return None
    texts, *seconds = cells = [[row.get(column, "") for _, row in chunk] for column in columns.values()]
    if not {*map(type, chain(*cells))} <= {str}:
        return None
    return Rows(texts, list(map(as_text, *seconds)) if seconds else None)


def rows_of(examples: Sequence[Example]) -> Rows:
    return Rows(*([getattr(example, part) for example in examples] for part in ("text", "second", "image")))


def score_examples(predictor: Predictor, examples: Sequence[Example]) -> Scores:
    point_out_problems((scores := predictor.score(rows_of(examples))).warnings, examples)
    return scores


def point_out_problems(problems: Mapping[int, str], examples: Sequence[Example]) -> None:
    """Says how many of the examples had a problem, and which was the first."""
    if problems:
        row, problem = min(problems.items())
        logger.warning(f"{len(problems)} row(s) had a problem. First, row {examples[row].number}: {problem}.")

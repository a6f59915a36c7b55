"""Reads back a file that `predict` wrote."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from ..model.cleaning import as_text, is_blank
from ..model.errors import FewPromptError, listed
from ..model.predictor import UNLIKE
from ..model.rows import fold
from .added_columns import usual_name
from .label_cells import LabelLists, flagged, label_key
from .table import ROWS_EXAMINED, Row, Table

_SCORE = "score_"


class Answer(NamedTuple):
    labels: tuple[object, ...] | None  # `None` if the row has no answer.
    confidence: float
    scores: Mapping[str, float]
    aspect: str
    is_unlike: bool = False  # Flagged as out of scope, by a warning or by the none label.


class Predictions:
    """Tells the columns that `predict` added from the user's own, whose names may look like them.

    Attributes:
        columns: Ours, by their usual names.
        score_columns: Ours by label, in a spreadsheet.
        scored_labels: The model's labels, if the file has its scores.
    """

    def __init__(self, table: Table) -> None:
        # Of two columns by one name, ours is the one with more prefixes.
        named = {_usual_name(column): column for column in sorted(table.columns, key=len)}
        if "prediction" in named:
            names = {"prediction": "prediction", "confidence": "confidence"}
        elif {"term", "start", "end", "label"} <= named.keys():
            names = {"term": "term", "prediction": "label", "confidence": "confidence"}
        elif "aspects" in named:
            names = {"aspects": "aspects"}
        else:
            raise FewPromptError(
                f"{table.name} has no 'prediction' column; its columns are {listed(table.columns)}. "
                "Give a file that `fewprompt predict` wrote."
            )
        self.table, self.columns = table, {ours: named[name] for ours, name in names.items() if name in named}
        added = table.columns[table.columns.index(next(iter(self.columns.values()))) :]
        self.columns |= {n: named[n] for n in ("warning", "review", "reasons", "readers") if named.get(n) in added}
        self.score_columns: dict[str, str] = {}
        self.scored_labels = [] if self.has_found_aspects else self._find_scores(named, added)

    @property
    def has_found_aspects(self) -> bool:
        return bool(self.columns.keys() & {"term", "aspects"})

    @property
    def has_confidence(self) -> bool:
        return bool(self.columns.keys() & {"confidence", "aspects"})

    @property
    def shows_scope(self) -> bool:
        """A sheet has a column for warnings unless it was deleted. Nested rows have one only where there is one."""
        return not self.table.headings or bool(self.columns.keys() & {"warning", "scores", "aspects"})

    @property
    def own(self) -> Table:
        """With the user's own columns alone."""
        return self.table.without({*self.columns.values(), *self.score_columns.values()})

    def has_label_marks(self) -> bool:
        """Whether the user has a column of 1 and 0 for each label, and not just columns by those names."""
        columns = {fold(column): column for column in self.table.columns}
        try:
            for _, row in islice(self.table.rows(), ROWS_EXAMINED):
                flagged({label: row.get(columns[fold(label)]) for label in self.scored_labels})
        except (KeyError, FewPromptError):
            return False
        return True

    def _find_scores(self, named: Mapping[str, str], added: Sequence[str]) -> list[str]:
        """Ours come after the prediction, unless the user has moved it, and their values agree with it."""
        prediction = self.columns["prediction"]
        sureness = self.columns.get("confidence", prediction)
        rows = list(islice((row for _, row in self.table.rows() if not is_blank(row.get(sureness))), ROWS_EXAMINED))
        flat = {n[len(_SCORE) :]: named[n] for n in map(_usual_name, self.table.columns) if n.startswith(_SCORE)}
        later = {label: column for label, column in flat.items() if column in added}
        if rows and "scores" in named and (named["scores"] in added or not later):
            with suppress(ValueError):
                if isinstance(scores := _nested(rows[0].get(named["scores"])), Mapping):
                    self.columns["scores"] = named["scores"]
                    return list(map(str, scores))
        lists = LabelLists(set(map(label_key, flat)))
        given = {label_key(label) for row in rows for label in _labels(row.get(prediction), lists)}
        if not later and given.isdisjoint(lists.known):
            return []
        self.score_columns = {
            label: column
            for label, column in (later or flat).items()
            if label_key(label) in given or all(_could_lose(row.get(column)) for row in rows)
        }
        return list(self.score_columns)

    def rows(self, aspect_column: str | None = None) -> Iterator[tuple[int, tuple[Row, list[Answer]]]]:
        """Each row with its answer, or with one for each aspect that was found in it."""
        lists = LabelLists(set(map(label_key, self.scored_labels)))
        return self.table.each(lambda row: (row, self._answers(row, lists, aspect_column)), "`predict`")

    def labels(self) -> tuple[list[str], bool]:
        """Every label that the file shows the model to have, and whether a row may have several."""
        names, is_multi_label = {label_key(label): label for label in self.scored_labels}, False
        for _, (_, answers) in self.rows():
            for answer in (answer for answer in answers if answer.labels is not None):
                names |= {key: str(n) for n in answer.labels or () if (key := label_key(n)) not in names}
                # A sheet may have kept only two decimals of each score.
                adds_up = math.isclose(sum(answer.scores.values()) or 1, 1, abs_tol=0.005 * len(answer.scores) + 1e-3)
                is_multi_label |= len(answer.labels or ()) != 1 or not adds_up
        return list(names.values()), is_multi_label

    def _answers(self, row: Row, lists: LabelLists, aspect_column: str | None) -> list[Answer]:
        cells = {name: row.get(column) for name, column in self.columns.items()}
        is_warned = UNLIKE in str(cells.get("warning"))
        if "aspects" in cells:
            return [
                Answer(
                    _labels(found["label"], lists), _number(found.get("confidence", 1)), {}, found["term"], is_warned
                )
                for found in _nested(cells["aspects"]) or ()
            ]
        prediction, confidence = cells["prediction"], cells.get("confidence")
        aspect = as_text(cells.get("term", row.get(aspect_column or "")), "aspect")
        if is_blank(prediction) and is_blank(confidence):
            return [] if self.has_found_aspects else [Answer(None, 0.0, {}, aspect)]
        typed = _nested(cells.get("scores")) or {label: row.get(name) for label, name in self.score_columns.items()}
        scores = {str(label): _number(cell) for label, cell in typed.items() if not is_blank(cell)}
        sureness = 0.0 if is_blank(confidence) else _number(confidence)
        has_none_label = "confidence" in cells and is_blank(confidence)
        return [Answer(_labels(prediction, lists), sureness, scores, aspect, is_warned or has_none_label)]


def _usual_name(column: str) -> str:
    name = usual_name(column)
    return _SCORE + name[len(_SCORE) :] if fold(name).startswith(_SCORE) else fold(name)


def _labels(cell: object, lists: LabelLists) -> tuple[object, ...]:
    """A text is cut only into labels that the model has."""
    if isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) > 0:
        return lists(cell) or ()
    parts = lists(cell) if lists.known else None
    if parts and all(label_key(part) in lists.known for part in parts):
        return parts
    return () if is_blank(cell) else (as_text(cell),)


def _nested(cell: object) -> Any:
    if is_blank(cell):
        return None
    return json.loads(cell) if isinstance(cell, str) else cell.tolist() if hasattr(cell, "tolist") else cell


def _could_lose(cell: object) -> bool:
    """Whether this could be the score of a label that was not given, which is never over a half."""
    try:
        return _number(cell) <= 0.5
    except ValueError:
        return False


def _number(cell: object) -> float:
    """A spreadsheet may have saved it with a decimal comma, or as a percentage."""
    text = str(cell).strip().replace(",", ".")
    value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 <= value <= 1:
        raise ValueError(f"{cell!r} is not a probability")
    return value

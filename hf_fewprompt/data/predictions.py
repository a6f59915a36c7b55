"""Reads back a file that `predict` wrote."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..model.errors import FewPromptError, listed
from ..model.rows import as_text, fold, is_blank
from .label_cells import LabelLists, label_key
from .table import Row, Table

PREFIX = "fewprompt_"  # Put in front of a column of ours if the user has one by that name.
ANSWER_NAMES = ("prediction", "confidence", "scores", "warning", "review", "reasons", "readers", "aspects", "term")


class Answer(NamedTuple):
    labels: tuple[Any, ...] | None  # `None` if the row has no answer.
    confidence: float
    scores: Mapping[str, float]
    aspect: str


@dataclass
class Predictions:
    table: Table
    columns: dict[str, str]  # Ours, by their usual names.
    score_columns: dict[str, str]  # By label, in a spreadsheet.

    @classmethod
    def of(cls, table: Table) -> "Predictions":
        """Of two columns by one name, ours is the one with more prefixes."""
        ours = {}
        for column in sorted(table.columns, key=len):
            name = column.strip()
            while fold(name).startswith(PREFIX):
                name = name[len(PREFIX) :]
            ours[f"score_{name[6:]}" if fold(name).startswith("score_") else fold(name)] = column
        columns = {name: ours[name] for name in ANSWER_NAMES if name in ours}
        if "prediction" not in columns and {"term", "start", "end", "label"} <= ours.keys():
            columns["prediction"] = ours["label"]
        elif "prediction" in columns:
            columns = {name: column for name, column in columns.items() if name not in ("term", "aspects")}
        elif "aspects" not in columns:
            raise FewPromptError(
                f"{table.name} has no 'prediction' column; its columns are {listed(table.columns)}. "
                "Give a file that `fewprompt predict` wrote."
            )
        return cls(table, columns, {name[6:]: column for name, column in ours.items() if name.startswith("score_")})

    @property
    def has_found_aspects(self) -> bool:
        return bool(self.columns.keys() & {"term", "aspects"})

    def labels(self) -> list[str]:
        """The model's labels, if the file has its scores."""
        nested = (self._nested(number, row, "scores") for number, row in self.table.rows() if "scores" in self.columns)
        return list(self.score_columns or next(filter(None, nested), {}))

    def rows(self, aspect_column: str | None) -> Iterator[tuple[int, Row, list[Answer]]]:
        """Each row with its answer, or with one for each aspect that was found in it."""
        known = set(map(label_key, self.labels()))
        for number, row in self.table.rows():
            try:
                yield number, row, self._answers(number, row, LabelLists(known) if known else None, aspect_column)
            except (ValueError, TypeError, KeyError, AttributeError) as error:
                raise FewPromptError(
                    f"{self.table.name}, row {number} is not as `predict` wrote it: {error}"
                ) from error

    def _answers(self, number: int, row: Row, lists: LabelLists | None, aspect_column: str | None) -> list[Answer]:
        def labels(cell: Any) -> tuple[Any, ...]:
            if isinstance(cell, list):
                return tuple(cell)
            parts = lists(cell) if lists else None
            is_cut = parts and lists and all(label_key(part) in lists.known for part in parts)
            return parts if parts and is_cut else () if is_blank(cell) else (as_text(cell),)

        if "aspects" in self.columns:
            return [Answer(labels(a["label"]), 1.0, {}, a["term"]) for a in self._nested(number, row, "aspects") or ()]
        prediction, confidence = row.get(self.columns["prediction"]), row.get(self.columns.get("confidence", ""))
        flat = {
            label: _number(cell) for label, name in self.score_columns.items() if not is_blank(cell := row.get(name))
        }
        aspect = as_text(row.get(self.columns.get("term", aspect_column or "")), "aspect")
        if is_blank(prediction) and is_blank(confidence):
            return [] if self.has_found_aspects else [Answer(None, 0.0, {}, aspect)]
        scores = flat or self._nested(number, row, "scores") or {}
        return [Answer(labels(prediction), 0.0 if is_blank(confidence) else _number(confidence), scores, aspect)]

    def _nested(self, number: int, row: Row, name: str) -> Any:
        cell = row.get(self.columns.get(name, ""))
        try:
            return None if is_blank(cell) else json.loads(cell) if isinstance(cell, str) else cell
        except ValueError as error:
            raise FewPromptError(f"{self.table.name}, row {number}: the {name} are not JSON.") from error


def _number(cell: Any) -> float:
    """A spreadsheet may have saved it with a decimal comma, or as a percentage."""
    text = str(cell).strip().replace(",", ".")
    value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 <= value <= 1:
        raise ValueError(f"{cell!r} is not a probability")
    return value

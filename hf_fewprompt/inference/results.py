"""Adds a model's answer to the user's row, under names that the user's columns do not have."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.label_cells import JOINER
from ..data.label_set import LabelSet
from ..data.predictions import PREFIX
from ..data.table import Row
from ..model.facts import ENCODERS
from ..model.prediction import DECIMALS, Scores
from ..model.problem import MULTI_LABEL, SINGLE_LABEL
from ..model.rows import fold


class Requests(NamedTuple):
    none_label: Any = None  # The answer for a row that is unlike the examples.
    review_below: float | None = None  # The least confidence that is accepted.
    explain: bool = False


class ResultColumns:
    """In a flat format, each label's probability has a column of its own in place of `scores`."""

    def __init__(self, user_columns: Sequence[str], labels: LabelSet, flat: bool, requests: Requests) -> None:
        self.labels, self.flat, self.requests = labels, flat, requests
        self.problem = MULTI_LABEL if labels.is_multi_label else SINGLE_LABEL
        taken = {fold(column) for column in user_columns}
        self.names = {}
        for usual in (*self._answers(self._typical_scores(), 0)[0], "warning"):
            name = usual
            while fold(name) in taken:
                name = PREFIX + name
            self.names[usual] = name

    @property
    def typical(self) -> Row:
        """A value for each added column, from which a file's types are taken."""
        typical = self.add({}, self._typical_scores(), 0)[0]
        return typical | ({self.names["confidence"]: 1.0} if "confidence" in self.names else {})

    def add(self, row: Mapping[str, Any], scores: Scores, index: int) -> list[Row]:
        """The lines to write for the row that is at `index` in `scores`."""
        warning = {"warning": scores.warnings[index]} if index in scores.warnings else {}
        answers = (answer | warning for answer in self._answers(scores, index))
        return [{**row, **{self.names[name]: value for name, value in answer.items()}} for answer in answers]

    def _typical_scores(self) -> Scores:
        reason = {"word": "a", "start": 0, "end": 1, "weight": 1.0, "in": "text"}
        explained = {"reasons": [reason], "readers": dict.fromkeys(ENCODERS, 1.0)}
        details: dict[str, list[Any]] = {"is_unlike": [self.requests.none_label is not None], "explained": [explained]}
        return Scores(np.ones((1, len(self.labels.names))), {0: "a warning"}, details)

    def _in_one_cell(self, label: Any) -> Any:
        return JOINER.join(map(str, label)) if self.flat and isinstance(label, list) else label

    def _answers(self, scores: Scores, index: int) -> list[Row]:
        probabilities, (none_label, review_below, explains) = scores.probabilities[index], self.requests
        answer: Row = {"prediction": None, "confidence": None, **({} if self.flat else {"scores": None})}
        is_unlike, confidence = scores.details["is_unlike"][index], 0.0
        if not np.isnan(probabilities[0]):
            rounded = dict(zip(self.labels.names, (round(p, DECIMALS) for p in probabilities.tolist()), strict=True))
            label, confidence = (
                self.problem.answer(probabilities, self.labels.labels),
                round(float(self.problem.confidence(probabilities)), DECIMALS),
            )
            answer.update(prediction=self._in_one_cell(label), confidence=confidence)
            answer.update({f"score_{name}": p for name, p in rounded.items()} if self.flat else {"scores": rounded})
        if none_label is not None and is_unlike:  # The confidence was the other answer's.
            answer.update(
                prediction=self._in_one_cell([none_label] if self.labels.is_multi_label else none_label),
                confidence=None,
            )
        if review_below is not None:
            answer["review"] = is_unlike or confidence < review_below
        if explains and (explained := scores.details["explained"][index]):
            answer.update(self._reasons(**explained))
        return [answer]

    def _reasons(self, reasons: list[Row], readers: dict[str, float]) -> Row:
        if not self.flat:
            return {"reasons": reasons, "readers": readers}
        says = (f"{name} {say:+.2f}" for name, say in readers.items())
        return {"reasons": JOINER.join(str(reason["word"]) for reason in reasons), "readers": JOINER.join(says)}


class AspectColumns(ResultColumns):
    """A row gets `aspects`, or in a flat format one line for each. A row with none keeps its line."""

    def _typical_scores(self) -> Scores:
        label = self.problem.answer(np.ones(len(self.labels.names)), self.labels.labels)
        aspect = {"term": "a term", "start": 0, "end": 1, "label": label, "confidence": 1.0}
        return Scores(np.zeros((1, 0)), {0: "a warning"}, {"aspects": [[aspect]]})

    def _answers(self, scores: Scores, index: int) -> list[Row]:
        aspects = scores.details["aspects"][index]
        if not self.flat:
            return [{"aspects": aspects}]
        return [{**aspect, "label": self._in_one_cell(aspect["label"])} for aspect in aspects or ()] or [{}]

"""Adds a model's answer to the user's row, under names that the user's columns do not have."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..data.label_cells import JOINER
from ..data.label_set import LabelSet
from ..data.table import Row
from ..model.finding import DECIMALS
from ..model.prediction import Scores
from ..model.problem import MULTI_LABEL, SINGLE_LABEL
from ..model.rows import fold

PREFIX = "fewprompt_"


class ResultColumns:
    """In a flat format, each label's probability has a column of its own in place of `scores`."""

    def __init__(self, user_columns: Sequence[str], labels: LabelSet, flat: bool) -> None:
        self.labels, self.flat = labels, flat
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
        return self.add({}, self._typical_scores(), 0)[0]

    def add(self, row: Mapping[str, Any], scores: Scores, index: int) -> list[Row]:
        """The lines to write for the row that is at `index` in `scores`."""
        warning = {"warning": scores.warnings[index]} if index in scores.warnings else {}
        answers = (answer | warning for answer in self._answers(scores, index))
        return [{**row, **{self.names[name]: value for name, value in answer.items()}} for answer in answers]

    def _typical_scores(self) -> Scores:
        return Scores(np.ones((1, len(self.labels.names))), {0: "a warning"})

    def _in_one_cell(self, label: Any) -> Any:
        return JOINER.join(map(str, label)) if self.flat and isinstance(label, list) else label

    def _answers(self, scores: Scores, index: int) -> list[Row]:
        probabilities = scores.probabilities[index]
        if np.isnan(probabilities[0]):
            return [{"prediction": None, "confidence": None, **({} if self.flat else {"scores": None})}]
        rounded = dict(zip(self.labels.names, (round(p, DECIMALS) for p in probabilities.tolist()), strict=True))
        answer = {
            "prediction": self._in_one_cell(self.problem.answer(probabilities, self.labels.labels)),
            "confidence": round(float(self.problem.confidence(probabilities)), DECIMALS),
        }
        return [answer | ({f"score_{name}": p for name, p in rounded.items()} if self.flat else {"scores": rounded})]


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

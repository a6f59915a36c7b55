"""Adds a model's answer to the user's row, under names that the user's columns do not have."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..data.examples import LabelSet
from ..model.rows import fold

DECIMALS = 6
PREFIX = "fewprompt_"


class ResultColumns:
    """In a flat format, each label's probability has a column of its own in place of `scores`."""

    def __init__(self, user_columns: Sequence[str], labels: LabelSet, flat: bool) -> None:
        self.labels, self.flat = labels, flat
        scores = [f"score_{name}" for name in labels.names] if flat else ["scores"]
        taken = {fold(column) for column in user_columns}
        self.names = {}
        for usual in ("prediction", "confidence", *scores, "warning"):
            name = usual
            while fold(name) in taken:
                name = PREFIX + name
            self.names[usual] = name

    def add(self, row: Mapping[str, Any], probabilities: np.ndarray, warning: str | None) -> dict[str, Any]:
        answer: dict[str, Any] = {"prediction": None, "confidence": None, **({} if self.flat else {"scores": None})}
        if not np.isnan(probabilities[0]):
            rounded = (round(chance, DECIMALS) for chance in probabilities.tolist())
            scores = dict(zip(self.labels.names, rounded, strict=True))
            answer.update(prediction=self.labels.labels[probabilities.argmax()], confidence=max(scores.values()))
            answer.update({f"score_{name}": s for name, s in scores.items()} if self.flat else {"scores": scores})
        if warning:
            answer["warning"] = warning
        return {**row, **{self.names[name]: value for name, value in answer.items()}}

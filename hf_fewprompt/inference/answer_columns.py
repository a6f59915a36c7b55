"""Adds a model's answer to the user's row, under names that the user's columns do not have."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.added_columns import free_name
from ..data.label_cells import JOINER
from ..data.table import Row
from ..model.predictor import Answer, Scores
from ..model.task_spec import TaskSpec
from .classifier import Classifier, Requests


def typical_answer(classifier: Classifier, requests: Requests, finds: bool) -> Answer:
    """One that has a value for every column, from which a file's types are taken."""
    spec = classifier.spec
    scores = Scores(spec.problem, np.ones((1, len(spec.labels))), {}, {"is_unlike": [requests.none_label is not None]})
    answer = classifier.answers(scores, requests.none_label, requests.min_accuracy)[0] | {"confidence": 1.0}
    if finds:
        answer = {"aspects": [{"term": "a", "start": 0, "end": 1, "label": answer["prediction"], "confidence": 1.0}]}
    if requests.explain:
        reason = {"word": "a", "start": 0, "end": 1, "weight": 1.0, "in": "text"}
        readers = [*(classifier.model.readers if classifier.model else ()), "photo"]
        answer["reasons"] = [reason | ({"label": "a"} if spec.is_multi_label else {})]
        answer["readers"] = dict.fromkeys(readers, 1.0)
    return answer | {"warning": "a warning"}


def mixes_types(spec: TaskSpec, none_label: object) -> bool:
    """Whether a column of one type can hold the predictions only as text, as with ratings and "other"."""
    return none_label is not None and type(none_label) is not type(spec.spelled_labels[0])


def _with_text_labels(answer: Answer) -> Answer:
    if (label := answer["prediction"]) is None:
        return answer
    return answer | {"prediction": list(map(str, label)) if isinstance(label, list) else str(label)}


def _joined(name: str, value: Any) -> str:
    if name == "reasons":
        return JOINER.join(f"{r['label']}: {r['word']}" if "label" in r else r["word"] for r in value)
    if name == "readers":
        return JOINER.join(f"{reader} {lead:+.2f}" for reader, lead in value.items())
    return JOINER.join(map(str, value))


def _by_aspect(answer: Answer) -> list[Answer]:
    if "aspects" not in answer:
        return [answer]
    rest = {name: value for name, value in answer.items() if name != "aspects"}
    return [aspect | rest for aspect in answer["aspects"] or [{}]]


class AnswerColumns:
    """`names` maps the usual name of each column of ours to the one that it gets in this file.

    A flat format has no nested values. It gets a column for each label's score, and a line for each aspect.
    """

    def __init__(
        self, user_columns: Sequence[str], typical: Answer, is_flat: bool, labels_as_text: bool = False
    ) -> None:
        self.labels_as_text = labels_as_text
        scores = [f"score_{label}" for label in typical.get("scores", ())]
        flat = (usual for name in _by_aspect(typical)[0] for usual in (scores if name == "scores" else [name]))
        self.names = {usual: free_name(usual, user_columns) for usual in (flat if is_flat else typical)}
        self.is_flat, self.score_columns = is_flat, [self.names[usual] for usual in scores if is_flat]
        self.typical = self.lines({}, typical)[0]

    def lines(self, row: Row, answer: Answer) -> list[Row]:
        answer = _with_text_labels(answer) if self.labels_as_text else answer
        if not self.is_flat:
            return [row | {self.names[name]: value for name, value in answer.items()}]
        return [self._flat_line(row, part) for part in _by_aspect(answer)]

    def _flat_line(self, row: Row, answer: Answer) -> Row:
        line = dict(row)
        for name, value in answer.items():
            if name != "scores":
                line[self.names[name]] = _joined(name, value) if isinstance(value, (list, dict)) else value
            elif value:
                line.update(zip(self.score_columns, value.values(), strict=True))
        return line

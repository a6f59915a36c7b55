"""Adds a model's answer to the user's row, under names that the user's columns do not have."""

from collections.abc import Sequence

import numpy as np

from ..data.added_columns import free_name
from ..data.label_cells import JOINER
from ..data.table import Row
from ..model.predictor import Answer, Scores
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


def _flattened(answer: Answer) -> list[Answer]:
    """For a format with no nested values: a column for each label's score, and a line for each aspect."""
    if "aspects" in answer:
        rest = {name: value for name, value in answer.items() if name != "aspects"}
        return [line for aspect in answer["aspects"] or [{}] for line in _flattened(aspect | rest)]
    line: Answer = {}
    for name, value in answer.items():
        if name == "scores":
            line.update({f"score_{label}": score for label, score in (value or {}).items()})
        elif name == "reasons":
            line[name] = JOINER.join(f"{r['label']}: {r['word']}" if "label" in r else r["word"] for r in value)
        elif name == "readers":
            line[name] = JOINER.join(f"{reader} {lead:+.2f}" for reader, lead in value.items())
        else:
            line[name] = JOINER.join(map(str, value)) if isinstance(value, list) else value
    return [line]


class AnswerColumns:
    """`names` maps the usual name of each column of ours to the one that it gets in this file."""

    def __init__(self, user_columns: Sequence[str], typical: Answer, is_flat: bool) -> None:
        self.is_flat, usual_names = is_flat, _flattened(typical)[0] if is_flat else typical
        self.names = {usual: free_name(usual, user_columns) for usual in usual_names}
        self.typical = self.lines({}, typical)[0]

    def lines(self, row: Row, answer: Answer) -> list[Row]:
        answers = _flattened(answer) if self.is_flat else [answer]
        return [{**row, **{self.names[name]: value for name, value in line.items()}} for line in answers]

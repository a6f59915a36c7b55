"""Scores labelled rows with a model, and makes the report."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.examples import Example
from ..evaluation.metrics import aspect_scores
from ..evaluation.report import Report
from ..model.errors import FewPromptError
from ..tasks.reporting import report_for
from .classifier import Classifier

logger = logging.getLogger(__name__)


def report_on(
    classifier: Classifier,
    examples: Sequence[Example],
    targets: Sequence[Any],
    name: str,
    batch_size: int | None,
    none_label: Any,
) -> Report:
    """`targets` are for the model's labels with the `none_label`, which rows that are unlike the examples get."""
    probabilities, warnings, details = classifier.score(examples, batch_size)
    scored = np.flatnonzero(~np.isnan(probabilities[:, 0])).tolist()
    if not scored:
        raise FewPromptError(f"{name} has no labelled rows.")
    if warnings:
        row, problem = next(iter(warnings.items()))
        logger.warning(f"{len(warnings)} row(s) had a problem. First, row {examples[row].number}: {problem}.")
    labels, is_unlike = classifier.labels.with_none_label(none_label), np.array(details["is_unlike"])
    if none_label is not None:
        probabilities = np.pad(probabilities, ((0, 0), (0, len(labels.names) - probabilities.shape[1])))
        # Barely the answer, and so the last to be accepted: the model has no probability for it.
        chosen = np.eye(len(labels.names))[labels.id_of(none_label, name)]
        probabilities[is_unlike] = (
            0.501 * chosen if labels.is_multi_label else (1 + 0.01 * chosen) / (len(chosen) + 0.01)
        )
    texts, numbers = [examples[row].text for row in scored], [examples[row].number for row in scored]
    report = report_for(labels, probabilities[scored], np.array(targets)[scored], texts, numbers)
    marked = {"marked": float(is_unlike[scored].mean())} if classifier.located.task.marks_unlike_rows else {}
    return dataclasses.replace(report, more_scores=marked)


def with_found_aspects(
    report: Report, classifier: Classifier, examples: Sequence[Example], batch_size: int | None
) -> Report:
    """Adds how well the model finds the aspects that these rows give for each text."""
    photos, labels = {example.text: example.image for example in examples}, classifier.labels
    found = classifier.find(list(photos), list(photos.values()), batch_size).details["aspects"]

    def ids(label: Any) -> frozenset[int]:
        return frozenset(labels.id_of(n, "") for n in (label if isinstance(label, list | tuple) else [label]))

    predicted = [
        (text, a["term"], ids(a["label"])) for text, aspects in zip(photos, found, strict=True) for a in aspects or ()
    ]
    true = [(example.text, example.aspect, ids(example.label)) for example in examples if example.aspect]
    return dataclasses.replace(report, more_scores={**report.more_scores, **aspect_scores(predicted, true)})

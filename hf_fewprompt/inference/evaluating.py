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
    classifier: Classifier, examples: Sequence[Example], targets: Sequence[Any], name: str, batch_size: int
) -> Report:
    scores = classifier.score(examples, batch_size)
    scored = np.flatnonzero(~np.isnan(scores.probabilities[:, 0])).tolist()
    if not scored:
        raise FewPromptError(f"{name} has no labelled rows.")
    if scores.warnings:
        row, problem = next(iter(scores.warnings.items()))
        logger.warning(f"{len(scores.warnings)} row(s) had a problem. First, row {examples[row].number}: {problem}.")
    texts, numbers = [examples[row].text for row in scored], [examples[row].number for row in scored]
    return report_for(classifier.labels, scores.probabilities[scored], np.array(targets)[scored], texts, numbers)


def with_found_aspects(report: Report, classifier: Classifier, examples: Sequence[Example], batch_size: int) -> Report:
    """Adds how well the model finds the aspects that these rows give for each text."""
    photos, labels = {example.text: example.image for example in examples}, classifier.labels
    found = classifier.find(list(photos), list(photos.values()), batch_size).details["aspects"]

    def ids(label: Any) -> frozenset[int]:
        return frozenset(labels.id_of(n, "") for n in (label if isinstance(label, list | tuple) else [label]))

    predicted = [
        (text, a["term"], ids(a["label"])) for text, aspects in zip(photos, found, strict=True) for a in aspects or ()
    ]
    true = [(example.text, example.aspect, ids(example.label)) for example in examples if example.aspect]
    return dataclasses.replace(report, more_scores=aspect_scores(predicted, true))

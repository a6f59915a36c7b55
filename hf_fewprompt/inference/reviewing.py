"""Finds the confidence above which answers are as accurate as the user asks, from rows that they have checked."""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.checks import usable
from ..data.examples import Example, Source
from ..data.label_set import LabelSet
from ..estimators.selective import rows_needed, widest_threshold
from ..evaluation.sampling import SampleCheck
from ..model.errors import FewPromptError
from .classifier import Classifier

logger = logging.getLogger(__name__)

ROWS_COMPARED = 600


@dataclass(frozen=True)
class Checked:
    """Random rows whose true labels are known, and the accuracy that they are to promise."""

    name: str
    examples: list[Example]
    targets: list[Any]
    min_accuracy: float

    @classmethod
    def read(cls, source: Source, labels: LabelSet, none_label: Any, min_accuracy: float) -> "Checked":
        source.label_lists = labels.with_none_label(none_label).lists
        name, rows = source.table.name, usable(source, source.table.name)
        examples = [example for example in rows if example.label is not None]
        if not examples:
            raise FewPromptError(f"{name} has no labelled rows.")
        if len(examples) < len(rows):
            logger.warning(f"{name}: left out {len(rows) - len(examples)} row(s) with no label.")
        return cls(name, examples, labels.with_none_label(none_label).targets(examples, name), min_accuracy)


def _judged(
    classifier: Classifier, examples: Sequence[Example], batch_size: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's decision and confidence. A row with no answer, or one unlike the examples, has a confidence of 0."""
    scores, problem = classifier.score(examples, batch_size), classifier.processor.problem
    confidence = np.nan_to_num(problem.confidence(scores.probabilities)) * ~np.array(scores.details["is_unlike"])
    return problem.decide(scores.probabilities), confidence.astype(float).round(6)


def review_threshold(
    classifier: Classifier, checked: Checked, others: Sequence[Example], batch_size: int | None
) -> float:
    """The least confidence to accept. `others` are random rows of those that the promise is about."""
    decided, confidence = _judged(classifier, checked.examples, batch_size)
    sample = SampleCheck()
    for is_checked, judged in ((True, (decided, confidence)), (False, _judged(classifier, others, batch_size))):
        for decision, sureness in zip(*judged, strict=True):
            sample.add(is_checked, sureness, int(np.argmax(decision) if np.ndim(decision) else decision))
    sample.require_random(checked.name)
    targets = np.array(checked.targets)
    if decided.ndim == 2:  # The none label has a column of its own, which no accepted row has.
        decided = np.pad(decided, ((0, 0), (0, targets.shape[1] - decided.shape[1])))
    is_right, wanted = (decided == targets).reshape(len(targets), -1).all(1), f"{100 * checked.min_accuracy:g}%"
    if (threshold := widest_threshold(confidence, is_right, checked.min_accuracy)) is None:
        if (needed := rows_needed(confidence, is_right, checked.min_accuracy)) is None:
            raise FewPromptError(
                f"On {checked.name}, even the model's surest answers are not clearly right {wanted} of the time. "
                "Lower --min-accuracy, or train on more examples."
            )
        raise FewPromptError(
            f"The {len(targets):,} rows of {checked.name} are too few to promise {wanted}. At this rate of mistakes, "
            f"about {needed - len(targets):,} more are needed."
        )
    accepted = confidence >= threshold
    logger.info(
        f"Rows with a confidence of {threshold:.4g} or more are accepted: {accepted.mean():.0%} of the checked rows, "
        f"of which {is_right[accepted].mean():.1%} are right. With 90% confidence, at least {wanted} of all such are."
    )
    return threshold


def random_examples(source: Source, seed: int = 0) -> list[Example]:
    drawn = set(random.Random(seed).sample(range(source.table.count), min(source.table.count, ROWS_COMPARED)))
    examples = (source.example(*row) for index, row in enumerate(source.table.rows()) if index in drawn)
    return [example for example in examples if example.text or example.image is not None]

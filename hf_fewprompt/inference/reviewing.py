"""Finds the confidence above which answers are as accurate as the user asks, from rows that they have checked."""

import logging
import random

import numpy as np

from ..estimators.selective import rows_needed, widest_threshold
from ..evaluation.sampling import SampleCheck
from ..model.errors import FewPromptError
from ..model.predictor import DECIMALS, Predictor
from ..model.rows import Rows
from .sources import Labelled, rows_of

logger = logging.getLogger(__name__)

ROWS_COMPARED = 600


def places_to_compare(count: int) -> list[int]:
    """A fixed random sample of the rows that a promise is about."""
    return sorted(random.Random(0).sample(range(count), min(count, ROWS_COMPARED)))


def _judged(predictor: Predictor, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Each row's decision and confidence, which is 0 if it is out of scope and NaN if it has no answer."""
    scores, problem = predictor.score(rows), predictor.spec.problem
    confidence = problem.confidence(scores.probabilities) * ~np.array(scores.details["is_unlike"], bool)
    return problem.decide(scores.probabilities), confidence.astype(float).round(DECIMALS)


def review_threshold(predictor: Predictor, checked: Labelled, min_accuracy: float, others: Rows) -> float:
    """The least confidence to accept. `others` are random rows of those that the promise is about."""
    decided, confidence = _judged(predictor, rows_of(checked.examples))
    sample, confidence = SampleCheck(), np.nan_to_num(confidence)
    for is_checked, judged in ((True, (decided, confidence)), (False, _judged(predictor, others))):
        for decision, sureness in zip(*judged, strict=True):
            if not np.isnan(sureness):
                sample.add(is_checked, sureness, int(np.argmax(decision) if np.ndim(decision) else decision))
    sample.require_random(checked.name)
    targets = np.array(checked.targets)
    if decided.ndim == 2:  # The none label has a column of its own, which no accepted row has.
        decided = np.pad(decided, ((0, 0), (0, targets.shape[1] - decided.shape[1])))
    is_right, wanted = (decided == targets).reshape(len(targets), -1).all(1), f"{100 * min_accuracy:g}%"
    if (threshold := widest_threshold(confidence, is_right, min_accuracy)) is None:
        if (needed := rows_needed(confidence, is_right, min_accuracy)) is None:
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

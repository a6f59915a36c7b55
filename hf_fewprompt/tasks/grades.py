"""Ordered labels: named grades of sentiment, and bare ratings whose direction the examples show."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats

from .labels import sentiment_grades

SCALES = {
    2: ("negative", "positive"),
    3: ("negative", "neutral", "positive"),
    4: ("very negative", "negative", "positive", "very positive"),
    5: ("very negative", "negative", "neutral", "positive", "very positive"),
}
# The rank correlation of real ratings with the starters' sentiment was 0.6 to 0.85 on the few-shot samples.
MIN_CORRELATION = 0.55
MAX_P_VALUE = 0.01
# Of the labels' mean sentiment with their order. Ids such as 0 negative, 1 positive, 2 neutral reach 0.5.
MIN_LINEARITY = 0.85


def _numbers(labels: Sequence[str]) -> list[float] | None:
    return [float(label) for label in labels] if all(re.fullmatch(r"[-+]?\d+(\.\d+)?", n) for n in labels) else None


def rating_map(labels: Sequence[str], direction: int = 1) -> dict[str, str] | None:
    """For two to five bare numbers, their names as grades: a higher number is better, or with -1 worse."""
    if len(labels) not in SCALES or _numbers(labels) is None:
        return None
    return dict(zip(sorted(labels, key=float)[::direction], SCALES[len(labels)], strict=True))


def rating_direction(sentiment: np.ndarray, ratings: np.ndarray) -> int:
    """1 if the rows' sentiment rises with their ratings, -1 if it falls, and 0 if the numbers are no ratings."""
    means = [sentiment[ratings == rating].mean() for rating in np.unique(ratings)]
    if np.ptp(means) == 0:
        return 0
    correlation, p_value = stats.spearmanr(sentiment, ratings)
    linearity = abs(np.corrcoef(means, range(len(means)))[0, 1])
    is_shown = abs(correlation) >= MIN_CORRELATION and p_value <= MAX_P_VALUE and linearity >= MIN_LINEARITY
    return int(np.sign(correlation)) if is_shown else 0


def grade_positions(labels: Sequence[str], label_map: Mapping[str, str]) -> list[float] | None:
    """Where each of three or more grades stands on its scale: at its own number, or else at its rank."""
    grades = sentiment_grades(labels, label_map)
    if grades is None or len(grades) < 3:
        return None
    numbers = _numbers(labels)
    is_rating = numbers is not None and np.isclose(abs(stats.spearmanr(numbers, grades)[0]), 1)
    return numbers if is_rating else [float(sorted(grades).index(grade)) for grade in grades]

"""Picks the confidence above which a model's answers reach a promised accuracy, from rows that were checked."""

import functools

import numpy as np
from scipy import stats

RISK = 0.1  # Of the promise being false.
MAX_ROWS_ADVISED = 20_000
# Checked rows are refused if rows drawn at random would differ this much from the rest less often than this.
SIGNIFICANCE = 5e-4
MIN_EXPECTED_ROWS = 5


def _allowed_mistakes(rows: int, error_rate: float, level: float) -> np.ndarray:
    """For the surest 1, 2, ... rows, the most mistakes that pass an exact binomial test at this level, or -1."""
    counts = np.arange(1, rows + 1)
    allowed = stats.binom.ppf(level, counts, error_rate).astype(int)
    return allowed - (stats.binom.cdf(allowed, counts, error_rate) > level)


def _chance_of_passing(allowed: np.ndarray, error_rate: float) -> float:
    """Of any of those tests passing, for a model whose rows are all wrong at just the promised rate."""
    by_mistakes, passed = np.zeros(max(0, allowed.max()) + 1), 0.0
    by_mistakes[0] = 1
    for most in allowed:
        by_mistakes = by_mistakes * (1 - error_rate) + np.append(0, by_mistakes[:-1]) * error_rate
        passed += by_mistakes[: most + 1].sum()
        by_mistakes[: most + 1] = 0
    return passed


@functools.cache
def boundary(rows: int, error_rate: float) -> np.ndarray:
    """Trying every threshold is many tests, so each is held to the level at which all together risk `RISK`."""
    low, high = RISK / rows, RISK
    for _ in range(12):
        level = (low * high) ** 0.5
        is_safe = _chance_of_passing(_allowed_mistakes(rows, error_rate, level), error_rate) <= RISK
        low, high = (level, high) if is_safe else (low, level)
    return _allowed_mistakes(rows, error_rate, low)


def _by_threshold(confidence: np.ndarray, is_right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct confidence from the highest down, with the rows and the mistakes at or above it."""
    order = np.argsort(-confidence, kind="stable")
    ordered = confidence[order]
    is_last = np.append(ordered[1:] < ordered[:-1], True) & (ordered > 0)
    return ordered[is_last], np.flatnonzero(is_last) + 1, np.cumsum(~is_right[order])[is_last]


def widest_threshold(confidence: np.ndarray, is_right: np.ndarray, accuracy: float) -> float | None:
    """The lowest confidence whose rows reach the accuracy, with 90% confidence. A row at 0 is never accepted."""
    thresholds, rows, mistakes = _by_threshold(confidence, is_right)
    passing = thresholds[mistakes <= boundary(len(confidence), 1 - accuracy)[rows - 1]]
    return float(passing[-1]) if len(passing) else None


def rows_needed(confidence: np.ndarray, is_right: np.ndarray, accuracy: float) -> int | None:
    """About how many rows like these would give a threshold; `None` if no likely number would."""
    _, rows, mistakes = _by_threshold(confidence, is_right)
    total = len(confidence)
    if not (mistakes < (1 - accuracy) * rows).any():
        return None
    while (total := total + max(1, total // 10)) <= MAX_ROWS_ADVISED:
        factor = total / len(confidence)
        if (np.ceil(mistakes * factor) <= boundary(total, 1 - accuracy)[(rows * factor).astype(int) - 1]).any():
            return total
    return None


def why_not_random(confidences: np.ndarray, answers: np.ndarray) -> str | None:
    """How the checked rows plainly differ from the others, if they do.

    Each argument has a row of counts for the checked rows and one for the others: by rising confidence, and by answer.
    """
    checked, others = confidences.sum(1)
    if not checked or not others:
        return None
    gaps = confidences[0].cumsum() / checked - confidences[1].cumsum() / others
    gap = gaps[abs(gaps).argmax()]
    if stats.kstwo.sf(abs(gap), max(1, round(checked * others / (checked + others)))) < SIGNIFICANCE:
        return f"the model is {'less' if gap > 0 else 'more'} sure of them than of the other rows"
    is_common = answers.sum(0) * min(checked, others) / (checked + others) >= MIN_EXPECTED_ROWS
    table = np.column_stack([answers[:, is_common], answers[:, ~is_common].sum(1)])
    table = table[:, table.sum(0) * min(checked, others) / (checked + others) >= MIN_EXPECTED_ROWS]
    if table.shape[1] > 1 and table.sum(1).all() and stats.chi2_contingency(table).pvalue < SIGNIFICANCE:
        return "the model's answers for them come in another mix than for the other rows"
    return None

"""Intervals for the difference between two models' scores on the same rows.

The variance is the jackknife's, which leaves out one text at a time with all the rows that repeat it. A sample can
miss rare disagreements, so it also counts one imagined text that each model alone gets right. For accuracy on distinct
rows, that is the adjustment of Bonett and Price (2012).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from .intervals import RISK

# A score is a ratio of sums, kept as `[..., numerator and denominator, old and new]`. These are what a row adds to it
# if the old model alone is right.
_ACCURACY_OF_A_WIN, _F1_OF_A_WIN = np.array([[1, 0], [1, 1]]), np.array([[2, 0], [2, 1]])


class Change(NamedTuple):
    """Two scores, and the ends of the interval for `new - old`."""

    old: float
    new: float
    low: float
    high: float


class Changes(NamedTuple):
    """Each interval is at 95%, and those of the labels' F1 all hold together that often."""

    accuracy: Change
    micro_f1: Change
    macro_f1: Change
    labels: list[Change]


def paired_changes(texts: np.ndarray, marks: np.ndarray, label_count: int) -> Changes:
    """A row counts as accurate if its whole set of labels is right.

    Args:
        texts: `[rows]` of numbers, which are equal for rows that are not independent.
        marks: `[marks, 5]`, with a line for each label that a row has or was given: the row, the label, and 1 or 0 for
            whether it is true, whether the old model gave it, and whether the new one did.
        label_count: How many labels there are.
    """
    text_of = np.unique(texts, return_inverse=True)[1]
    rows, labels, is_true, given = marks[:, 0], marks[:, 1], marks[:, 2:3], marks[:, 3:]
    count = int(text_of.max()) + 1
    size = len(texts) / count

    def change(scores: np.ndarray, variance: float, risk: float = RISK) -> Change:
        reach = stdtrit(max(1, count - 1), 1 - risk / 2) * np.sqrt(variance)
        return Change(*scores.tolist(), *(_gain(scores) + np.array([-reach, reach])).clip(-1, 1).tolist())

    def overall(by_text: np.ndarray, win: np.ndarray) -> Change:
        total = by_text.sum(0)
        moves = _gain(_ratio(total - by_text) - _ratio(total))
        return change(_ratio(total), (moves**2).sum() + _imagined(total, size * win))

    is_right = _summed(rows, given != is_true, len(texts)) == 0
    accuracy = overall(_summed(text_of, np.stack([is_right, np.ones_like(is_right)], 1), count), _ACCURACY_OF_A_WIN)

    cells, cell_of = np.unique(text_of[rows] * label_count + labels, return_inverse=True)
    parts = _summed(cell_of, np.stack([2 * given * is_true, given + is_true], 1), len(cells))
    cell_texts, cell_labels = np.divmod(cells, label_count)
    totals = _summed(cell_labels, parts, label_count)
    rest, f1, is_seen = totals[cell_labels] - parts, _ratio(totals), totals[:, 1] > 0
    moves, imagined = _ratio(rest) - f1[cell_labels], _imagined(totals, size * _F1_OF_A_WIN)
    variances, seen = _summed(cell_labels, _gain(moves) ** 2, label_count) + imagined, max(1, is_seen.any(1).sum())

    # Macro-F1 is the mean over the labels that come up, and a text may take a label's only rows with it.
    macro = np.stack([f1.sum(0), is_seen.sum(0)])
    lost = np.stack([-moves, is_seen[cell_labels] & (rest[:, 1] == 0)], 1)
    macro_moves = _gain(_ratio(macro - _summed(cell_texts, lost, count)) - _ratio(macro))
    return Changes(
        accuracy,
        overall(_summed(cell_texts, parts, count), _F1_OF_A_WIN),
        change(_ratio(macro), (macro_moves**2).sum() + imagined[is_seen.any(1)].sum() / seen**3),
        [change(scores, variance, RISK / seen) for scores, variance in zip(f1, variances, strict=True)],
    )


def _summed(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((count, *values.shape[1:]))
    np.add.at(sums, groups, values.astype(float))
    return sums


def _ratio(sums: np.ndarray) -> np.ndarray:
    return sums[..., 0, :] / np.maximum(sums[..., 1, :], 1)


def _gain(scores: np.ndarray) -> np.ndarray:
    return scores[..., 1] - scores[..., 0]


def _imagined(sums: np.ndarray, win: np.ndarray) -> np.ndarray:
    """The variance that comes of one more win for each model."""
    return np.sum([_gain(_ratio(sums + added) - _ratio(sums)) ** 2 for added in (win, win[:, ::-1])], 0)

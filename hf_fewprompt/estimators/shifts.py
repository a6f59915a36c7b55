"""Tests whether the means of values from 0 to 1 differ between two samples by more than chance."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtri


class Sample(NamedTuple):
    texts: np.ndarray  # [rows] of numbers, which are equal for rows that have the same text.
    values: sparse.csr_array  # [rows, measures]


def mean_shifts(earlier: Sample, later: Sample, risk: float) -> np.ndarray:
    """`[measures, 4]`: the earlier and the later mean, and the ends of an interval for the change.

    If both samples are from one population, any of the intervals leaves out 0 with a chance of at most about `risk`.
    It is a z-test with Bonferroni's correction. A pooled variance is too small where the smaller sample has a rare
    value, and a sample's own variance is where it has none. So the larger of the two is used, the second with a row
    imagined at each end of the range, as by Agresti and Caffo (2000).
    """
    samples = (earlier, later)
    rows = np.array([[len(sample.texts)] for sample in samples])
    means, squares = (np.stack([sample.values.power(n).sum(0) for sample in samples]) / rows for n in (1, 2))
    centre, square = ((rows * moment).sum(0) / rows.sum() for moment in (means, squares))
    by_row = rows * (squares - 2 * centre * means + centre**2)
    by_text = np.stack([_spread_by_text(earlier, later, centre), _spread_by_text(later, earlier, centre)])
    worth = rows / np.maximum(1, by_text / np.maximum(by_row, 1e-9))  # As so many independent rows.
    own = (worth * squares + 1) / (worth + 2) - ((worth * means + 1) / (worth + 2)) ** 2
    variance = np.maximum(((square - centre**2) / worth).sum(0), (own / worth).sum(0))
    reach = ndtri(1 - risk / 2 / max(1, int(np.count_nonzero(centre)))) * np.sqrt(variance)
    change = means[1] - means[0]
    return np.column_stack([*means, (change - reach).clip(min=-1), (change + reach).clip(max=1)])


def _spread_by_text(sample: Sample, other: Sample, centre: np.ndarray) -> np.ndarray:
    """The sum of squared deviations, where the rows that repeat a text deviate as one.

    A text that both samples have is one that people write again and again, such as "thanks", so its rows stay apart.
    """
    rows = np.arange(len(sample.texts))
    firsts, text_of = np.unique(sample.texts, return_index=True, return_inverse=True)[1:]
    groups = np.where(np.isin(sample.texts, other.texts), rows, firsts[text_of])
    members = sparse.csr_array((np.ones(len(rows)), (groups, rows)), shape=(len(rows), len(rows)))
    sums, sizes = members @ sample.values, members.sum(1)
    return sums.power(2).sum(0) - 2 * centre * (sizes @ sums) + centre**2 * (sizes @ sizes)

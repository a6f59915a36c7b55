"""95% intervals for shares: from labelled rows alone, and with a model's answers for all the other rows."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

Z_95 = 1.96
MIN_ROWS_FOR_TUNING = 30
# One imagined mistake keeps a small sample that shows none from claiming certainty.
IMAGINED_MISTAKES = 1.0


def wilson_interval(successes: float, trials: float) -> list[float]:
    """A 95% interval for a share, which stays honest for few rows and for none wrong."""
    if not trials:
        return [0.0, 1.0]
    centre = (successes + Z_95**2 / 2) / (trials + Z_95**2)
    reach = Z_95 * math.sqrt(successes * (trials - successes) / trials + Z_95**2 / 4) / (trials + Z_95**2)
    return [max(0.0, centre - reach), min(1.0, centre + reach)]


@dataclass
class Sums:
    """All that prediction-powered inference needs of some rows. Each array has a value for each label.

    `f` is the model's probability of a label, and `y` is 1 if a checked row truly has it.
    """

    rows: int
    f_of_all: np.ndarray
    checked: int
    y: np.ndarray
    f: np.ndarray
    ff: np.ndarray
    yf: np.ndarray

    @classmethod
    def of(cls, probabilities: np.ndarray, checked: np.ndarray, truth: np.ndarray) -> Self:
        """`checked` are the indices of the rows whose `truth` is known."""
        f = probabilities[checked]
        return cls(
            len(probabilities), probabilities.sum(0), len(f), truth.sum(0), f.sum(0), (f * f).sum(0), (truth * f).sum(0)
        )


def powered_shares(sums: Sums, imagined_mistakes: float = IMAGINED_MISTAKES) -> tuple[np.ndarray, np.ndarray]:
    """Each label's share of the rows, and its variance, by PPI++ (Angelopoulos, Duchi and Zrnic 2023).

    The checked rows are a random part of all the rows, so the variance vanishes when every row is checked. The weight
    of the model's answers is shared by the labels, so that their shares add up.
    """
    count = sums.checked
    yy, ff, yf = (
        raw - a * b / count
        for raw, a, b in ((sums.y, sums.y, sums.y), (sums.ff, sums.f, sums.f), (sums.yf, sums.y, sums.f))
    )
    weight = np.clip(yf.sum() / max(ff.sum(), 1e-12), 0, 1) if count >= MIN_ROWS_FOR_TUNING else 1.0
    shares = sums.y / count + weight * (sums.f_of_all / sums.rows - sums.f / count)
    residual = (np.maximum(0, yy - 2 * weight * yf + weight**2 * ff) + imagined_mistakes) / (count - 1)
    return shares.clip(0, 1), residual * (1 / count - 1 / sums.rows)


def powered_intervals(sums: Sums) -> list[tuple[float, float, float]]:
    """Each label's share, and its interval: Wilson's, for as many rows as would give the same variance."""
    found = []
    for share, variance in zip(*(part.tolist() for part in powered_shares(sums)), strict=True):
        steadied = (share * sums.checked + 2) / (sums.checked + 4)
        trials = steadied * (1 - steadied) / variance if variance > 0 else None
        low, high = wilson_interval(share * trials, trials) if trials else (share, share)
        found.append((share, min(low, share), max(high, share)))
    return found

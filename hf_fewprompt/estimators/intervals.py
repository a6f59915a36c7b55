"""95% intervals for shares: from labelled rows alone, and with a model's answers for all the other rows."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betaincinv

Z_95 = 1.96
RISK = 0.05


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

    `f` is the model's probability of a label, and `y` is 1 if a checked row truly has it. `is_exclusive` says that
    each row has just one label.
    """

    rows: int
    f_of_all: np.ndarray
    checked: int
    y: np.ndarray
    f: np.ndarray
    ff: np.ndarray
    yf: np.ndarray
    is_exclusive: bool

    @classmethod
    def of(cls, probabilities: np.ndarray, checked: np.ndarray, truth: np.ndarray) -> Self:
        """`checked` are the indices of the rows whose `truth` is known."""
        f, is_exclusive = probabilities[checked], bool((truth.sum(1) == 1).all())
        moments = truth.sum(0), f.sum(0), (f * f).sum(0), (truth * f).sum(0)
        return cls(len(probabilities), probabilities.sum(0), len(f), *moments, is_exclusive)


def _model_weight(sums: Sums) -> float:
    """How far to trust the model. The labels share it, so that a rare label's is not tuned on a row or two."""
    covariance, variance = (sums.yf - sums.y * sums.f / sums.checked), (sums.ff - sums.f**2 / sums.checked)
    return float(np.clip(covariance.sum() / max(variance.sum(), 1e-9), 0, 1))


def _bounds(mean: np.ndarray, mean_square: np.ndarray, count: int, unchecked: float) -> tuple[np.ndarray, np.ndarray]:
    """How far the true mean of values from 0 to 1 may lie below and above that of `count` of them.

    Half a row is imagined at each end, and a beta distribution is matched to the moments, which for values of 0 and 1
    is Jeffreys' interval. It reaches at least as far as rows at either end that a sample could well have missed.
    """
    centre, square = (count * mean + 0.5) / (count + 1), (count * mean_square + 0.5) / (count + 1)
    size = centre * (1 - centre) / (square - centre**2) * (count + 2) - 1
    low, high = (betaincinv(centre * size, (1 - centre) * size, level) for level in (RISK / 2, 1 - RISK / 2))
    unseen, shrinkage = (1 - RISK ** (1 / count)) * unchecked, math.sqrt(unchecked)
    return np.maximum((mean - low) * shrinkage, mean * unseen), np.maximum(
        (high - mean) * shrinkage, (1 - mean) * unseen
    )


def powered_intervals(sums: Sums) -> list[tuple[float, float, float]]:
    """Each label's share, by PPI++ (Angelopoulos, Duchi and Zrnic 2023), and the ends of its interval.

    The model's weighted share is corrected by its mean error on the checked rows. A normal interval would fail for a
    rare label, whose errors are few and lopsided. Only the rows that were not checked are in doubt.
    """
    weight, count, unchecked = _model_weight(sums), sums.checked, 1 - sums.checked / sums.rows
    error = (sums.y - weight * sums.f) / count
    squared_error = (sums.y - 2 * weight * sums.yf + weight**2 * sums.ff) / count
    estimate, span = weight * sums.f_of_all / sums.rows + error, 1 + weight  # An error lies between -weight and 1.
    moments = (error + weight) / span, (squared_error + 2 * weight * error + weight**2) / span**2
    below, above = _bounds(*moments, count, unchecked)

    known = sums.y / sums.rows
    rest = (estimate - known).clip(0, unchecked)
    if sums.is_exclusive and rest.any():
        rest *= unchecked / rest.sum()
    shares = known + rest
    low, high = (estimate - span * below).clip(known, shares), (estimate + span * above).clip(shares, known + unchecked)
    return [(share, low, high) for share, low, high in np.column_stack([shares, low, high]).clip(0, 1).tolist()]

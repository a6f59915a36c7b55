"""Chooses the confidence at which each cheap link of a chain answers, so that the chain agrees with its teacher."""

from typing import NamedTuple

import numpy as np

TEACHER_COST = 5.0  # In rows of the student, beside which the bag is free.


class Judged(NamedTuple):
    """A link's answers for rows that were held back."""

    confidence: np.ndarray
    agrees: np.ndarray


def _threshold(link: Judged, is_open: np.ndarray, mistakes: int) -> float:
    """The lowest at which the link gets no more than this many of the open rows wrong."""
    wrong = np.sort(link.confidence[is_open & ~link.agrees])[::-1]
    return 0.0 if len(wrong) <= mistakes else float(np.nextafter(wrong[mistakes], np.float32(2)))


def cheapest_thresholds(bag: Judged, student: Judged, min_agreement: float) -> dict[str, float]:
    """Shares the mistakes that are allowed between the two links. A bag that saves nothing is left out.

    For each link one mistake is set aside for the next row, as in conformal risk control (Angelopoulos et al. 2024).
    """
    every = np.ones_like(bag.agrees)
    allowed = int((1 - min_agreement) * (len(every) + 1) + 1e-9) - 1
    if allowed < 0:
        return {"student": 2.0}

    def plan(thresholds: dict[str, float]) -> tuple[float, dict[str, float]]:
        is_open = bag.confidence < thresholds.get("bag", 2.0)
        least = _threshold(student, is_open, allowed - len(thresholds) - int((~is_open & ~bag.agrees).sum()))
        cost = is_open.sum() + TEACHER_COST * (is_open & (student.confidence < least)).sum()
        return cost, {**thresholds, "student": least}

    with_bag = ({"bag": _threshold(bag, every, mistakes)} for mistakes in range(allowed))
    return min(map(plan, [{}, *with_bag]), key=lambda found: found[0])[1]

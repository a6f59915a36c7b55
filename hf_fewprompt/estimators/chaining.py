"""Chooses how sure each cheap link of a chain must be to answer, so that the chain agrees with its teacher."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..model.problem import Problem
from ..model.task_spec import NEVER

# A label is rare under this share of an even split, and a mistake on it counts more, up to that many times.
RARE_SHARE, MOST_WEIGHT = 0.5, 20


class Judged(NamedTuple):
    """A link's answers for rows that it did not learn from."""

    confidence: np.ndarray  # Minus infinity for a row that it may not answer.
    agrees: np.ndarray
    cost: np.ndarray | float  # Of a row that it answers, with what the earlier links have spent on that.


def mistakes_allowed(rows: int, min_agreement: float) -> int:
    return int((1 - min_agreement) * (rows + 1) + 1e-9)


def mistake_weights(problem: Problem, logits: np.ndarray) -> np.ndarray:
    """By the teacher's answer. Otherwise a link could agree on 98% of rows, and never give a label that 2% have."""
    has_label = problem.decide(problem.probabilities(logits))
    has_label = has_label if has_label.ndim == 2 else has_label[:, None] == np.arange(logits.shape[1])
    weights = RARE_SHARE / logits.shape[1] / has_label.mean(0).clip(min=1e-9)
    return (has_label * weights).max(1).clip(1, MOST_WEIGHT)


def cheapest_thresholds(
    links: Sequence[Judged], full_cost: np.ndarray, weights: np.ndarray, mistakes: int, set_aside: int = 1
) -> list[float]:
    """Lowers one link's threshold at a time, always where that saves most for each further mistake.

    For each link that is used, some of the `mistakes` are `set_aside` for the rows to come, as one is in conformal risk
    control (Angelopoulos et al. 2024). `full_cost` is that of each row if no link answers it, and `weights` what a
    mistake on it counts.
    """
    thresholds, answered_by = [NEVER] * len(links), np.full(len(full_cost), len(links))
    cost, spent = full_cost.astype(float), np.zeros(len(full_cost))
    orders = [np.argsort(-link.confidence, kind="stable") for link in links]

    def best_step(place: int) -> tuple[float, int, np.ndarray]:
        link, order = links[place], orders[place]
        rows = order[(answered_by[order] > place) & np.isfinite(link.confidence[order])]
        saved = (cost - link.cost)[rows].cumsum()
        added = (weights * ~link.agrees - spent)[rows].cumsum() + set_aside * (thresholds[place] == NEVER)
        left = mistakes - spent.sum() - set_aside * sum(least != NEVER for least in thresholds)
        is_possible = (added <= left) & (np.diff(link.confidence[rows], append=-np.inf) < 0)
        worth = np.append(0, is_possible * saved / (added.clip(min=0) + 1))
        return worth.max(), place, rows[: worth.argmax()]

    while (step := max(map(best_step, range(len(links))), key=lambda found: found[0]))[0] > 0:
        _, place, rows = step
        link = links[place]
        thresholds[place], answered_by[rows] = float(link.confidence[rows[-1]]), place
        cost[rows], spent[rows] = np.broadcast_to(link.cost, cost.shape)[rows], (weights * ~link.agrees)[rows]
    return thresholds

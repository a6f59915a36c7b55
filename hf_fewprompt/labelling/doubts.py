"""Finds the labels that are most likely wrong, from each row's scores without that row."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor

from ..estimators.stacking import Prior, fit_stack
from .guessing import fit_guesser, guessed
from .vectors import Space

# Kernel ridge regression sees the small clusters within a label, which a linear head does not.
KERNEL_SHARPNESS, KERNEL_PENALTY = 2.0, 0.5
KERNEL_ROWS = 3000  # More are dealt into parts, since its time grows with their cube.
WEIGHTS = Prior((0.5, 4.0), own=0.3)  # On the head's logits, and on the regression.
# The share of wrong labels is estimated in some rounds, from a prior that counts as some rows.
ROUNDS, USUAL_ERROR_RATE, PRIOR_ROWS = 4, 0.1, 20
# Two labels that are one are taken for each other half of the time.
CONFUSED_SHARE, MIN_ROWS = 0.35, 4


class Confusion(NamedTuple):
    first: int
    second: int
    share: float  # Of each one's rows, on average, that the other suits better. With several labels: that have both.


class Doubts(NamedTuple):
    doubt: np.ndarray  # For each row, the probability that its label is wrong; of several labels, the most doubtful.
    suggested: np.ndarray  # [rows, labels] of booleans.
    confused: list[Confusion]  # The worst first.


def find_doubts(
    vectors: np.ndarray, targets: np.ndarray, names: np.ndarray, is_multi_label: bool = False, parts: Sequence[int] = ()
) -> Doubts:
    """The arguments are `fit_guesser`'s. No row should be there twice, for it would vouch for itself."""
    given = np.asarray(targets, bool)
    if not (given != given[:1]).any():
        return Doubts(np.zeros(len(given)), given, [])
    chances = fit_guesser(vectors, given, names, is_multi_label, parts).held_out.clip(1e-30, 1 - 1e-12)
    logits = special.logit(chances) if is_multi_label else np.log(chances)
    points, regressed = Space(vectors, parts)(vectors), np.zeros(given.shape)
    for rows in np.array_split(np.random.default_rng(0).permutation(len(given)), math.ceil(len(given) / KERNEL_ROWS)):
        regressed[rows] = kernel_ridge_held_out(points[rows], given[rows] - given.mean(0))
    scores = np.stack([logits - logits.mean(0 if is_multi_label else 1, keepdims=True), regressed], -1)
    chances, doubt = _true_labels(torch.from_numpy(scores), torch.from_numpy(given), is_multi_label)
    if is_multi_label:
        return Doubts(doubt, guessed(chances, True), _confused(_shared_rows(given), given.sum(0), 2 * CONFUSED_SHARE))
    by_label = given.T / given.sum(0).clip(min=1)[:, None]
    preferred, taken = by_label @ (logits > logits[given][:, None]), by_label @ guessed(logits, False)
    # Rows that prefer every other label show that theirs is hard to learn, and not that it is one of the others.
    shares = (preferred + preferred.T) / 2 * (taken + taken.T >= CONFUSED_SHARE)
    confused = _confused(shares, given.sum(0), CONFUSED_SHARE)
    return Doubts(doubt, guessed(chances, False), confused)


def kernel_ridge_held_out(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each row's prediction without it, in closed form. The points have unit length."""
    kernel = np.exp(KERNEL_SHARPNESS * (points @ points.T - 1))
    inverse = np.linalg.inv(kernel + KERNEL_PENALTY * np.eye(len(points), dtype=kernel.dtype))
    return targets - inverse @ targets / inverse.diagonal()[:, None]


def _true_labels(scores: Tensor, given: Tensor, is_multi_label: bool) -> tuple[np.ndarray, np.ndarray]:
    """Expectation maximisation, where some share of the labels were swapped for any other.

    Returns:
        The probabilities of each row's true labels before its given ones are seen, and the doubt after.
    """
    (rows, labels), counts = given.shape, given.sum(0) + 1.0
    offset = (counts / (rows + 2)).logit() if is_multi_label else counts.log()
    believed, rate = given.float(), USUAL_ERROR_RATE
    for _ in range(ROUNDS):
        stack = fit_stack(scores, believed, WEIGHTS._replace(intercept=is_multi_label), offset, is_multi_label)
        logits = scores.float() @ stack.weights + stack.bias + offset
        # The log odds that a label is given because it is true, and not by mistake.
        trust = math.log((1 - rate) / rate * max(1, labels - 1))
        if is_multi_label:
            believed = (logits + torch.where(given, trust, math.log(rate))).sigmoid()
            doubt = (believed - given.float()).abs().amax(1)
        else:
            believed = (logits + trust * given).softmax(1)
            doubt = (believed * ~given).sum(1)
        rate = min(0.4, (float(doubt.sum()) + USUAL_ERROR_RATE * PRIOR_ROWS) / (int(given.sum()) + PRIOR_ROWS))
    return (logits.sigmoid() if is_multi_label else logits.softmax(1)).numpy(), doubt.numpy()


def _shared_rows(given: np.ndarray) -> np.ndarray:
    """Of the rows that have either of two labels, the share that has both."""
    both = given.T.astype(float) @ given
    return both / (both.diagonal() + both.diagonal()[:, None] - both).clip(min=1)


def _confused(shares: np.ndarray, counts: np.ndarray, least: float) -> list[Confusion]:
    pairs = np.argwhere(np.triu(shares >= least, 1) & (np.minimum.outer(counts, counts) >= MIN_ROWS)).tolist()
    return sorted((Confusion(a, b, round(float(shares[a, b]), 4)) for a, b in pairs), key=lambda pair: -pair.share)

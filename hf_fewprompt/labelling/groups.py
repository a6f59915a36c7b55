"""Divides rows into groups of like meaning, and finds those that a model's labels fit worst. It needs no torch."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, special
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from .naming import distinctive_phrases, names_of
from .vectors import Space, unit

ROWS_LEARNED = 5000  # The groups are found among this many rows, and the others join them.
ROWS_AT_A_TIME = 1000
NEIGHBOURS = 5  # A row is averaged with this many, which takes out some of what is peculiar to it.
SHRINKAGE = 2.0  # Added to the scatter among neighbours, whose mean variance is 1.
STARTS = 10
SCORE_WEIGHT = 0.5  # In a fit, beside the log of what the scores leave unexplained.
MOST_GROUPS = 15  # By default: as many as a person takes in at a glance.


class Group(NamedTuple):
    name: str
    phrases: list[str]
    rows: np.ndarray  # The most typical first.
    fit: float | None  # To a model's labels, as a share of the median group's, and 1 at most.


def usual_count(rows: int, labels: int = 0) -> int:
    """A model's labels each need a group, with some to spare for those that split and for what is new."""
    for_labels = min(labels + max(3, labels // 3), rows // 3) if labels else 0
    return max(2, min(round(0.7 * rows**0.5), MOST_GROUPS), for_labels)


def find_groups(
    vectors: np.ndarray,
    texts: Sequence[str],
    count: int | None = None,
    probabilities: np.ndarray | None = None,
    is_multi_label: bool = False,
    parts: Sequence[int] = (),
    seed: int = 0,
) -> list[Group]:
    """K-means. There are fewer than `count` groups only if too few rows differ.

    Args:
        probabilities: `[rows, labels]` from a model, or NaN for a row that it has not scored.

    Returns:
        The largest first, or with probabilities those that fit the model worst.
    """
    order = np.random.default_rng(seed).permutation(len(vectors))
    is_scored = np.zeros(len(vectors), bool) if probabilities is None else ~np.isnan(probabilities).any(1)
    sample = order[np.argsort(~is_scored[order], kind="stable")][:ROWS_LEARNED]
    count = min(count or usual_count(len(sample), 0 if probabilities is None else probabilities.shape[1]), len(sample))
    space = Space(vectors[sample], parts)
    points, neighbours = space(vectors[sample]), min(NEIGHBOURS, len(sample) // (2 * count))
    sharpen = _whitening(points, neighbours)
    sharpened = unit(points @ sharpen)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Of rows that are all alike.
        starts = max(1, min(STARTS, STARTS * MOST_GROUPS // count))
        means = KMeans(count, n_init=starts, random_state=seed).fit(unit(_smoothed(sharpened, sharpened, neighbours)))
    members = means.labels_ == np.arange(count)[:, None]
    ids, likeness, centres = np.zeros(len(vectors), int), np.zeros(len(vectors)), unit(members @ points)
    ids[sample], likeness[sample] = means.labels_, np.vecdot(points, centres[means.labels_])
    others = np.setdiff1d(order, sample)
    for rows in (others[start : start + ROWS_AT_A_TIME] for start in range(0, len(others), ROWS_AT_A_TIME)):
        own = space(vectors[rows])
        ids[rows] = means.predict(unit(_smoothed(unit(own @ sharpen), sharpened, neighbours)))
        likeness[rows] = np.vecdot(own, centres[ids[rows]])

    fits: list[float | None] = [None] * count
    if probabilities is not None and (scored := is_scored[sample]).any():
        fits = _fits(points[scored], members[:, scored], probabilities[sample[scored]], is_multi_label).tolist()
    phrases = distinctive_phrases([texts[row] for row in sample], means.labels_, count)
    by_likeness = np.argsort(-likeness, kind="stable")
    groups = [Group("", phrases[own], by_likeness[ids[by_likeness] == own], fits[own]) for own in np.unique(ids)]
    groups.sort(key=lambda group: (group.fit or 0, -len(group.rows)))
    names = names_of([group.phrases for group in groups])
    return [group._replace(name=name) for group, name in zip(groups, names, strict=True)]


def _whitening(points: np.ndarray, neighbours: int) -> np.ndarray:
    """A matrix that shrinks the directions in which neighbours differ, since those seldom part two categories."""
    offsets = points - _smoothed(points, points, neighbours)
    scatter = offsets.T @ offsets
    scatter = scatter / max(scatter.diagonal().mean(), 1e-6) + SHRINKAGE * np.eye(len(scatter), dtype=scatter.dtype)
    return np.linalg.inv(np.linalg.cholesky(scatter)).T


def _smoothed(points: np.ndarray, sample: np.ndarray, neighbours: int) -> np.ndarray:
    """Each point as the mean of the nearest one in the sample, which may be itself, and of some more."""
    chunks = (points[start : start + ROWS_AT_A_TIME] for start in range(0, len(points), ROWS_AT_A_TIME))
    nearest = (np.argpartition(-chunk @ sample.T, neighbours, 1)[:, : neighbours + 1] for chunk in chunks)
    return np.vstack([sample[rows].mean(1) for rows in nearest])


def _fits(points: np.ndarray, members: np.ndarray, probabilities: np.ndarray, is_multi_label: bool) -> np.ndarray:
    """A missing category scores low on every label, and its rows share something that the scores do not explain."""
    chances = probabilities.astype(float).clip(1e-30, 1 - 1e-7)
    scores = special.logit(chances) if is_multi_label else np.log(chances) - np.log(chances).mean(1, keepdims=True)
    scores /= max(scores.std(), 1e-9)
    sizes = members.sum(1)
    best = (members @ scores).max(1) / sizes.clip(min=1)
    gains = unexplained_by(np.exp(scores - scores.max(0)), points, members)
    fits = SCORE_WEIGHT * best - np.log(gains + 1e-6)
    return np.exp((fits - np.median(fits[sizes > 0])).clip(max=0))


def unexplained_by(predictors: np.ndarray, points: np.ndarray, members: np.ndarray) -> np.ndarray:
    """For each group, how much knowing its `members` lowers the squared error of regressing points on predictors."""
    basis = linalg.orth(np.column_stack([predictors, np.ones(len(points))]))
    left = members - members @ basis @ basis.T
    return np.square(left @ points).sum(1) / np.square(left).sum(1).clip(min=1e-6)

"""Divides rows into groups of like meaning. It needs no torch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans

from .naming import distinctive_phrases, names_of
from .vectors import Space, problem_of, unit

ROWS_LEARNED = 5000


class Group(NamedTuple):
    name: str
    phrases: list[str]
    rows: np.ndarray
    fit: float | None


def find_groups(
    vectors: np.ndarray,
    texts: Sequence[str],
    count: int | None = None,
    probabilities: np.ndarray | None = None,
    is_multi_label: bool = False,
    parts: Sequence[int] = (),
    seed: int = 0,
) -> list[Group]:
    sample = np.random.default_rng(seed).permutation(len(vectors))[:ROWS_LEARNED]
    points = Space(vectors[sample], parts)(vectors)
    count = min(count or int(np.clip(len(sample) ** 0.5 / 3, 2, 15)), len(np.unique(points[sample], axis=0)))
    means = KMeans(count, n_init=3, random_state=seed).fit(points[sample])
    ids, likeness = means.predict(points), points @ unit(means.cluster_centers_).T
    phrases = distinctive_phrases([texts[row] for row in sample], ids[sample], count)
    groups = []
    for group in np.unique(ids):
        rows = np.flatnonzero(ids == group)
        fit = (
            None if probabilities is None else float(problem_of(is_multi_label).confidence(probabilities[rows]).mean())
        )
        groups.append(Group("", phrases[group], rows[np.argsort(-likeness[rows, group], kind="stable")], fit))
    groups.sort(key=lambda group: (group.fit or 0, -len(group.rows)))
    return [
        group._replace(name=name) for group, name in zip(groups, names_of([g.phrases for g in groups]), strict=True)
    ]

"""Finds the labels that are most likely wrong, from each row's scores without that row."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .guessing import fit_guesser, guessed


class Confusion(NamedTuple):
    first: int
    second: int
    share: float


class Doubts(NamedTuple):
    doubt: np.ndarray
    suggested: np.ndarray
    confused: list[Confusion]


def find_doubts(
    vectors: np.ndarray, targets: np.ndarray, names: np.ndarray, is_multi_label: bool = False, parts: Sequence[int] = ()
) -> Doubts:
    chances, given = fit_guesser(vectors, targets, names, is_multi_label, parts).held_out, np.asarray(targets, bool)
    doubt = abs(given - chances).max(1) if is_multi_label else 1 - (chances * given).sum(1)
    return Doubts(doubt, guessed(chances, is_multi_label), [])

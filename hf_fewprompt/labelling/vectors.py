"""Arithmetic on rows' vectors, whose blocks hold a text, how a pair's texts differ, and a photo. It needs no torch."""

from collections.abc import Sequence

import numpy as np

from ..model.problem import MULTI_LABEL, SINGLE_LABEL, Problem


def problem_of(is_multi_label: bool) -> Problem:
    return MULTI_LABEL if is_multi_label else SINGLE_LABEL


def unit(vectors: np.ndarray) -> np.ndarray:
    """A vector of zeros stays so."""
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)


def blocks_of(vectors: np.ndarray, parts: Sequence[int]) -> list[np.ndarray]:
    return np.split(np.asarray(vectors, np.float32), np.cumsum(parts, dtype=int)[:-1], 1)


def centre_of(block: np.ndarray) -> np.ndarray:
    """The mean of the rows that have this block."""
    return block.sum(0) / max(1, int(block.any(1).sum()))


def centred(block: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """A row that lacks the block lies at the centre, so that having a photo or a text tells nothing."""
    return (block - centre) * block.any(1, keepdims=True)


class Space:
    """Maps vectors to unit points around these rows' centre, so that a product of two says how alike they are."""

    def __init__(self, vectors: np.ndarray, parts: Sequence[int] = ()) -> None:
        self.parts, self.centres = parts, list(map(centre_of, blocks_of(vectors, parts)))

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return unit(np.hstack(list(map(unit, map(centred, blocks_of(vectors, self.parts), self.centres)))))

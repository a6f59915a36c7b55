"""Fits label vectors to frozen vectors, in milliseconds, to guess the labels of other rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..estimators.linear import Linear
from ..fitting.heads import Features, Heads, fit_heads
from .vectors import blocks_of, centre_of, centred, problem_of


@dataclass(frozen=True)
class Guesser:
    """`held_out` has each labelled row's probabilities from the heads without that row."""

    heads: Heads
    centres: list[np.ndarray]
    is_multi_label: bool
    held_out: np.ndarray

    def probabilities(self, vectors: np.ndarray) -> np.ndarray:
        """`[rows, labels]`."""
        blocks = _filled(vectors, self.centres)
        return _probabilities(self.heads({name: blocks[name] for name in self.heads.vectors}), self.is_multi_label)


def fit_guesser(
    vectors: np.ndarray,
    targets: np.ndarray,
    names: np.ndarray,
    is_multi_label: bool = False,
    parts: Sequence[int] = (),
    pool: np.ndarray | None = None,
    start: Guesser | None = None,
) -> Guesser:
    """Learns from any number of rows, and from the names alone until the rows' labels differ.

    Args:
        vectors, targets: `[rows, width]`, and `[rows, labels]` of 0 and 1.
        names: `[labels, width]`, from `Encoder.encode_labels`.
        parts: The encoder's.
        pool: Unlabelled rows' vectors, which show where the names stand while there is nothing else to learn from.
        start: What `fit_names` gave for these names. It counts for as much as the labelled rows bear it out.
    """
    vectors, targets = np.reshape(vectors, (-1, names.shape[1])), np.reshape(targets, (-1, len(names)))
    learns = bool((targets != targets[:1]).any())
    pool = vectors[:0] if learns or pool is None or start else pool
    if start and not learns:
        return replace(start, held_out=start.probabilities(vectors))
    at_hand = blocks_of(np.vstack([vectors, pool]), parts)
    centres = start.centres if start else list(map(centre_of, at_hand))
    examples, unlabeled, named = (_filled(rows, centres) for rows in (vectors, pool, names))
    carried, features = start.heads.vectors if start and names.any() and not is_multi_label else {}, {}
    for name, block, own in zip(named, at_hand, blocks_of(names, parts), strict=True):
        if block.any() or (not features and not any(map(np.any, at_hand))):
            towards = Linear(torch.from_numpy(centred(own, centre_of(own)) + centre_of(own)), torch.zeros(len(names)))
            others = {"embeds_text": True, "unlabeled": unlabeled[name], "names": named[name]}
            features[name] = Features(examples[name], carried.get(name, towards), name in carried, **others)  # type: ignore[arg-type]
    truth = torch.tensor(targets, dtype=torch.float32)
    heads = fit_heads(features, truth if is_multi_label else truth.argmax(1), None if learns else "descriptions")
    held_out = sum(heads.held_out.values()) + heads.bias if learns else heads({n: examples[n] for n in features})
    return Guesser(heads, centres, is_multi_label, _probabilities(held_out, is_multi_label))


def fit_names(names: np.ndarray, pool: np.ndarray, is_multi_label: bool = False, parts: Sequence[int] = ()) -> Guesser:
    """Guesses from the names and some unlabelled rows alone. It takes a tenth of a second, and can be kept."""
    return fit_guesser(pool[:0], np.zeros((0, len(names))), names, is_multi_label, parts, pool)


def guessed(probabilities: np.ndarray, is_multi_label: bool) -> np.ndarray:
    """`[rows, labels]`: whether each row is given each label."""
    decided = problem_of(is_multi_label).decide(probabilities)
    return decided if is_multi_label else decided[:, None] == np.arange(probabilities.shape[1])


def _filled(vectors: np.ndarray, centres: Sequence[np.ndarray]) -> dict[str, Tensor]:
    """Each block as one reader's features."""
    blocks = zip(blocks_of(vectors, list(map(len, centres))), centres, strict=True)
    return {
        str(n): torch.from_numpy(centred(block, centre) + centre)[:, None] for n, (block, centre) in enumerate(blocks)
    }


def _probabilities(logits: Tensor, is_multi_label: bool) -> np.ndarray:
    return problem_of(is_multi_label).probabilities(logits.double().numpy())

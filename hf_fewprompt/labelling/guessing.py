"""Fits label vectors to frozen vectors, in milliseconds, to guess the labels of other rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..estimators.linear import Linear
from ..fitting.heads import Features, Heads, fit_heads
from .vectors import blocks_of, centre_of, centred, problem_of

# What the names and the unlabelled rows say counts as much as this many labelled rows of each label.
START_ROWS = 2


@dataclass(frozen=True)
class Guesser:
    heads: Heads
    centres: list[np.ndarray]  # Of each block.
    is_multi_label: bool
    held_out: np.ndarray  # Each labelled row's probabilities from the heads without that row.

    def probabilities(self, vectors: np.ndarray) -> np.ndarray:
        """`[rows, labels]`."""
        return _probabilities(_logits(self.heads, _filled(vectors, self.centres)), self.is_multi_label)


def fit_names(names: np.ndarray, pool: np.ndarray, is_multi_label: bool = False, parts: Sequence[int] = ()) -> Guesser:
    """Guesses from the names and some unlabelled rows alone. It takes a tenth of a second, and can be kept."""
    return fit_guesser(pool[:0], np.zeros((0, len(names))), names, is_multi_label, parts, pool)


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
        start: What `fit_names` gave for these names. Its say shrinks as the labelled rows grow.
    """
    vectors, targets = np.reshape(vectors, (-1, names.shape[1])), np.reshape(targets, (-1, len(names)))
    learns = bool((targets != targets[:1]).any())
    if start and not learns:
        return Guesser(start.heads, start.centres, is_multi_label, start.probabilities(vectors))
    pool = vectors[:0] if learns or pool is None else pool
    centres = start.centres if start else list(map(centre_of, blocks_of(np.vstack([vectors, pool]), parts)))
    examples, unlabeled, named = (_filled(rows, centres) for rows in (vectors, pool, names))
    features = {
        name: Features(examples[name], _towards(own), embeds_text=True, unlabeled=unlabeled[name], names=named[name])
        for name, own in zip(named, blocks_of(names, parts), strict=True)
    }
    # In a block that is the same in every row, as with one photo among them, only rounding is left to learn from.
    features = {name: reader for name, reader in features.items() if _varies(reader)} or features
    truth = torch.tensor(targets, dtype=torch.float32)
    heads = fit_heads(features, truth if is_multi_label else truth.argmax(1), None if learns else "descriptions")
    held_out = torch.stack([*heads.held_out.values()]).sum(0) + heads.bias if learns else _logits(heads, examples)
    if start and names.any() and not is_multi_label:
        share = START_ROWS / (START_ROWS + len(targets) / len(names))
        heads = _blended(heads, start.heads, share)
        held_out = held_out.lerp(_logits(start.heads, examples), share)
    return Guesser(heads, centres, is_multi_label, _probabilities(held_out, is_multi_label))


def guessed(probabilities: np.ndarray, is_multi_label: bool) -> np.ndarray:
    """`[rows, labels]`: whether each row is given each label."""
    decided = problem_of(is_multi_label).decide(probabilities)
    return decided if is_multi_label else decided[:, None] == np.arange(probabilities.shape[1])


def _filled(vectors: np.ndarray, centres: Sequence[np.ndarray]) -> dict[str, Tensor]:
    """Each block as one reader's features."""
    blocks = map(centred, blocks_of(vectors, list(map(len, centres))), centres)
    return {str(n): torch.from_numpy(block + centres[n])[:, None] for n, block in enumerate(blocks)}


def _varies(reader: Features) -> bool:
    rows = torch.cat([reader.examples, reader.unlabeled])
    return not torch.allclose(rows, rows[:1], atol=1e-4)


def _towards(names: np.ndarray) -> Linear:
    """A label whose name says nothing starts between the others."""
    return Linear(torch.from_numpy(centred(names, centre := centre_of(names)) + centre), torch.zeros(len(names)))


def _blended(heads: Heads, other: Heads, share: float) -> Heads:
    vectors = {name: head * (1 - share) for name, head in heads.vectors.items()}
    for name, head in other.vectors.items():
        vectors[name] = vectors.get(name, head * 0) + head * share
    return Heads(vectors, bias=(1 - share) * heads.bias + share * other.bias)


def _logits(heads: Heads, blocks: dict[str, Tensor]) -> Tensor:
    return heads({name: blocks[name] for name in heads.vectors})


def _probabilities(logits: Tensor, is_multi_label: bool) -> np.ndarray:
    return problem_of(is_multi_label).probabilities(logits.double().numpy())

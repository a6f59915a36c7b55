"""A linear classifier on a row's tokens and pairs of tokens. Pairs are hashed, so it holds no text."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from ..model.batching import Arrays
from ..model.errors import FewPromptError, first_line

BUCKETS = 2**16
_MULTIPLIER = 40_503  # Knuth's, for hashing to 16 bits.


def bag_of(batch: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Each row's places in a table that holds the buckets and then the tokens, and how much each place counts."""
    ids, is_real = batch["input_ids"], batch["attention_mask"]
    places = np.hstack([(ids[:, :-1] * _MULTIPLIER + ids[:, 1:]) % BUCKETS, BUCKETS + ids])
    return places, (np.hstack([is_real[:, 1:], is_real]) / np.sqrt(is_real.sum(1, keepdims=True))).astype(np.float32)


@dataclass(frozen=True)
class Bag:
    table: np.ndarray  # [buckets + vocabulary, labels]
    bias: np.ndarray  # [labels]

    def __call__(self, batch: Arrays) -> list[np.ndarray]:
        places, counts = bag_of(batch)
        return [(counts[:, None] @ self.table[places])[:, 0] + self.bias]

    def save(self, file: Path) -> None:
        save_file(vars(self), file)
        file.chmod(file.parent.stat().st_mode & 0o666)  # safetensors writes for the owner alone.

    @classmethod
    def load(cls, file: Path) -> "Bag":
        try:
            return cls(**load_file(file))
        except (OSError, SafetensorError, TypeError) as error:
            raise FewPromptError(f"{file} cannot be loaded: {first_line(error)}") from error

"""A linear classifier on a row's tokens and pairs of tokens. Pairs are hashed, so it holds no text."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from ..model.encoding import Arrays, RowEncoder
from ..model.errors import FewPromptError, first_line
from ..model.predictor import BatchScorer
from ..model.task_spec import Effort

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
    # Two signs of a row that the teacher may flag: an estimate of its novelty, and the share of unknown tokens.
    novelty_table: np.ndarray | None = None  # [buckets + vocabulary, 2]
    novelty_bias: np.ndarray | None = None

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: values for name, values in vars(self).items() if values is not None}

    def save(self, file: Path) -> None:
        save_file(self.arrays(), file)

    @classmethod
    def load(cls, file: Path) -> "Bag":
        try:
            return cls(**load_file(file))
        except (OSError, SafetensorError, TypeError) as error:
            raise FewPromptError(f"{file} cannot be loaded: {first_line(error)}") from error


class BagScorer(BatchScorer):
    """It reads a long text whole, in the tokens of the link after it."""

    def __init__(self, bag: Bag, encoder: RowEncoder) -> None:
        super().__init__(encoder.spec, encoder, "onnx")
        self.bag = bag

    def read(self, batch: Arrays, effort: Effort | None) -> Sequence[np.ndarray]:
        places, counts = bag_of(batch)
        logits = (counts[:, None] @ self.bag.table[places])[:, 0] + self.bag.bias
        if self.bag.novelty_table is None:
            return [logits]
        signs = (np.stack([counts, counts**2], -1) * self.bag.novelty_table[places]).sum(1) + self.bag.novelty_bias
        return [logits, signs.max(1, keepdims=True)]

"""Groups rows of token ids by length, and pads them."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from .errors import FewPromptError

DEFAULT_BATCH_SIZE = 32
# A batch ends early at this many tokens a row, so that long texts do not multiply the memory.
TOKENS_PER_ROW = 64


def batches_by_length(lengths: Sequence[int], batch_size: int) -> Iterator[list[int]]:
    if batch_size < 1:
        raise FewPromptError(f"batch_size must be 1 or more, not {batch_size}.")
    order = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    start = 0
    while start < len(order):
        size = max(1, min(batch_size, batch_size * TOKENS_PER_ROW // max(1, lengths[order[start]])))
        yield order[start : start + size]
        start += size


def padded(rows: Sequence[Sequence[int]], pad_id: int) -> dict[str, Tensor]:
    lengths = np.array([len(row) for row in rows])
    real = np.arange(lengths.max()) < lengths[:, None]
    ids = np.full(real.shape, pad_id, dtype=np.int64)
    ids[real] = np.concatenate(rows)
    return {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(real).long()}


def unpadded(input_ids: Tensor, is_real: Tensor) -> list[list[int]]:
    return [ids[real != 0].tolist() for ids, real in zip(input_ids.cpu(), is_real.cpu(), strict=True)]

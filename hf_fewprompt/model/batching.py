"""Groups rows of token ids by length, pads them, and prepares batches while the model runs. It needs no torch."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .errors import FewPromptError

# A CPU is fastest with a batch that fits its cache, an export shares one among the cores, and a GPU is idle with less.
BATCH_TOKENS, ACCELERATOR_TOKENS = {"cpu": 1024, "onnx": 6144}, 32768
MIN_TOKENS_PER_ROW = 8
# Where the user gives a number of rows, a batch still ends at this many tokens for each.
TOKENS_PER_ROW = 64
ROWS_WITH_PHOTOS = 32

Arrays = dict[str, np.ndarray]
Item = TypeVar("Item")


class Limits(NamedTuple):
    """The most that a batch may hold, with its padding."""

    rows: int = 32
    tokens: int = 2048

    @classmethod
    def of(cls, batch_size: int | None, runs_on: str = "cpu", has_photos: bool = False) -> "Limits":
        """`runs_on` is a type of device, or "onnx"."""
        if batch_size is None:
            tokens = BATCH_TOKENS.get(runs_on, ACCELERATOR_TOKENS)
            return cls(ROWS_WITH_PHOTOS if has_photos else tokens // MIN_TOKENS_PER_ROW, tokens)
        if batch_size < 1:
            raise FewPromptError(f"batch_size must be 1 or more, not {batch_size}.")
        return cls(batch_size, batch_size * TOKENS_PER_ROW)


def batches_by_length(lengths: Sequence[int], limits: Limits = Limits()) -> Iterator[list[int]]:  # noqa: B008
    order = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    start = 0
    while start < len(order):
        size = max(1, min(limits.rows, limits.tokens // max(1, lengths[order[start]])))
        yield order[start : start + size]
        start += size


def padded(rows: Sequence[Sequence[int]], pad_id: int) -> Arrays:
    lengths = np.array([len(row) for row in rows])
    real = np.arange(lengths.max()) < lengths[:, None]
    ids = np.full(real.shape, pad_id, dtype=np.int64)
    ids[real] = np.concatenate(rows)
    return {"input_ids": ids, "attention_mask": real.astype(np.int64)}


def unpadded(input_ids: Any, is_real: Any) -> list[list[int]]:
    """From arrays or tensors."""
    return [list(compress(ids, real)) for ids, real in zip(input_ids.tolist(), is_real.tolist(), strict=True)]


def as_array(values: Any) -> np.ndarray:
    """For a tensor, this waits until its device has finished."""
    return values if isinstance(values, np.ndarray) else values.detach().float().cpu().numpy()


def ahead(items: Iterable[Item], count: int = 2) -> Iterator[Item]:
    """Makes the next items on another thread, while the caller works on this one. No item may be `None`."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as worker:
        waiting = deque(worker.submit(next, iterator, None) for _ in range(count))
        while (item := waiting.popleft().result()) is not None:
            waiting.append(worker.submit(next, iterator, None))
            yield item

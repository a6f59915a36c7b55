"""Batches the windows of long rows, and weighs each row's windows for one answer. It needs no torch."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .batching import Arrays, Limits, as_array, batches_by_length, padded, unpadded
from .problem import Problem
from .windows import Windows

WINDOWS_AT_A_TIME = Limits()

Read = Callable[[Arrays], Sequence[Any]]  # It gives arrays or tensors, the logits first.
WindowBatch = tuple[np.ndarray, Arrays]  # The row that each window is from, and their tokens.


def window_batches(batch: Mapping[str, Any], windows: Windows, pad_id: int) -> list[WindowBatch] | None:
    """`None` if every row fits as it is."""
    if batch["input_ids"].shape[1] <= windows.always_fits:
        return None
    rows = unpadded(batch["input_ids"], batch["attention_mask"])
    for row in rows:
        if len(windows.trimmed(row)) < len(row) and (note := windows.unread(row)):
            warnings.warn(f"In a row, {note}.", stacklevel=2)
    owners, pieces = zip(*((n, piece) for n, row in enumerate(rows) for piece in windows.split(row)), strict=True)
    if list(pieces) == rows:
        return None
    groups = batches_by_length(list(map(len, pieces)), WINDOWS_AT_A_TIME)
    return [(np.array(owners)[group], padded([pieces[n] for n in group], pad_id)) for group in groups]


def window_weights(logits: Any, owners: np.ndarray, problem: Problem, background: int | None) -> np.ndarray:
    """`[windows, 1]`, or `[windows, labels]`. Those of one row add up to 1."""
    salience = problem.salience(as_array(logits), background)
    peaks = np.full((owners.max() + 1, salience.shape[1]), -np.inf, np.float32)
    np.maximum.at(peaks, owners, salience)
    weights = np.exp(salience - peaks[owners])
    return weights / _sum_by_row(weights, owners)[owners]


def _sum_by_row(values: np.ndarray, owners: np.ndarray) -> np.ndarray:
    sums = np.zeros((owners.max() + 1, values.shape[1]), np.float32)
    np.add.at(sums, owners, values)
    return sums


def in_windows(read: Read, windows: Windows, pad_id: int, problem: Problem) -> Read:
    """Lets a function for short rows, such as an exported graph, read long ones as the model does."""

    def read_whole(batch: Arrays) -> Sequence[Any]:
        if (parts := window_batches(batch, windows, pad_id)) is None:
            return read(batch)
        outputs = [read({n: tokens[n] if n in tokens else batch[n][rows] for n in batch}) for rows, tokens in parts]
        logits, *others = (np.concatenate(list(map(as_array, found))) for found in zip(*outputs, strict=True))
        owners = np.concatenate([rows for rows, _ in parts])
        weights = window_weights(logits, owners, problem, windows.background)
        weighted = [weights * logits, *(weights.mean(1, keepdims=True) * values for values in others)]
        return [_sum_by_row(values, owners) for values in weighted]

    return read_whole

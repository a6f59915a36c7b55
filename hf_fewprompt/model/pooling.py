"""Scores long rows window by window, and pools each row's windows into one answer."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .batching import DEFAULT_BATCH_SIZE, batches_by_length, padded, unpadded
from .problem import Problem
from .windows import Windows

Batch = Mapping[str, Tensor]
Read = Callable[[Batch], Sequence[Tensor]]  # It gives the logits first.


def windows_of(batch: Batch, windows: Windows) -> list[list[list[int]]] | None:
    """Each row's windows, or `None` if every row fits as it is. A traced graph reads one window."""
    if torch.jit.is_tracing() or batch["input_ids"].shape[1] <= windows.always_fits:
        return None
    rows = unpadded(batch["input_ids"], batch["attention_mask"])
    for row in rows:
        if len(windows.trimmed(row)) < len(row) and (note := windows.unread(row)):
            warnings.warn(f"In a row, {note}.", stacklevel=2)
    found = list(map(windows.split, rows))
    return None if all(parts == [row] for parts, row in zip(found, rows, strict=True)) else found


def read_windows(
    read: Read, batch: Batch, by_row: list[list[list[int]]], pad_id: int, problem: Problem, background: int | None
) -> list[Tensor]:
    """Pools what `read` gives for each window: first its logits, then any tensors that end in labels or features."""
    device = batch["input_ids"].device
    pieces = [window for row in by_row for window in row]
    owners = torch.tensor([number for number, row in enumerate(by_row) for _ in row], device=device)
    groups, outputs = list(batches_by_length(list(map(len, pieces)), DEFAULT_BATCH_SIZE)), []
    for group in groups:
        tokens = {name: tensor.to(device) for name, tensor in padded([pieces[n] for n in group], pad_id).items()}
        inputs = {name: tokens[name] if name in tokens else tensor[owners[group]] for name, tensor in batch.items()}
        # Recomputing keeps the memory of training flat, however long the text.
        is_large = torch.is_grad_enabled() and len(groups) > 1
        outputs.append(checkpoint(read, inputs, use_reentrant=False) if is_large else read(inputs))
    logits, *others = (torch.cat(tensors) for tensors in zip(*outputs, strict=True))
    owners = owners[[window for group in groups for window in group]]
    is_own = owners == torch.arange(len(by_row), device=device)[:, None]
    salience = problem.salience(logits.detach().float(), background)
    weights = torch.where(is_own[..., None], salience, -math.inf).softmax(1).sum(0)

    def pooled(values: Tensor, weights: Tensor) -> Tensor:
        weighted = values.float() * weights.view(len(weights), *[1] * (values.ndim - 2), -1)
        return weighted.new_zeros(len(by_row), *values.shape[1:]).index_add(0, owners, weighted)

    by_label = (weights if values.shape[-1] == logits.shape[-1] else weights.mean(1, keepdim=True) for values in others)
    return [pooled(logits, weights), *map(pooled, others, by_label)]


def in_windows(read: Read, windows: Windows, pad_id: int, problem: Problem) -> Read:
    """Lets a function for short rows, such as an exported graph, read long ones as the model does."""

    def read_whole(batch: Batch) -> Sequence[Tensor]:
        if (by_row := windows_of(batch, windows)) is None:
            return read(batch)
        return read_windows(read, batch, by_row, pad_id, problem, windows.background)

    return read_whole

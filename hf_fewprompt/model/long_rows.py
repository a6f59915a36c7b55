"""Reads the windows of long rows in PyTorch, so that training can follow them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .hardware import as_tensors
from .pooling import WindowBatch, window_weights
from .problem import Problem

Batch = Mapping[str, Tensor]


def read_windows(
    read: Callable[[Batch], Sequence[Tensor]],
    batch: Batch,
    parts: Sequence[WindowBatch],
    problem: Problem,
    background: int | None,
) -> list[Tensor]:
    """Pools what `read` gives for each window: first its logits, then any tensors that end in labels or features."""
    device, outputs = batch["input_ids"].device, []
    # Recomputing keeps the memory of training flat, however long the text.
    is_large = torch.is_grad_enabled() and len(parts) > 1
    for rows, tokens in parts:
        inputs = as_tensors({name: tokens[name] if name in tokens else batch[name][rows] for name in batch}, device)
        outputs.append(checkpoint(read, inputs, use_reentrant=False) if is_large else read(inputs))
    logits, *others = (torch.cat(tensors) for tensors in zip(*outputs, strict=True))
    owners = np.concatenate([rows for rows, _ in parts])
    weights = torch.as_tensor(window_weights(logits, owners, problem, background), device=device)

    def pooled(values: Tensor, weights: Tensor) -> Tensor:
        weighted = values.float() * weights.view(len(weights), *[1] * (values.ndim - 2), -1)
        sums = weighted.new_zeros(len(batch["input_ids"]), *values.shape[1:])
        return sums.index_add(0, torch.as_tensor(owners, device=device), weighted)

    by_label = (weights if values.shape[-1] == logits.shape[-1] else weights.mean(1, keepdim=True) for values in others)
    return [pooled(logits, weights), *map(pooled, others, by_label)]

"""Runs an exported graph on ONNX Runtime."""

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..model.errors import FewPromptError, first_line
from ..model.pooling import Read

# A small piece for each core is faster than all cores on one batch. Its size ignores the number of cores, because an
# int8 row's scores depend on the rows that it is run with.
TOKENS_PER_PIECE = 192


def onnx_function(file: Path, device: str | None = None) -> Read:
    """From a right-padded batch to the graph's outputs."""
    try:
        import onnxruntime
    except ImportError as error:
        raise FewPromptError("An exported model runs on ONNX Runtime: pip install onnxruntime") from error
    if device not in (None, "auto", "cpu"):
        raise FewPromptError(f"An exported model runs on the CPU, not on {device!r}.")
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.log_severity_level = 3
    try:
        session = onnxruntime.InferenceSession(file, settings, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors derive from Exception directly.
        raise FewPromptError(f"{file} cannot be loaded: {first_line(error)}") from error
    workers = ThreadPoolExecutor(torch.get_num_threads())  # Honours OMP_NUM_THREADS, as torchrun sets it.

    def run_piece(piece: dict[str, np.ndarray]) -> list[np.ndarray]:
        for prefix in ("", "sentence_"):
            if (mask := piece.get(f"{prefix}attention_mask")) is not None:
                for name in (f"{prefix}input_ids", f"{prefix}attention_mask"):
                    piece[name] = piece[name][..., : mask.sum(-1).max()]
        return session.run(None, {given.name: piece[given.name] for given in session.get_inputs()})

    def run(batch: Mapping[str, Tensor]) -> list[Tensor]:
        rows, width = batch["input_ids"].shape
        count = min(rows, 2 * math.ceil(rows * width / TOKENS_PER_PIECE / 2))  # Even, so that no core is left waiting.
        parts = zip(*(np.array_split(tensor.numpy(), count) for tensor in batch.values()), strict=True)
        pieces = [dict(zip(batch, part, strict=True)) for part in parts]
        return [
            torch.from_numpy(np.concatenate(output)) for output in zip(*workers.map(run_piece, pieces), strict=True)
        ]

    return run

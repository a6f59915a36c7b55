"""Chooses the device and the precision."""

import atexit
import contextlib
import os
from collections.abc import Mapping
from typing import Any

import torch

from .errors import FewPromptError, first_line, require_choice

PRECISIONS = ("auto", "fp32", "bf16")

# On a CPU, torch keeps a kernel for each shape of batch, and its default of 1,024 takes over a gigabyte on a long job.
# It reads these once, when the first model runs.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
os.environ.setdefault("LRU_CACHE_CAPACITY", "64")


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else a GPU when there is one."""
    if name in (None, "auto"):
        accelerator = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
        return accelerator or torch.device("cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise FewPromptError(f"The device {str(name)!r} cannot be used: {first_line(error)}") from error


def as_tensors(batch: Mapping[str, Any], device: torch.device | None = None) -> dict[str, torch.Tensor]:
    return {name: torch.as_tensor(values, device=device) for name, values in batch.items()}


def uses_bf16(device: torch.device, precision: str = "auto") -> bool:
    """`auto` wants bf16 in hardware: emulated, it is several times slower than fp32."""
    require_choice("precision", precision, PRECISIONS)
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def autocast(device: torch.device, precision: str = "auto") -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=uses_bf16(device, precision))


def own_precision(device: torch.device, dtype: torch.dtype) -> contextlib.AbstractContextManager[object]:
    """Suspends autocast for float16 weights: a CPU's kernels cannot mix them with bf16 activations."""
    return torch.autocast(device.type, enabled=False) if dtype == torch.float16 else contextlib.nullcontext()


def leave_process_group_at_exit() -> None:
    """Left to the interpreter's shutdown, Gloo's threads can abort a process whose work is done."""

    def leave() -> None:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()

    atexit.register(leave)

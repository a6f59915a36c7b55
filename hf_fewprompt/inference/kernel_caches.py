"""Keeps the memory of a long job on a CPU flat."""

import ctypes
import os
import platform

CAPACITY = 64


def limit_kernel_caches() -> None:
    """torch keeps a kernel for each shape of batch, and its default of 1,024 takes over a gigabyte in bf16.

    It reads these variables once, when the first model runs. The user's own values stand.
    """
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(CAPACITY))


def release_freed_memory() -> None:
    """glibc keeps what batches have freed, in holes between small results that later batches may not fit."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)

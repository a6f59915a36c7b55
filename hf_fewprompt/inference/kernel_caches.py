"""Keeps the memory of a long job on a CPU flat."""

import os

CAPACITY = 64


def limit_kernel_caches() -> None:
    """torch keeps a kernel for each shape of batch, and its default of 1,024 takes over a gigabyte in bf16.

    It reads these variables once, when the first model runs. The user's own values stand.
    """
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(CAPACITY))

"""Keeps the caller's random generators out of a run."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch


@contextlib.contextmanager
def own_generators(device: torch.device) -> Iterator[None]:
    """`Trainer` seeds every global generator, which would make the caller's next draws repeat."""
    kind = "cuda" if torch.cuda.is_initialized() or device.type == "cpu" else device.type
    count = torch.accelerator.device_count() if torch.cuda.is_initialized() or device.type != "cpu" else 0
    with torch.random.fork_rng(range(count), device_type=kind), contextlib.ExitStack() as restoring:
        restoring.callback(random.setstate, random.getstate())
        restoring.callback(np.random.set_state, np.random.get_state())
        yield

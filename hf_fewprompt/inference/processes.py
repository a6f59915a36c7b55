"""Joins the other processes that torchrun or accelerate launched."""

import atexit
import contextlib
import os
import time
from collections.abc import Iterator

import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from ..model.checkpoints import choose_device
from .streaming import Team


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def leave_process_group_at_exit() -> None:
    """Left to the interpreter's shutdown, Gloo's threads can abort a process whose work is done."""

    def leave() -> None:
        if torch.distributed.is_initialized():
            time.sleep(0.5)  # Old torch destroys the group with the GIL held, so its threads must finish first.
            torch.distributed.destroy_process_group()

    atexit.register(leave)


def join_processes(device: str | None, is_export: bool) -> tuple[Team, str]:
    """Returns the team, and this process's device."""
    leave_process_group_at_exit()
    with _stdout_to_stderr():  # Gloo greets on stdout, where the results go.
        state = PartialState(cpu=is_export or choose_device(device).type == "cpu")
    own = "cpu" if state.device.type == "cpu" else str(state.device)
    return Team(state.process_index, state.num_processes, gather_object), own

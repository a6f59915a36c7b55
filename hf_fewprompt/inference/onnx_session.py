"""Runs an exported graph on ONNX Runtime."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
from joblib import cpu_count

from ..model.encoding import Arrays
from ..model.errors import FewPromptError, first_line
from ..model.task_spec import PATIENCE, Effort

# A small piece for each core is faster than all cores on one batch. Its size ignores the number of cores, because an
# int8 row's scores depend on the rows that it is run with.
TOKENS_PER_PIECE = 400
TOKENS_WHERE_ROWS_STOP = 1536  # Few of a piece's rows are left for the later layers, which are slow on few.

Item = TypeVar("Item")
Result = TypeVar("Result")


def two_at_a_time(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """In order. A batch's pieces take unequal times, so a core that is done takes up those of the next batch."""
    with ThreadPoolExecutor(2) as callers:
        waiting = deque[Future[Result]]()
        for item in items:
            waiting.append(callers.submit(function, item))
            if len(waiting) > 2:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


class Session:
    """Maps a right-padded batch to the graph's outputs."""

    def __init__(self, file: Path) -> None:
        import onnxruntime  # Late, so that a wrong option or file need not wait for it.

        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        settings.log_severity_level = 3
        try:
            self.session = onnxruntime.InferenceSession(file, settings, providers=["CPUExecutionProvider"])
        except Exception as error:  # Its errors derive from Exception directly.
            raise FewPromptError(f"{file} cannot be loaded: {first_line(error)}") from error
        self.inputs = [given.name for given in self.session.get_inputs()]
        self.can_stop = bool(self.session.get_overridable_initializers())
        threads = os.environ.get("OMP_NUM_THREADS", "")  # As torchrun sets it.
        self.workers = ThreadPoolExecutor(int(threads) if threads.isdecimal() and int(threads) else cpu_count())

    def __call__(self, batch: Arrays, effort: Effort | None = None) -> list[np.ndarray]:
        patience = {"patience": np.array([PATIENCE[effort]], np.float32)} if effort and self.can_stop else {}
        rows, width = batch["input_ids"].shape
        size = TOKENS_WHERE_ROWS_STOP if self.can_stop and effort != "low" else TOKENS_PER_PIECE
        count = min(rows, 2 * math.ceil(rows * width / size / 2))  # Even, so that no core is left waiting.
        pieces = [{name: values[part] for name, values in batch.items()} for part in np.array_split(range(rows), count)]
        outputs = (self.workers.map if count > 1 else map)(lambda piece: self._run(piece, patience), pieces)
        return [np.concatenate(output) for output in zip(*outputs, strict=True)]

    def _run(self, piece: Arrays, patience: Arrays) -> list[np.ndarray]:
        for prefix in ("", "sentence_"):
            if (mask := piece.get(f"{prefix}attention_mask")) is not None:
                for name in (f"{prefix}input_ids", f"{prefix}attention_mask"):
                    piece[name] = piece[name][..., : mask.sum(-1).max()]
        return self.session.run(None, {name: piece[name] for name in self.inputs} | patience)

"""Has a model answer the rows that its cheaper links will learn from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..model.encoding import unpadded
from ..model.predictor import BatchScorer, Progress
from ..model.rows import Row
from ..model.task_spec import Effort
from .kernel_caches import release_freed_memory

BATCHES_TO_RELEASE = 16


class Lesson(NamedTuple):
    """In the order in which the rows were read, which `numbers` gives."""

    numbers: list[int]
    ids: list[list[int]]
    logits: Tensor  # With one label a row they are centred, since what all labels share is noise.
    novelty: Tensor | None
    problems: dict[int, str]
    states: Tensor | None = None  # From a teacher that is watched.

    @property
    def is_flagged(self) -> np.ndarray:
        return np.zeros(len(self.ids), bool) if self.novelty is None else self.novelty[:, 0].numpy() > 0


def teach(teacher: BatchScorer, rows: Sequence[Row], effort: Effort | None, size: int | None, told: Progress) -> Lesson:
    """`size` is the most rows in a batch, and `told` is called with the number that have just been read."""
    numbers, ids, outputs, problems = list[int](), list[list[int]](), [], dict[int, str]()
    for (own, batch), output in teacher.read_all(teacher.batches(rows, size, problems), effort):
        numbers += own
        ids += unpadded(batch)
        outputs.append(output)
        told(len(own))
        if len(outputs) % BATCHES_TO_RELEASE == 0:
            release_freed_memory()
    release_freed_memory()
    logits, *others = (torch.from_numpy(np.concatenate(parts)) for parts in zip(*outputs, strict=True))
    if not teacher.spec.is_multi_label:
        logits -= logits.mean(1, keepdim=True)
    novelty, *states = others or [-torch.ones(len(ids), 1)]
    return Lesson(numbers, ids, logits, novelty if teacher.spec.measures_novelty else None, problems, *states)

"""Lets a network for short rows, such as an exported graph, read long ones as the model does."""

from collections.abc import Sequence

import numpy as np

from ..model.encoding import Arrays, window_batches
from ..model.predictor import BatchScorer
from ..model.task_spec import Effort
from ..model.windows import Windows, sum_by_row


class WindowedScorer(BatchScorer):
    def read_window(self, batch: Arrays, effort: Effort | None) -> Sequence[np.ndarray]:
        raise NotImplementedError

    def read(self, batch: Arrays, effort: Effort | None) -> Sequence[np.ndarray]:
        if (parts := window_batches(batch, self.spec)) is None:
            return self.read_window(batch, effort)
        inputs = (
            {name: tokens[name] if name in tokens else batch[name][rows] for name in batch} for rows, tokens in parts
        )
        logits, *others = map(np.concatenate, zip(*(self.read_window(part, effort) for part in inputs), strict=True))
        owners = np.concatenate([rows for rows, _ in parts])
        weights = Windows(self.spec).weights(logits, owners)
        weighted = [weights * logits, *(weights.mean(1, keepdims=True) * values for values in others)]
        return [sum_by_row(values, owners) for values in weighted]

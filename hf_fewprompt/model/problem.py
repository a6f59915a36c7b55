"""What kind of answer a model gives. A problem owns the targets, the loss, the activation and the decision."""

import math

import numpy as np
from torch import Tensor
from torch.nn import functional

from .errors import FewPromptError


class SingleLabel:
    """Each row has exactly one of the labels."""

    name = "single_label_classification"

    def check_targets(self, labels: Tensor, rows: int) -> None:
        if labels.is_floating_point() or labels.numel() != rows:
            raise FewPromptError("labels must hold one whole number for each row: the id of its label.")

    def loss(self, mask_logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        """The cross-entropy of `[batch, masks, labels]`, averaged over rows and masks."""
        targets = labels.repeat_interleave(mask_logits.shape[1])
        return functional.cross_entropy(mask_logits.flatten(0, 1), targets, label_smoothing=smoothing)

    def fuse(self, mask_scores: Tensor) -> Tensor:
        """`[batch, masks, labels]` to `[batch, labels]`: the log of the masks' mean probability."""
        return mask_scores.log_softmax(-1).logsumexp(1) - math.log(mask_scores.shape[1])

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.float().softmax(-1)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The id of each row's label."""
        return probabilities.argmax(-1)


SINGLE_LABEL = SingleLabel()
PROBLEMS = {SINGLE_LABEL.name: SINGLE_LABEL}

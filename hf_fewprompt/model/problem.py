"""What kind of answer a model gives. A problem owns the targets, the loss, the activation and the decision."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .errors import FewPromptError

# A window that leans twice as far counts sixteen times as much, so one verdict outweighs pages of neutral text.
LEAN_POWER = 4
SHARPNESS_OF_MAXIMUM = 4.0


class SingleLabel:
    """Each row has exactly one of the labels."""

    name = "single_label_classification"
    activation = "softmax"

    def check_targets(self, labels: Tensor, rows: int, label_count: int) -> None:
        if labels.is_floating_point() or labels.numel() != rows:
            raise FewPromptError("labels must hold one whole number for each row: the id of its label.")

    def loss(self, mask_logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        """The cross-entropy of `[batch, masks, labels]`, averaged over rows and masks."""
        targets = labels.repeat_interleave(mask_logits.shape[1])
        return functional.cross_entropy(mask_logits.flatten(0, 1), targets, label_smoothing=smoothing)

    def divergence(self, first: Tensor, second: Tensor) -> Tensor:
        """`KL(P1||P2) + KL(P2||P1)` of two sets of logits, averaged over rows and masks."""
        log_first, log_second = first.log_softmax(-1), second.log_softmax(-1)
        return ((log_first.exp() - log_second.exp()) * (log_first - log_second)).sum(-1).mean()

    def fuse(self, mask_scores: Tensor) -> Tensor:
        """`[batch, masks, labels]` to `[batch, labels]`: the log of the masks' mean probability."""
        return mask_scores.log_softmax(-1).logsumexp(1) - math.log(mask_scores.shape[1])

    def salience(self, logits: Tensor, background: int | None) -> Tensor:
        """The log of each window's weight in its row, `[windows, 1]`.

        With a `background` label, such as "neutral", the window with the highest odds against that one counts most.
        Otherwise the weight grows with how far the window leans, whatever the logits' scale.
        """
        if background is None:
            return LEAN_POWER * logits.std(1, keepdim=True).clamp(min=1e-9).log()
        others = logits.index_fill(1, torch.tensor(background, device=logits.device), -math.inf)
        return SHARPNESS_OF_MAXIMUM * (others.amax(1, keepdim=True) - logits[:, background, None])

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.float().softmax(-1)

    def log_odds(self, logits: Tensor) -> Tensor:
        """Of each label against all the others, for `[rows, labels]`."""
        is_own = torch.eye(logits.shape[1], dtype=torch.bool, device=logits.device)
        return logits - torch.where(is_own, -math.inf, logits[:, None]).logsumexp(-1)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The id of each row's label."""
        return probabilities.argmax(-1)

    def answer(self, probabilities: np.ndarray, labels: Sequence[Any]) -> Any:
        """One row's answer, in terms of the `labels`."""
        return labels[int(self.decide(probabilities))]

    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.max(-1)


class MultiLabel:
    """Each row has any number of the labels. The calibration puts every label's threshold at one half."""

    name = "multi_label_classification"
    activation = "sigmoid"

    def check_targets(self, labels: Tensor, rows: int, label_count: int) -> None:
        if labels.shape != (rows, label_count):
            raise FewPromptError(f"labels must hold {label_count} values for each row: 1 for each of its labels, or 0.")

    def loss(self, mask_logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        """The binary cross-entropy of `[batch, masks, labels]`, averaged over all three."""
        targets = labels.to(mask_logits.dtype) * (1 - smoothing) + smoothing / 2
        return functional.binary_cross_entropy_with_logits(mask_logits, targets[:, None].expand_as(mask_logits))

    def divergence(self, first: Tensor, second: Tensor) -> Tensor:
        return ((first.sigmoid() - second.sigmoid()) * (first - second)).mean()

    def fuse(self, mask_scores: Tensor) -> Tensor:
        return mask_scores.mean(1)

    def salience(self, logits: Tensor, background: int | None) -> Tensor:
        """`[windows, labels]`: a label is judged by the window that shows it best."""
        return SHARPNESS_OF_MAXIMUM * logits

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.float().sigmoid()

    def log_odds(self, logits: Tensor) -> Tensor:
        return logits

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Whether each row has each label."""
        return probabilities > 0.5

    def answer(self, probabilities: np.ndarray, labels: Sequence[Any]) -> Any:
        return [labels[index] for index in np.flatnonzero(self.decide(probabilities)).tolist()]

    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """That of the least sure of a row's decisions."""
        return np.maximum(probabilities, 1 - probabilities).min(-1)


Problem = SingleLabel | MultiLabel
SINGLE_LABEL, MULTI_LABEL = SingleLabel(), MultiLabel()
PROBLEMS: dict[str, Problem] = {SINGLE_LABEL.name: SINGLE_LABEL, MULTI_LABEL.name: MULTI_LABEL}

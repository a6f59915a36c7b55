"""What kind of answer a model gives. A problem owns the targets, the loss, the activation and the decision.

What follows the logits takes arrays, and torch is imported only for a loss, so that an export predicts without it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .errors import FewPromptError

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class SingleLabel:
    """Each row has exactly one of the labels."""

    name = "single_label_classification"
    activation = "softmax"

    def check_targets(self, labels: Tensor, rows: int, label_count: int) -> None:
        if labels.is_floating_point() or labels.numel() != rows:
            raise FewPromptError("labels must hold one whole number for each row: the id of its label.")

    def loss(self, mask_logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        """The cross-entropy of `[batch, masks, labels]`, averaged over rows and masks."""
        from torch.nn import functional

        targets = labels.repeat_interleave(mask_logits.shape[1])
        return functional.cross_entropy(mask_logits.flatten(0, 1), targets, label_smoothing=smoothing)

    def divergence(self, first: Tensor, second: Tensor) -> Tensor:
        """`KL(P1||P2) + KL(P2||P1)` of two sets of logits, averaged over rows and masks."""
        log_first, log_second = first.log_softmax(-1), second.log_softmax(-1)
        return ((log_first.exp() - log_second.exp()) * (log_first - log_second)).sum(-1).mean()

    def cross_entropy(self, logits: Tensor, target_logits: Tensor) -> Tensor:
        """Summed over `[rows, labels]`, against the targets' probabilities."""
        return -(target_logits.softmax(-1) * logits.log_softmax(-1)).sum()

    def fuse(self, mask_scores: Tensor) -> Tensor:
        """`[batch, masks, labels]` to `[batch, labels]`: the log of the masks' mean probability."""
        return mask_scores.log_softmax(-1).logsumexp(1) - math.log(mask_scores.shape[1])

    def margin(self, logits: Tensor) -> Tensor:
        """How far each row is from another answer."""
        best, second = logits.topk(2).values.unbind(-1)
        return best - second

    def swing(self, scores: Tensor) -> Tensor:
        """The most that adding these scores takes from a margin."""
        return scores.amax(-1) - scores.amin(-1)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        odds = np.exp(logits - logits.max(-1, keepdims=True))
        return odds / odds.sum(-1, keepdims=True)

    def log_odds(self, logits: np.ndarray, label: int) -> np.ndarray:
        """Of one label against all the others."""
        return logits[:, label] - np.logaddexp.reduce(np.delete(logits, label, 1), 1)

    def regret(self, logits: np.ndarray, other_logits: np.ndarray) -> np.ndarray:
        """By the first logits' own probabilities, the accuracy that each row loses by taking the other's answer."""
        chances = self.probabilities(logits)
        return chances.max(-1) - np.take_along_axis(chances, other_logits.argmax(-1)[..., None], -1)[..., 0]

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The id of each row's label."""
        return probabilities.argmax(-1)

    def spell(self, decision: np.ndarray, labels: Sequence[object]) -> Any:
        """One row's decision, in terms of the `labels`."""
        return labels[int(decision)]

    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.max(-1)


@dataclass(frozen=True)
class MultiLabel:
    """Each row has any number of the labels. The calibration puts every label's threshold at one half."""

    name = "multi_label_classification"
    activation = "sigmoid"

    def check_targets(self, labels: Tensor, rows: int, label_count: int) -> None:
        if labels.shape != (rows, label_count):
            raise FewPromptError(f"labels must hold {label_count} values for each row: 1 for each of its labels, or 0.")

    def loss(self, mask_logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        """The binary cross-entropy of `[batch, masks, labels]`, averaged over all three."""
        from torch.nn import functional

        targets = labels.to(mask_logits.dtype) * (1 - smoothing) + smoothing / 2
        return functional.binary_cross_entropy_with_logits(mask_logits, targets[:, None].expand_as(mask_logits))

    def divergence(self, first: Tensor, second: Tensor) -> Tensor:
        return ((first.sigmoid() - second.sigmoid()) * (first - second)).mean()

    def cross_entropy(self, logits: Tensor, target_logits: Tensor) -> Tensor:
        return (logits.logaddexp(0 * logits) - target_logits.sigmoid() * logits).sum()

    def fuse(self, mask_scores: Tensor) -> Tensor:
        return mask_scores.mean(1)

    def margin(self, logits: Tensor) -> Tensor:
        return logits.abs().amin(-1)

    def swing(self, scores: Tensor) -> Tensor:
        return scores.abs().amax(-1)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -logits))

    def log_odds(self, logits: np.ndarray, label: int) -> np.ndarray:
        return logits[:, label]

    def regret(self, logits: np.ndarray, other_logits: np.ndarray) -> np.ndarray:
        return (abs(2 * self.probabilities(logits) - 1) * ((logits > 0) != (other_logits > 0))).sum(-1)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Whether each row has each label."""
        return probabilities > 0.5

    def spell(self, decision: np.ndarray, labels: Sequence[object]) -> Any:
        return [labels[index] for index in np.flatnonzero(decision).tolist()]

    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """That of the least sure of a row's decisions."""
        return np.maximum(probabilities, 1 - probabilities).min(-1)


Problem = SingleLabel | MultiLabel
SINGLE_LABEL, MULTI_LABEL = SingleLabel(), MultiLabel()
PROBLEMS: dict[str, Problem] = {SINGLE_LABEL.name: SINGLE_LABEL, MULTI_LABEL.name: MULTI_LABEL}

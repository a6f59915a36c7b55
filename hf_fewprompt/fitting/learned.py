"""What each way of fitting label vectors returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor

from ..estimators.linear import Linear
from .weighing import Ensemble


@dataclass(frozen=True)
class Learned:
    ensemble: Ensemble  # Of the text readers.
    priors: Mapping[str, Tensor]  # The vectors that each reader started from, if unlabelled rows can refine it.
    probe: Tensor | None = None  # Beside the image tokens, in logits.
    shares: Mapping[str, float] = field(default_factory=dict)
    photo: Linear | None = None  # The photo reader's vectors, in logits.
    bias: Tensor | None = None  # With several labels, what puts each threshold at a logit of zero.
    unseen: Mapping[str, Tensor] = field(default_factory=dict)  # Each text reader's scores of rows not trained on.
    log_evidence: float = 0.0  # Of the labels, given the text readers' held-out scores.

"""R-Drop.

Eq. 19-21 of Shi et al., "Few-shot Sentiment Analysis Based on Adaptive Prompt Learning and Contrastive Learning".
"""

from torch import Tensor

from ..model.problem import SINGLE_LABEL, Problem


def rdrop_loss(
    first: Tensor, second: Tensor, labels: Tensor, alpha: float, smoothing: float = 0.0, problem: Problem = SINGLE_LABEL
) -> Tensor:
    """`NLL1 + NLL2 + alpha/2 * (KL(P1||P2) + KL(P2||P1))` for two dropout passes, averaged over rows and masks."""
    loss = problem.loss(first, labels, smoothing)  # With no weight there is no second pass.
    if alpha:
        loss = loss + problem.loss(second, labels, smoothing) + alpha / 2 * problem.divergence(first, second)
    return loss

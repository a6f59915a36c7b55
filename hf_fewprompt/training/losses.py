"""R-Drop.

Eq. 19-21 of Shi et al., "Few-shot Sentiment Analysis Based on Adaptive Prompt Learning and Contrastive Learning".
"""

from torch import Tensor

from ..model.problem import SINGLE_LABEL


def rdrop_loss(first: Tensor, second: Tensor, labels: Tensor, alpha: float, smoothing: float = 0.0) -> Tensor:
    """`NLL1 + NLL2 + alpha/2 * (KL(P1||P2) + KL(P2||P1))` for two dropout passes, averaged over rows and masks."""
    log_first, log_second = first.log_softmax(-1), second.log_softmax(-1)
    both_divergences = ((log_first.exp() - log_second.exp()) * (log_first - log_second)).sum(-1).mean()
    likelihoods = SINGLE_LABEL.loss(first, labels, smoothing) + SINGLE_LABEL.loss(second, labels, smoothing)
    return likelihoods + alpha / 2 * both_divergences

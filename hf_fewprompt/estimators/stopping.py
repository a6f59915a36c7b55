"""Early stopping: estimates a model's logits from its cheapest reader, and finds where that estimate is enough."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..model.problem import Problem
from .linear import minimize

# The accuracy that stopping may cost, as the whole model's own probabilities reckon it.
MAX_REGRET = 0.002
# The priors' standard deviations: on the log of the scale, and on each label's bias in logits.
SCALE_DEVIATION, BIAS_DEVIATION = 2.0, 0.5
# Fewer rows would not hold the rare disagreements, so more are simulated.
ENOUGH_ROWS, SIMULATED_ROWS = 200, 20_000
# Nor need they hold any close calls, so they never set a margin under this. With less, the regret passed
# its limit on a dev task.
MARGIN_FOR_FEW_ROWS = 1.5


class Stop(NamedTuple):
    scale: float
    bias: Tensor
    margin: float


def fit_stop(early: Tensor, whole: Tensor, offset: Tensor, problem: Problem) -> Stop:
    """It needs no labels.

    Args:
        early, whole: `[rows, labels]`, the cheapest reader's logits and all the readers', on rows not trained on.
        offset: What the calibration adds to either.
    """
    target = whole + offset

    def estimate(log_scale: Tensor, bias: Tensor) -> Tensor:
        return (SCALE_DEVIATION * log_scale).exp() * early + BIAS_DEVIATION * bias + offset

    def loss(log_scale: Tensor, bias: Tensor) -> Tensor:
        return problem.cross_entropy(estimate(log_scale, bias), target) + (log_scale.square() + bias.square().sum()) / 2

    log_scale, bias = minimize(loss, torch.zeros(()), torch.zeros(early.shape[1]))
    estimated = estimate(log_scale, bias)
    if are_few := len(estimated) < ENOUGH_ROWS:
        estimated, target = _simulated(estimated, target)
    margin = least_margin(problem.margin(estimated).numpy(), problem.regret(target.numpy(), estimated.numpy()))
    return Stop(
        float((SCALE_DEVIATION * log_scale).exp()), BIAS_DEVIATION * bias, max(margin, MARGIN_FOR_FEW_ROWS * are_few)
    )


def _simulated(estimated: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """A wild bootstrap: each estimate meets the other rows' errors, with either sign."""
    generator = torch.Generator().manual_seed(0)
    rows, others = torch.randint(len(estimated), (2, SIMULATED_ROWS), generator=generator)
    signs = 2 * torch.randint(2, (SIMULATED_ROWS, 1), generator=generator) - 1
    return estimated[rows], estimated[rows] + signs * (target - estimated)[others]


def least_margin(margins: np.ndarray, regrets: np.ndarray, budget: float = MAX_REGRET) -> float:
    """The lowest threshold at which the rows that stop cost no more than the `budget`, on average over all rows."""
    order = np.argsort(-margins, kind="stable")
    is_over = regrets[order].cumsum() > budget * len(order)
    return float(np.nextafter(margins[order[is_over.argmax()]], np.float32(np.inf))) if is_over.any() else 0.0

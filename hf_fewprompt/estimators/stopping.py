"""Early stopping: estimates a model's logits from its cheapest reader, and finds where that estimate is enough."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..model.problem import MULTI_LABEL, Problem
from .stacking import Prior, fit_stack

# The accuracy that stopping may cost, as the whole model's own probabilities reckon it.
MAX_REGRET = 0.003
PRIOR = Prior([1.0], own=2.0, shared=0.0, bias=0.5)
# Fewer rows would not hold the rare disagreements, so more are simulated.
ENOUGH_ROWS, SIMULATED_ROWS, MAX_SIMULATED_LOGITS = 200, 20_000, 2_000_000
# Nor need they hold any close calls, so at least this share of rows is taken to lie in each logit of margin.
CLOSE_CALLS = 0.25
LEAST_MARGIN = 0.5  # For a few rows that happen to show no error at all.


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
    target, is_multi_label = whole + offset, problem == MULTI_LABEL
    chances = torch.from_numpy(problem.probabilities(target.numpy()))
    scale, bias, _ = fit_stack(early[..., None], chances, PRIOR, offset, is_multi_label)
    estimated = scale * early + bias + offset
    least = 0.0
    if len(estimated) < ENOUGH_ROWS:
        least = max(LEAST_MARGIN, margin_for_errors(margin_errors(problem, estimated, target)))
        estimated, target = _simulated(estimated, target)
    margin = least_margin(problem.margin(estimated).numpy(), problem.regret(target.numpy(), estimated.numpy()))
    return Stop(float(scale), bias, max(margin, least))


def margin_errors(problem: Problem, first: Tensor, second: Tensor) -> np.ndarray:
    """How far each row's margin moves from the first logits to the second. It passes zero if the answer changes."""
    before, after = (problem.margin(logits).numpy() for logits in (first, second))
    return np.where(problem.regret(second.numpy(), first.numpy()) > 0, before + after, abs(before - after))


def margin_for_errors(errors: np.ndarray, budget: float = MAX_REGRET) -> float:
    """The least that keeps to the `budget` if the rows' margins are spread evenly, and meet errors like these."""
    margins = np.linspace(0, 1 / CLOSE_CALLS, 401, dtype=np.float32)
    return least_margin(margins, np.tanh((errors - margins[:, None]).clip(min=0) / 2).mean(1) / 2, budget)


def _simulated(estimated: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """A wild bootstrap: each estimate meets the other rows' errors, with either sign."""
    generator, count = torch.Generator().manual_seed(0), min(SIMULATED_ROWS, MAX_SIMULATED_LOGITS // target.shape[1])
    rows, others = torch.randint(len(estimated), (2, count), generator=generator)
    signs = 2 * torch.randint(2, (count, 1), generator=generator) - 1
    return estimated[rows], estimated[rows] + signs * (target - estimated)[others]


def least_margin(margins: np.ndarray, regrets: np.ndarray, budget: float = MAX_REGRET) -> float:
    """The lowest threshold at which the rows that stop cost no more than the `budget`, on average over all rows."""
    order = np.argsort(-margins, kind="stable")
    is_over = regrets[order].cumsum() > budget * len(order)
    return float(np.nextafter(margins[order[is_over.argmax()]], np.float32(np.inf))) if is_over.any() else 0.0

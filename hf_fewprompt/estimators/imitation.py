"""Ridge regressions to a teacher's scores. Each also gives every row's scores as if it had been left out."""

import torch
from torch import Tensor
from torch.nn import functional

from .linear import Linear, ridge_with_errors, standardized


def regress(features: Tensor, targets: Tensor, penalty: float) -> tuple[Linear, Tensor]:
    """From `[rows, features]` to `[rows, outputs]`. The features are centred, to a mean squared length of 1."""
    views, restore = standardized(features[:, None])
    points, centre = functional.pad(views[:, 0], (0, 1), value=1.0), targets.double().mean(0)
    weight, errors = ridge_with_errors(points, targets - centre, penalty)
    return restore(weight[:, :-1], weight[:, -1] + centre), (targets - errors).float()


def regress_on_kernel(kernel: Tensor, targets: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """Each row's weight for each output. The `kernel` is overwritten, since it is the largest thing in memory."""
    kernel.diagonal().add_(penalty)
    torch.cholesky_inverse(torch.linalg.cholesky(kernel.mT, out=kernel.mT), out=kernel.mT)
    weights = kernel @ targets
    return weights, targets - weights / kernel.diagonal()[:, None]

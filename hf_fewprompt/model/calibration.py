"""Turns the readers' summed scores into logits whose probabilities can be believed."""

import torch
from torch import Tensor, nn


class Calibration(nn.Module):
    """`scale * scores + bias + log_prior`. `fit` sets it once and last, and gradient descent never changes it.

    `scale` is the inverse temperature, `log_prior` holds a known mix of labels, and `bias` cancels the model's own
    lean on unlabelled rows of that mix.
    """

    scale: Tensor
    bias: Tensor
    log_prior: Tensor

    def __init__(self, labels: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(1))
        self.register_buffer("bias", torch.zeros(labels))
        self.register_buffer("log_prior", torch.zeros(labels))

    def forward(self, scores: Tensor) -> Tensor:
        return self.scale.float() * scores + self.bias.float() + self.log_prior.float()

"""Turns a timm backbone's pooled features into image tokens, and into a vote on the label."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class ImagePrompt(nn.Module):
    """`reshape(W * features + b)`, with `W` of low rank: a full one memorises a few dozen photos."""

    centre: Tensor
    probe: Tensor

    def __init__(self, feature_size: int, embedding_size: int, tokens: int, bottleneck: int, labels: int) -> None:
        super().__init__()
        self.tokens = tokens
        self.narrow = nn.Linear(feature_size, bottleneck, bias=False)
        self.output = nn.Linear(bottleneck, tokens * embedding_size)
        nn.init.normal_(self.narrow.weight, std=bottleneck**-0.5)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        # Both are fitted in closed form before training.
        self.register_buffer("centre", torch.zeros(feature_size))
        self.register_buffer("probe", torch.zeros(labels, feature_size))

    def standardize(self, features: Tensor) -> Tensor:
        """Unit vectors around the mean training photo, so that backbones of any scale behave alike."""
        return functional.normalize(features.to(self.centre.dtype) - self.centre, dim=-1, eps=1e-4)

    def forward(self, features: Tensor) -> Tensor:
        """`[batch, features]` to residuals `[batch, tokens, embedding]`."""
        residuals = self.output(self.narrow(self.standardize(features)))
        return residuals.reshape(-1, self.tokens, self.output.out_features // self.tokens)

    def vote(self, features: Tensor) -> Tensor:
        """The probe's class scores, `[batch, labels]`."""
        return functional.linear(self.standardize(features), self.probe)

"""Tells rows that are out of scope: far from every label, in another language, or gibberish."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from .configuration_fewprompt import FewPromptConfig
from .readers import Reading


def mean_states(reading: Reading, depths: Sequence[float]) -> Tensor:
    """`[rows, depths, features]`, each of unit length. A depth is a share of the encoder's, and a pair is one row."""
    states, is_real = reading.encoded["hidden_states"], reading.attention_mask[..., None]  # type: ignore[index]
    chosen = (states[min(int(depth * len(states)), len(states) - 1)] for depth in depths)
    sums = torch.stack([(layer.float() * is_real).sum(1) for layer in chosen], 1)
    return functional.normalize(sums.view(reading.scores.shape[0], -1, *sums.shape[1:]).sum(1), dim=-1)


def nearest_distances(states: Tensor, means: Tensor, usual: Tensor) -> Tensor:
    """`[rows, depths]`: the Mahalanobis distance to the nearest mean, under a covariance of low rank plus a constant.

    Args:
        means: `[depths, groups, features]`.
        usual: `[depths, rank, features]`, the directions in which examples vary, each as long as it is discounted.
    """
    points = states.transpose(0, 1)

    def squared_gaps(first: Tensor, second: Tensor) -> Tensor:
        return first.square().sum(-1)[..., None] - 2 * first @ second.transpose(1, 2) + second.square().sum(-1)[:, None]

    along = usual.transpose(1, 2)
    gaps = squared_gaps(points, means) - squared_gaps(points @ along, means @ along)
    return gaps.amin(-1).clamp(min=1e-8).sqrt().T


class Novelty(nn.Module):
    """The higher of two scores: the distance to the nearest label, and a probe of the wording. It holds no text."""

    means: Tensor
    usual: Tensor
    weight: Tensor
    bias: Tensor
    wording_weight: Tensor
    wording_bias: Tensor

    def __init__(self, config: FewPromptConfig) -> None:
        super().__init__()
        rules, size = config.rules, config.encoder_configs[0].hidden_size
        self.depths, self.wording_depth = rules["novelty_depths"], rules["novelty_wording_depth"]
        self.register_buffer("means", torch.zeros(len(self.depths), config.novelty_groups, size))
        self.register_buffer("usual", torch.zeros(len(self.depths), min(rules["novelty_rank"], size), size))
        self.register_buffer("weight", torch.zeros(len(self.depths), 1))
        self.register_buffer("bias", torch.zeros(1))
        if self.wording_depth is not None:
            self.register_buffer("wording_weight", torch.zeros(size, 1))
            self.register_buffer("wording_bias", torch.zeros(1))

    def forward(self, reading: Reading) -> Tensor:
        """`[rows, 1]`, from a reading with hidden states."""
        with torch.autocast(reading.scores.device.type, enabled=False):
            distances = nearest_distances(mean_states(reading, self.depths), self.means.float(), self.usual.float())
            score = distances @ self.weight.float() + self.bias.float()
            if self.wording_depth is None:
                return score
            wording = mean_states(reading, [self.wording_depth])[:, 0]
            return torch.maximum(score, wording @ self.wording_weight.float() + self.wording_bias.float())


def with_catch_all(logits: Tensor, lead: Tensor, catch_all: int) -> Tensor:
    """Puts the catch-all label at least `lead` ahead, even for a row that is unlike that label's examples."""
    is_catch_all = torch.arange(logits.shape[1], device=logits.device) == catch_all
    best_other = logits.masked_fill(is_catch_all, -1e4).amax(1, keepdim=True)
    return torch.where(is_catch_all, torch.maximum(logits, best_other + lead), logits)

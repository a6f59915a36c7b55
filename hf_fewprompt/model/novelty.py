"""Tells how far a row is from everything that the model learned from."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from .configuration_fewprompt import FewPromptConfig

DEPTHS = 2


def summary_of(hidden_states: Sequence[Tensor], attention_mask: Tensor, rows: int) -> Tensor:
    """`[rows, depths, features]`: the mean state halfway up the encoder, which shows the wording, and at its top."""
    chosen = (hidden_states[len(hidden_states) // 2], hidden_states[-1])
    sums = torch.stack([(states.float() * attention_mask[..., None]).sum(1) for states in chosen], 1)
    return functional.normalize(sums.view(rows, -1, *sums.shape[1:]).sum(1), dim=-1)


def nearest_distances(summaries: Tensor, means: Tensor, usual: Tensor) -> Tensor:
    """`[rows, depths]`: the Mahalanobis distance to the nearest mean, under a covariance of low rank plus a constant.

    Args:
        means: `[depths, groups, features]`.
        usual: `[depths, rank, features]`, the directions in which examples vary, each as long as it is discounted.
    """
    points = summaries.transpose(0, 1)

    def squared_gaps(first: Tensor, second: Tensor) -> Tensor:
        return first.square().sum(-1)[..., None] - 2 * first @ second.transpose(1, 2) + second.square().sum(-1)[:, None]

    along = usual.transpose(1, 2)
    gaps = squared_gaps(points, means) - squared_gaps(points @ along, means @ along)
    return gaps.amin(-1).clamp(min=1e-8).sqrt().T


class Novelty(nn.Module):
    """Holds the labels' mean vectors and no text. Its score is in standard deviations of the examples' own."""

    means: Tensor
    usual: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, config: FewPromptConfig) -> None:
        super().__init__()
        groups, feature_size = config.novelty_groups, config.encoder_configs[0].hidden_size
        self.register_buffer("means", torch.zeros(DEPTHS, groups, feature_size))
        self.register_buffer(
            "usual", torch.zeros(DEPTHS, min(config.rules["novelty_rank"], feature_size), feature_size)
        )
        self.register_buffer("weight", torch.zeros(DEPTHS, 1))
        self.register_buffer("bias", torch.zeros(1))

    def forward(self, summaries: Tensor) -> Tensor:
        """`[rows, depths, features]` to `[rows, 1]`."""
        with torch.autocast(summaries.device.type, enabled=False):
            distances = nearest_distances(summaries, self.means.float(), self.usual.float())
            return distances @ self.weight.float() + self.bias.float()


def with_catch_all(logits: Tensor, lead: Tensor, catch_all: int) -> Tensor:
    """Puts the catch-all label at least `lead` ahead, even for a row that is unlike that label's examples."""
    is_catch_all = torch.arange(logits.shape[1], device=logits.device) == catch_all
    best_other = logits.masked_fill(is_catch_all, -1e4).amax(1, keepdim=True)
    return torch.where(is_catch_all, torch.maximum(logits, best_other + lead), logits)

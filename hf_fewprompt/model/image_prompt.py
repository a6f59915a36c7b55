"""Image tokens, as in Zhou et al. and PVLM: a timm backbone's pooled features, projected into the prompt."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .configuration_fewprompt import FewPromptConfig
from .prompt_layout import Batch, Layout, PromptModule


class ImagePrompt(PromptModule):
    """`reshape(W * features + b)`, with `W` of low rank: a full one memorises a few dozen photos."""

    slot = "image"
    centre: Tensor
    probe: Tensor

    def __init__(self, config: FewPromptConfig, embedding_size: int, image_size: int) -> None:
        super().__init__()
        self.tokens, bottleneck = config.parsed_template.count(self.slot), config.image_bottleneck
        self.narrow = nn.Linear(image_size, bottleneck, bias=False)
        self.output = nn.Linear(bottleneck, self.tokens * embedding_size)
        nn.init.normal_(self.narrow.weight, std=bottleneck**-0.5)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        # Both are fitted in closed form before training.
        self.register_buffer("centre", torch.zeros(image_size))
        self.register_buffer("probe", torch.zeros(len(config.labels), image_size))

    def standardize(self, features: Tensor) -> Tensor:
        """Unit vectors around the mean training photo, so that backbones of any scale behave alike."""
        return functional.normalize(features.to(self.centre.dtype) - self.centre, dim=-1, eps=1e-4)

    def forward(self, layout: Layout, embed: nn.Embedding, batch: Batch) -> Tensor:
        if "image_features" not in batch:
            return embed.weight.new_zeros(self.tokens, embed.embedding_dim)
        residuals = self.output(self.narrow(self.standardize(batch["image_features"])))
        return residuals.reshape(-1, self.tokens, self.output.out_features // self.tokens)

    def vote(self, batch: Batch) -> Tensor | float:
        """A linear probe's scores, for the rows that have a photo."""
        if "image_features" not in batch:
            return 0.0
        votes = functional.linear(self.standardize(batch["image_features"]), self.probe)
        return (votes * batch["image_mask"][:, None])[:, None]

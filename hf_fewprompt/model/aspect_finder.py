"""The aspect finder's network: a semi-Markov CRF's scores for spans, from several layers of an encoder's states."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from .configuration_fewprompt import FewPromptConfig
from .packed_encoder import encode
from .prompt_layout import known_ids

# A token is scored as a span's first, as its last, as any of its own, as the one before it, and as the one after.
ROLES = 5


class AspectFinder(nn.Module):
    """`fit` sets its tensors last, and a `Trainer` never changes them."""

    weight: Tensor
    bias: Tensor
    length_bias: Tensor

    def __init__(self, config: FewPromptConfig) -> None:
        super().__init__()
        self.config, hidden_size = config, config.encoder_configs[-1].hidden_size
        self.register_buffer("weight", torch.zeros(ROLES, len(config.finder_layers) * hidden_size))
        self.register_buffer("bias", torch.zeros(ROLES))
        self.register_buffer("length_bias", torch.zeros(config.rules["finder_max_tokens"]))

    def features(self, encoder: PreTrainedModel, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """`[pieces, tokens, features]`."""
        ids = known_ids(self.config, input_ids)
        states = encode(encoder, {"input_ids": ids}, attention_mask, output_hidden_states=True)["hidden_states"]
        size = self.config.encoder_configs[-1].hidden_size
        return torch.cat([functional.layer_norm(states[n].float(), [size]) for n in self.config.finder_layers], -1)

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return span_scores(features, self.weight, self.bias, self.length_bias)


def span_scores(features: Tensor, weight: Tensor, bias: Tensor, length_bias: Tensor) -> Tensor:
    """`[pieces, first token, further tokens]`, whether or not a span can begin and end there."""
    first, last, inside, before, after = functional.linear(features, weight.float(), bias.float()).unbind(-1)
    sums, longest = inside.cumsum(1), len(length_bias)
    opening, closing = first + before.roll(1, 1) - (sums - inside), last + after.roll(-1, 1) + sums
    lasts = (torch.arange(features.shape[1])[:, None] + torch.arange(longest)).to(features.device)
    return opening[..., None] + functional.pad(closing, (0, longest))[:, lasts] + length_bias.float()

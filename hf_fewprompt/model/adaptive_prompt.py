"""The adaptive prompt layer: an LSTM encoder and decoder that write a prompt for each input.

Eq. 1-17 of Shi et al., "Few-shot Sentiment Analysis Based on Adaptive Prompt Learning and Contrastive Learning".
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .configuration_fewprompt import FewPromptConfig
from .prompt_layout import Batch, Layout, PromptModule

STRAIGHT_THROUGH_TEMPERATURE = 0.05


class AdaptivePrompt(PromptModule):
    slot = "adaptive"

    def __init__(self, config: FewPromptConfig, embedding_size: int, image_size: int) -> None:
        super().__init__()
        hidden_size, layers, bilinear = (
            config.prompt_hidden_size,
            config.adaptive_layers,
            config.adaptive_attention == "bilinear",
        )
        self.steps = config.parsed_template.count(self.slot)
        self.neutral_id, self.snaps_to_tokens = config.token_ids["neutral"], config.adaptive_output == "vocabulary"
        # A bottleneck: LSTMs as wide as the embeddings would not fit a light checkpoint.
        self.narrow = nn.Sequential(
            nn.LayerNorm(embedding_size, elementwise_affine=False), nn.Linear(embedding_size, hidden_size)
        )
        self.encoder = nn.LSTM(hidden_size, hidden_size, layers, batch_first=True)
        self.decoder = nn.ModuleList(
            nn.LSTMCell(2 * hidden_size if layer == 0 else hidden_size, hidden_size) for layer in range(layers)
        )
        self.bilinear = nn.Linear(hidden_size, hidden_size, bias=False) if bilinear else nn.Identity()
        self.output = nn.Linear(4 * hidden_size, embedding_size)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def attend(self, query: Tensor, states: Tensor, mask: Tensor) -> Tensor:
        """The context vector `[batch, hidden]`, by dot product (Eq. 15) or bilinearly (Eq. 16); zero for no text."""
        scores = (states * self.bilinear(query)[:, None]).sum(-1)
        weights = scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(-1) * mask
        return (weights[..., None] * states).sum(1)

    def forward(self, layout: Layout, embed: nn.Embedding, batch: Batch) -> Tensor:
        residuals, neutral = self.write(embed(layout.text_ids), layout.text_mask), embed.weight[self.neutral_id]
        return snap_to_tokens(neutral + residuals, embed.weight) - neutral if self.snaps_to_tokens else residuals

    def write(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        """Right-padded `[batch, tokens, embedding]` to residuals `[batch, steps, embedding]`."""
        # The LSTM runs one way, so padding on the right never reaches a real token's state.
        states, _ = self.encoder(self.narrow(embeddings))
        is_last = mask & (mask.long().cumsum(1) == mask.long().sum(1, keepdim=True))
        context = (states * is_last[..., None]).sum(1)
        memory = [(context, torch.zeros_like(context)) for _ in self.decoder]
        state = torch.zeros_like(context)
        combined = []
        for _ in range(self.steps):
            state = torch.cat([state, context], -1)
            for layer, cell in enumerate(self.decoder):
                memory[layer] = cell(state, memory[layer])
                state = memory[layer][0]
            context = self.attend(state, states, mask)
            combined.append(torch.cat([state, context, state + context, state * context], -1))
        return self.output(torch.stack(combined, 1))


def token_similarity(vectors: Tensor, vocabulary: Tensor) -> Tensor:
    """Cosine of each vector with each token's embedding."""
    return functional.normalize(vectors, dim=-1) @ functional.normalize(vocabulary, dim=-1).T


def snap_to_tokens(vectors: Tensor, vocabulary: Tensor) -> Tensor:
    """Eq. 17's argmax: the nearest token's embedding, with a softmax's gradient (straight-through)."""
    similarity = token_similarity(vectors, vocabulary.detach())
    nearest = functional.embedding(similarity.argmax(-1), vocabulary)
    if not similarity.requires_grad:
        return nearest
    blend = (similarity / STRAIGHT_THROUGH_TEMPERATURE).softmax(-1) @ vocabulary.detach()
    return nearest + (blend - blend.detach())

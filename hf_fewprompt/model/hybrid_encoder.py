"""The prompt encoder behind `{soft:n}`: a BiLSTM, self-attention and biaffine attention.

From Zhou et al., "Syntax-aware Hybrid prompt model for Few-shot multi-modal sentiment analysis".
"""

import torch
from torch import Tensor, nn

from .configuration_fewprompt import FewPromptConfig
from .prompt_layout import Batch, Layout, PromptModule


class SelfAttention(nn.Module):
    """Scaled dot-product attention over one sequence `[n, width]`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.scale = width**-0.5

    def forward(self, states: Tensor) -> Tensor:
        query, key, value = self.project(states).chunk(3, -1)
        return (query @ key.T * self.scale).softmax(-1) @ value


class BiaffineAttention(nn.Module):
    """Scores each pair of tokens for each relation type, and mixes the tokens by those scores.

    `g_ij = h_i' U1 h_j + U2 [h_i; h_j] + b`, `R = softmax(g)` over relations, `out_i = mean_j sum_k R_ijk W_k h_j`.
    """

    def __init__(self, width: int, relations: int, dropout: float) -> None:
        super().__init__()
        self.head = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Dropout(dropout))
        self.dependent = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Dropout(dropout))
        self.bilinear = nn.Parameter(torch.randn(relations, width, width) / width)
        self.linear = nn.Linear(2 * width, relations)
        self.values = nn.Parameter(torch.randn(relations, width, width) / width**0.5)

    def scores(self, states: Tensor) -> Tensor:
        """`g`, of shape `[n, n, relations]`."""
        heads, dependents = self.head(states), self.dependent(states)
        pairs = torch.cat(torch.broadcast_tensors(heads[:, None], dependents[None]), -1)
        return (heads @ self.bilinear @ dependents.T).permute(1, 2, 0) + self.linear(pairs)

    def forward(self, states: Tensor) -> Tensor:
        relations = self.scores(states).softmax(-1).permute(2, 0, 1)
        return (relations @ (states @ self.values.transpose(1, 2))).sum(0) / states.shape[0]


class HybridEncoder(PromptModule):
    """Reads the template's soft tokens and fixed words in order. With neither attention it is P-tuning's encoder."""

    slot = "soft"

    def __init__(self, config: FewPromptConfig, embedding_size: int, image_size: int) -> None:
        super().__init__()
        hidden_size, use_self_attention = config.prompt_hidden_size, config.use_self_attention
        relations, dropout = config.biaffine_relations, config.biaffine_dropout
        biaffine = BiaffineAttention(hidden_size, relations, dropout) if config.use_biaffine else None
        segments = config.parsed_template.fixed_ids(config.token_ids, config.template_ids)
        sequence = [(kind, token) for kind, ids in segments if kind in (self.slot, "words") for token in ids]
        self.sequence_ids = [token for _, token in sequence]
        self.soft_rows = [row for row, (kind, _) in enumerate(sequence) if kind == self.slot]
        # In series, biaffine attention reads the mix of BiLSTM and self-attention, and not the BiLSTM alone.
        self.serial = config.attention_arrangement == "serial"
        self.soft_embeddings = nn.Parameter(torch.randn(len(self.soft_rows), embedding_size))
        self.narrow = nn.Sequential(
            nn.LayerNorm(embedding_size, elementwise_affine=False), nn.Linear(embedding_size, hidden_size)
        )
        self.lstm = nn.LSTM(hidden_size, hidden_size, bidirectional=True, batch_first=True)
        self.join_directions = nn.Linear(2 * hidden_size, hidden_size)
        self.attention = SelfAttention(hidden_size) if use_self_attention else None
        self.mix = nn.Linear(2 * hidden_size, hidden_size) if use_self_attention else None
        self.biaffine = biaffine
        self.merge = nn.Sequential(nn.Linear(hidden_size * (2 if biaffine else 1), hidden_size), nn.GELU())
        self.output = nn.Linear(hidden_size, embedding_size)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, layout: Layout, embed: nn.Embedding, batch: Batch) -> Tensor:
        return self.encode(embed(torch.tensor([self.sequence_ids], device=layout.input_ids.device))[0])

    def encode(self, embeddings: Tensor) -> Tensor:
        """The sequence's embeddings `[n, embedding]` to residuals `[soft tokens, embedding]`."""
        rows = torch.tensor(self.soft_rows, device=embeddings.device)
        is_row = torch.arange(embeddings.shape[0], device=rows.device)[:, None] == rows
        sequence = embeddings + is_row.to(embeddings.dtype) @ self.soft_embeddings
        states = self.join_directions(self.lstm(self.narrow(sequence)[None])[0][0])
        mixed = states
        if self.attention is not None and self.mix is not None:
            mixed = self.mix(torch.cat([states, self.attention(states)], -1))
        if self.biaffine is not None:
            mixed = torch.cat([mixed, self.biaffine(mixed if self.serial else states)], -1)
        return self.output(self.merge(mixed))[rows]

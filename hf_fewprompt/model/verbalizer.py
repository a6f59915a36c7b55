"""Turns a reader's features into label scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .errors import FewPromptError
from .template import tokenize_words


class Verbalizer(nn.Module):
    """One trainable vector for each label."""

    def __init__(self, labels: int, feature_size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(labels, feature_size) * 0.02)
        self.bias = nn.Parameter(torch.zeros(labels))

    def forward(self, features: Tensor) -> Tensor:
        # In bf16, rounding is as large as the gap between close labels.
        with torch.autocast(features.device.type, enabled=False):
            return functional.linear(features.float(), self.weight.float(), self.bias.float())

    @torch.no_grad()
    def assign(self, weight: Tensor, bias: Tensor, centre: bool = True) -> None:
        """Sets the label vectors. `centre` drops what all labels share, which cancels in a softmax."""
        self.weight.copy_(weight - centre * weight.mean(0))
        self.bias.copy_(bias - centre * bias.mean())


def word_shares(tokenizer: Any, words: Sequence[str]) -> dict[int, float]:
    """Each token's share in a label: words count equally, and so do the tokens of one word."""
    shares: dict[int, float] = {}
    for word in words:
        ids = tokenize_words(tokenizer, " " + word)
        if not ids or tokenizer.unk_token_id in ids:
            raise FewPromptError(f"The label word {word!r} is not in the backbone's vocabulary; choose another.")
        for token in ids:
            shares[token] = shares.get(token, 0.0) + 1 / (len(ids) * len(words))
    return shares


@torch.no_grad()
def label_vectors(tokenizer: Any, decoder: Any, label_words: Mapping[str, Sequence[str]]) -> tuple[Tensor, Tensor]:
    """Clones the LM head's rows for each label's words. A label with no words gets a zero vector."""
    weight = torch.zeros(len(label_words), decoder.weight.shape[1])
    bias = torch.zeros(len(label_words))
    seen: dict[frozenset[tuple[int, float]], str] = {}
    for row, (label, words) in enumerate(label_words.items()):
        shares = word_shares(tokenizer, words)
        twin = seen.setdefault(frozenset((token, round(share, 6)) for token, share in shares.items()), label)
        if shares and twin != label:
            raise FewPromptError(
                f"The labels {twin!r} and {label!r} cannot be told apart: their words have the same tokens. "
                "Give them different label words."
            )
        for token, share in shares.items():
            weight[row] += share * decoder.weight[token].float().cpu()
            if decoder.bias is not None:
                bias[row] += share * decoder.bias[token].float().cpu()
    return weight, bias

"""The sentence reader: a sentence encoder's vector for the whole row, against one vector for each label."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .readers import Reader, Reading, encode

# What a label's own name scores at the start. It only sets the scale of a new model's logits.
NAME_SCORE = 8.0


class SentenceReader(Reader):
    def __init__(self, labels: int, feature_size: int, pooling: str) -> None:
        super().__init__(labels, feature_size)
        self.pooling = pooling

    def forward(self, encoder: nn.Module, input_ids: Tensor, attention_mask: Tensor, **outputs: bool) -> Reading:
        encoded = encode(encoder, input_ids=input_ids, attention_mask=attention_mask, **outputs)
        states = encoded[0].float()
        pooled = states[:, 0] if self.pooling == "cls" else (states * attention_mask[..., None]).sum(1)
        features = functional.normalize(pooled, dim=-1)[:, None]
        return Reading(features, self.verbalizer(features), encoded)

    def start_from_names(self, names: Tensor, is_named: Tensor) -> None:
        """`names` are the features of the labels' names. A label whose name says nothing starts between the others."""
        centre = names[is_named].mean(0) if is_named.any() else torch.zeros_like(names[0])
        directions = (names - centre) * is_named[:, None]
        weight = NAME_SCORE * directions / directions.square().sum(1).max().clamp(min=1e-6)
        self.verbalizer.assign(weight, -weight @ centre)

"""The sentence reader: a sentence encoder's vector for the whole row, against one vector for each label."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from .configuration_fewprompt import FewPromptConfig
from .readers import NAME_SCORE, Reader, Reading, encode

USUAL_DISTANCE = 0.5  # Between two unit vectors; `fit` replaces it with the examples' own.


class SentenceReader(Reader):
    def __init__(self, config: FewPromptConfig) -> None:
        super().__init__(len(config.labels), config.sentence_config.hidden_size, len(config.finer_labels))
        self.pooling = config.sentence_pooling

    def forward(self, encoder: nn.Module, input_ids: Tensor, attention_mask: Tensor, **outputs: bool) -> Reading:
        """For a pair, `[batch, 2, tokens]`, the features are the two vectors' distance along each dimension."""
        is_pair, attention_mask = input_ids.ndim == 3, attention_mask.flatten(0, -2)
        encoded = encode(encoder, input_ids=input_ids.flatten(0, -2), attention_mask=attention_mask, **outputs)
        states = encoded[0].float()
        pooled = states[:, 0] if self.pooling == "cls" else (states * attention_mask[..., None]).sum(1)
        features = functional.normalize(pooled, dim=-1)[:, None]
        if is_pair:
            features = (features[0::2] - features[1::2]).abs()
        return Reading(features, self.verbalizer(features), encoded, attention_mask)

    def start_from_relations(self, relations: Sequence[int | None]) -> None:
        """Texts that agree (1) lie closer together than those that do not."""
        closeness = torch.tensor([float(sign == 1) for sign in relations])
        weight = (
            -NAME_SCORE * closeness[:, None].expand_as(self.verbalizer.weight) / self.verbalizer.weight.shape[1] ** 0.5
        )
        self.verbalizer.assign(weight, NAME_SCORE * USUAL_DISTANCE * closeness)

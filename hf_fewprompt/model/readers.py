"""A reader is an encoder's features and one vector for each label. A model adds up its readers' scores."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from .errors import FewPromptError
from .verbalizer import Verbalizer

# What a label's own name scores at the start. It only sets the scale of a new model's logits.
NAME_SCORE = 8.0


class Reading(NamedTuple):
    """The prompt reader reads at each of its masks, and the others in one place."""

    features: Tensor  # [batch, places, features]
    scores: Tensor  # [batch, places, labels]
    encoded: BaseModelOutput
    attention_mask: Tensor | None = None  # Of the encoder's own tokens.


class Reader(nn.Module):
    """Holds what a task adds to an encoder. The encoder stays outside, so that several tasks can share it."""

    def __init__(self, labels: int, feature_size: int, finer_labels: int = 0) -> None:
        super().__init__()
        self.verbalizer = Verbalizer(labels, feature_size)
        self.finer = Reader(finer_labels, feature_size) if finer_labels else None

    def start_from_names(self, names: Tensor, is_named: Tensor) -> None:
        """`names` are the features of the labels' names. A label whose name says nothing starts between the others."""
        centre = names[is_named].mean(0) if is_named.any() else torch.zeros_like(names[0])
        directions = (names - centre) * is_named[:, None]
        weight = NAME_SCORE * directions / directions.square().sum(1).max().clamp(min=1e-6)
        self.verbalizer.assign(weight, -weight @ centre)


def encode(encoder: nn.Module, output_attentions: bool = False, **inputs: Tensor | bool) -> BaseModelOutput:
    if output_attentions and encoder.config._attn_implementation != "eager":  # type: ignore[union-attr]
        raise FewPromptError('output_attentions needs eager attention: call model.set_attn_implementation("eager").')
    return encoder(**inputs, output_attentions=output_attentions)

"""A reader is an encoder's features and one vector for each label. A model adds up its readers' scores."""

from typing import NamedTuple

from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from .errors import FewPromptError
from .verbalizer import Verbalizer

# Each reader's attribute of the model, and that of its published encoder, from the cheapest to the dearest.
ENCODERS = {"sentence": "sentence_model", "prompt": "language_model"}


class Reading(NamedTuple):
    """The prompt reader reads at each of its masks, and the sentence reader in one place."""

    features: Tensor  # [batch, places, features]
    scores: Tensor  # [batch, places, labels]
    encoded: BaseModelOutput


class Reader(nn.Module):
    """Holds what a task adds to an encoder. The encoder stays outside, so that several tasks can share it."""

    def __init__(self, labels: int, feature_size: int) -> None:
        super().__init__()
        self.verbalizer = Verbalizer(labels, feature_size)


def encode(encoder: nn.Module, output_attentions: bool = False, **inputs: Tensor | bool) -> BaseModelOutput:
    if output_attentions and encoder.config._attn_implementation != "eager":  # type: ignore[union-attr]
        raise FewPromptError('output_attentions needs eager attention: call model.set_attn_implementation("eager").')
    return encoder(**inputs, output_attentions=output_attentions)

"""Runs any masked LM's head at the mask positions only, and stops short of its vocabulary-wide last layer."""

import copy
from typing import Any

from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from .readers import encode


class _GivenStates(nn.Module):
    """Stands in for the encoder, and hands on the states that it is given."""

    def forward(self, *args: Any, inputs_embeds: Any, **kwargs: Any) -> BaseModelOutput:
        return BaseModelOutput(last_hidden_state=inputs_embeds)


def _with_stand_ins(module: nn.Module, stand_ins: dict[nn.Module, nn.Module]) -> nn.Module:
    """A view of `module` that shares its parameters. Unlike a temporary hook, it is safe across threads."""
    if module in stand_ins:
        return stand_ins[module]
    if not module._modules:
        return module
    view = copy.copy(module)
    view.__dict__.pop("forward", None)  # accelerate binds this to the original.
    view._modules = {name: child and _with_stand_ins(child, stand_ins) for name, child in module._modules.items()}
    return view


def head_features(masked_lm: Any, states: Tensor) -> Tensor:
    """What the LM head would multiply by its word vectors, for encoder states `[batch, masks, hidden]`."""
    stand_ins = {masked_lm.base_model: _GivenStates(), masked_lm.get_output_embeddings(): nn.Identity()}
    return _with_stand_ins(masked_lm, stand_ins)(inputs_embeds=states)[0]


def mask_features(
    masked_lm: Any, embeddings: Tensor, attention_mask: Tensor, positions: Tensor, **outputs: bool
) -> tuple[Tensor, BaseModelOutput]:
    """Encodes `[batch, length, embedding]`. Returns the head's features at `positions`, and the encoder's output.

    `outputs` are `output_hidden_states` and `output_attentions`.
    """
    encoded = encode(masked_lm.base_model, inputs_embeds=embeddings, attention_mask=attention_mask.long(), **outputs)
    states = encoded[0].gather(1, positions[..., None].expand(-1, -1, encoded[0].shape[-1]))
    return head_features(masked_lm, states), encoded

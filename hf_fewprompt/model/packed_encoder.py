"""Runs an encoder of BERT's design on a batch's real tokens alone. Only attention sees the rows side by side."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

BERT_LIKE = ("bert", "roberta", "xlm-roberta", "camembert")

# By the number of layers read. Each is given the rows' mean states, and says which rows must go on.
Stops = Mapping[int, Callable[[Tensor], Tensor]]


def _ranks(is_kept: Tensor) -> Tensor:
    """Each entry's place among those that are kept. One that is not takes a neighbour's."""
    return (is_kept.long().cumsum(0) - 1).clamp(min=0)


class Packed(NamedTuple):
    """The states of the rows that are still being read, end to end."""

    states: Tensor  # [tokens, hidden]
    is_real: Tensor  # [rows, width]
    sources: Tensor  # [tokens]: each token's place among the `rows * width`.
    places: Tensor  # [rows, width]: each place's token.
    rows: Tensor  # [rows]: each row's place in the batch.
    owners: Tensor  # [batch]: the reverse. A row that has left is given another's states.

    @classmethod
    def of(cls, padded: Tensor, is_real: Tensor, rows: Tensor, owners: Tensor) -> Self:
        sources, places = is_real.flatten().nonzero()[:, 0], _ranks(is_real.flatten()).view_as(is_real)
        return cls(padded.flatten(0, 1).index_select(0, sources), is_real, sources, places, rows, owners)

    def padded(self, only_at: Tensor | None = None) -> Tensor:
        """`[batch, width, hidden]`, or the states at some places of each row."""
        places = self.places.index_select(0, self.owners)
        return functional.embedding(places if only_at is None else places.gather(1, only_at), self.states)

    def mean(self, only_at: Tensor | None) -> Tensor:
        """`[batch, hidden]`, over each row's tokens or over some places."""
        if only_at is not None:
            return self.padded(only_at).float().mean(1)
        shares = self.is_real.index_select(0, self.owners)[..., None].float()
        return (self.padded() * shares).sum(1) / shares.sum(1)

    def keeping(self, goes_on: Tensor) -> Self:
        """Some of the batch's rows. One always stays, since a graph cannot run on none."""
        is_kept = goes_on.index_select(0, self.rows)
        is_kept = is_kept | ((is_kept.long().sum() == 0) & (self.rows == self.rows[-1]))
        kept, owners = is_kept.nonzero()[:, 0], _ranks(is_kept).index_select(0, self.owners)
        places, is_real, rows = (part.index_select(0, kept) for part in (self.places, self.is_real, self.rows))
        return self.of(functional.embedding(places, self.states), is_real, rows, owners)

    def through(self, layer: Any, only_at: Tensor | None = None) -> Self:
        """After one more layer. With `only_at`, `[batch, count]`, the rows then hold only those places."""
        own, states, after = layer.attention.self, self.states, self
        count, size = own.num_attention_heads, own.attention_head_size
        if only_at is not None:
            places = self.places.gather(1, only_at.index_select(0, self.rows))
            after = self.of(functional.embedding(places, states), places >= 0, self.rows, self.owners)

        def heads(projection: nn.Module, packed: Packed) -> Tensor:
            """`[rows, heads, width, size]`, in one copy."""
            places = packed.places[:, None] * count + torch.arange(count, device=states.device)[:, None]
            return functional.embedding(places, projection(packed.states).view(-1, size))

        query, key, value = heads(own.query, after), heads(own.key, self), heads(own.value, self)
        mask = (self.is_real[:, None, None].to(query.dtype) - 1) * 1e4
        dropout = own.dropout.p if own.training else 0.0
        context = functional.scaled_dot_product_attention(query, key, value, mask, dropout, scale=size**-0.5)
        context = context.transpose(1, 2).reshape(-1, count * size).index_select(0, after.sources)
        states = layer.attention.output(context, after.states)
        return after._replace(states=layer.output(layer.intermediate(states), states))


def can_pack(encoder: PreTrainedModel) -> bool:
    is_worthwhile = not encoder.training or encoder.device.type == "cpu"  # A GPU is idle on a training batch anyway.
    return encoder.config.model_type in BERT_LIKE and not encoder.config.is_decoder and is_worthwhile


def encode(
    encoder: PreTrainedModel,
    inputs: Mapping[str, Tensor],
    is_real: Tensor,
    only_at: Tensor | None = None,
    stops: Stops | None = None,
    **outputs: bool,
) -> BaseModelOutput:
    """What any encoder gives for the real tokens. With `only_at`, `[batch, count]`, the last states are those places'.

    Only an encoder that can be packed skips padding, the rest of its last layer, and the rows that `stops` let go.
    """
    base: Any = encoder.base_model
    if not can_pack(base) or outputs.get("output_attentions"):
        encoded = base(**inputs, attention_mask=is_real.long(), **outputs)
        if only_at is not None:
            encoded.last_hidden_state = encoded[0].gather(1, only_at[..., None].expand(-1, -1, encoded[0].shape[-1]))
        return encoded
    rows, keeps_all = _ranks(torch.ones_like(is_real[:, 0])), outputs.get("output_hidden_states")
    packed, hidden = Packed.of(base.embeddings(**inputs), is_real != 0, rows, rows), []
    for done, layer in enumerate(base.encoder.layer):
        hidden += [packed.padded()] if keeps_all else []
        if stops and done in stops:
            packed = packed.keeping(stops[done](packed.mean(only_at)))
        step = partial(packed.through, layer, None if keeps_all or done + 1 < len(base.encoder.layer) else only_at)
        packed = checkpoint(step, use_reentrant=False) if layer.training and layer.gradient_checkpointing else step()
    if not keeps_all:
        return BaseModelOutput(packed.padded())  # type: ignore[arg-type]
    return BaseModelOutput(packed.padded(only_at), (*hidden, packed.padded()))  # type: ignore[arg-type]

"""Lays the template out around plain `input_ids`, for prompt modules to fill. Its tensor operations export to ONNX."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from .configuration_fewprompt import FewPromptConfig
from .template import VECTOR_SLOTS

Batch = Mapping[str, Tensor]


class Layout(NamedTuple):
    """A batch of filled templates, right-padded. Vector slots hold the neutral token."""

    input_ids: Tensor  # [batch, length]
    attention_mask: Tensor  # [batch, length]
    positions: dict[str, Tensor]  # For "mask" and each vector slot, [batch, count]; -1 where it is left out.
    text_ids: Tensor  # [batch, text length]: the text as truncated, right-padded.
    text_mask: Tensor


class PromptModule(nn.Module):
    """Fills one kind of vector slot. A subclass takes the config, and the sizes of embeddings and of image features."""

    slot: ClassVar[str]  # Its name in a template, and the prompt reader's attribute for it.

    def forward(self, layout: Layout, embed: nn.Embedding, batch: Batch) -> Tensor:
        """`[batch, vectors, embedding]`, or the same for every row, to add to the neutral token. They start at zero."""
        raise NotImplementedError

    def vote(self, batch: Batch) -> Tensor | float:
        """What it adds to the scores `[batch, masks, labels]` directly."""
        return 0.0


class _Piece(NamedTuple):
    kind: str
    ids: Tensor
    keep: Tensor


def known_ids(config: FewPromptConfig, input_ids: Tensor) -> Tensor:
    """Ids from "first_added" on are characters that only the sentence encoder knows."""
    tokens = config.token_ids
    return (
        input_ids.masked_fill(input_ids >= tokens["first_added"], tokens["unknown"])
        if "first_added" in tokens
        else input_ids
    )


def lay_out(config: FewPromptConfig, batch: Batch) -> Layout:
    """Lays out every slot at full width, then closes the gaps."""
    input_ids, real, has_image = known_ids(config, batch["input_ids"]), batch["attention_mask"], batch["image_mask"]
    tokens = config.token_ids
    is_sep = real & (input_ids == tokens["sep"])
    in_text = real & ~is_sep & (input_ids != tokens["start"])
    in_second = in_text & (is_sep.long().cumsum(1) > 0)
    template = config.parsed_template
    if template.count("aspect") or template.count("text_pair"):
        in_text = in_text & ~in_second
    second_room = config.spec.room - 1 if template.count("text_pair") else config.max_aspect_length
    in_second = in_second & (in_second.long().cumsum(1) <= second_room)

    def constant(kind: str, ids: list[int], shown: Tensor) -> _Piece:
        row = torch.tensor([ids], dtype=torch.long, device=input_ids.device) + torch.zeros_like(input_ids[:, :1])
        return _Piece(kind, row, shown[:, None] & (row >= 0))

    always = torch.ones_like(has_image)
    pieces: list[_Piece] = []
    for kind, ids in template.fixed_ids(tokens, config.template_ids):
        if kind == "text":
            text_index = len(pieces)
        elif kind in ("aspect", "text_pair"):
            pieces.append(_Piece(kind, input_ids, in_second))
            if kind == "aspect" and config.empty_aspect_ids:
                pieces.append(constant(kind, config.empty_aspect_ids, in_second.long().sum(1) == 0))
        elif ids:
            pieces.append(constant(kind, ids, has_image if kind == "image" else always))
    room = config.max_length - torch.cat([piece.keep for piece in pieces], 1).long().sum(1, keepdim=True)
    in_text = in_text & (in_text.long().cumsum(1) <= room)
    pieces.insert(text_index, _Piece("text", input_ids, in_text))

    found: dict[str, list[Tensor]] = {}
    used = torch.zeros_like(room)
    for piece in pieces:
        count = piece.keep.long().cumsum(1)
        if piece.kind in ("mask", *VECTOR_SLOTS):
            found.setdefault(piece.kind, []).append(torch.where(piece.keep, used + count - 1, -1))
        used = used + count[:, -1:]
    all_ids, keep = (torch.cat(parts, 1) for parts in ([p.ids for p in pieces], [p.keep for p in pieces]))
    return Layout(
        *_close_gaps(all_ids, keep, tokens["pad"]),
        {kind: torch.cat(parts, 1) for kind, parts in found.items()},
        *_close_gaps(input_ids, in_text, tokens["pad"]),
    )


def _close_gaps(ids: Tensor, keep: Tensor, pad_id: int) -> tuple[Tensor, Tensor]:
    """Moves the kept ids to the left, and trims the batch to its longest row (one column at least)."""
    rank = keep.long().cumsum(1)
    lengths = rank[:, -1:]
    # Dropped ids all land in a spare first column.
    canvas = torch.full_like(torch.cat([lengths, ids], 1), pad_id).scatter(1, rank * keep.long(), ids)
    columns = torch.arange(lengths.max().clamp(min=1), device=ids.device)  # type: ignore[call-overload]
    return canvas.index_select(1, columns + 1), columns < lengths

"""Finds the aspects in a text: a semi-Markov CRF over spans of tokens, on several layers of an encoder's states."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from .configuration_fewprompt import FewPromptConfig
from .encoding import batches_by_length, padded
from .prompt_layout import known_ids
from .windows import Windows

# A token is scored as a span's first, as its last, as any of its own, as the one before it, and as the one after.
ROLES = 5
IMPOSSIBLE = -1e4
# Two letters or digits with no space between them are one word, except in scripts that have no spaces.
_INSIDE_A_WORD = re.compile(r"[^\W_\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{2}")
_UNREADABLE = re.compile("[\0\ufeff\xa0\ud800-\udfff]")


class Piece(NamedTuple):
    """A window of a text, with its start and separator tokens."""

    row: int
    ids: list[int]
    offsets: list[tuple[int, int]]  # Each token's characters in the text; (0, 0) if it has none.
    can_start: list[bool]
    can_end: list[bool]


class AspectFinder(nn.Module):
    """`fit` sets its tensors last, and a `Trainer` never changes them."""

    weight: Tensor
    bias: Tensor
    length_bias: Tensor

    def __init__(self, config: FewPromptConfig) -> None:
        super().__init__()
        self.config, hidden_size = config, config.encoder_configs[-1].hidden_size
        self.register_buffer("weight", torch.zeros(ROLES, len(config.finder_layers) * hidden_size))
        self.register_buffer("bias", torch.zeros(ROLES))
        self.register_buffer("length_bias", torch.zeros(config.rules["finder_max_tokens"]))

    def features(self, encoder: PreTrainedModel, pieces: Sequence[Piece]) -> Iterator[tuple[list[Piece], Tensor]]:
        """Batches of the pieces, each with its tokens' features `[pieces, tokens, features]`."""
        for rows in batches_by_length([len(piece.ids) for piece in pieces]):
            inputs = padded([pieces[n].ids for n in rows], self.config.token_ids["pad"]).values()
            ids, is_real = (torch.as_tensor(values, device=encoder.device) for values in inputs)
            states = encoder.base_model(
                known_ids(self.config, ids), attention_mask=is_real, output_hidden_states=True
            ).hidden_states
            chosen = [functional.layer_norm(states[n].float(), states[n].shape[-1:]) for n in self.config.finder_layers]
            yield [pieces[n] for n in rows], torch.cat(chosen, -1)

    def forward(self, encoder: PreTrainedModel, pieces: Sequence[Piece]) -> dict[int, list[tuple[int, int]]]:
        """For each row that has aspects, their characters' ranges, in order and without overlaps."""
        likely = []
        for batch, features in self.features(encoder, pieces):
            with torch.autocast(features.device.type, enabled=False):
                roles = functional.linear(features, self.weight.float(), self.bias.float()).cpu()
                chances = span_probabilities(span_scores(roles, self.length_bias.float().cpu(), batch))
            for n, first, more in (chances > self.config.rules["finder_min_probability"]).nonzero().tolist():
                start, end = batch[n].offsets[first][0], batch[n].offsets[first + more][1]
                likely.append((-float(chances[n, first, more]), batch[n].row, start, end))
        found: dict[int, list[tuple[int, int]]] = {}
        for _, row, start, end in sorted(likely):
            if all(end <= left or start >= right for left, right in found.setdefault(row, [])):
                found[row].append((start, end))
        return {row: sorted(spans) for row, spans in found.items()}


def pieces_of(texts: Sequence[str], tokenizer: PreTrainedTokenizerFast, config: FewPromptConfig) -> list[Piece]:
    """The texts are not cleaned, beyond what keeps every character in its place."""
    readable = [_UNREADABLE.sub(" ", text) for text in texts]
    encoded = tokenizer(readable, add_special_tokens=False, return_offsets_mapping=True, verbose=False) if texts else {}
    spec, pieces = config.spec, []
    for row, text in enumerate(readable):
        ids, offsets = encoded["input_ids"][row], [_stripped(text, *span) for span in encoded["offset_mapping"][row]]
        for window in Windows(spec).cover(min(len(ids), spec.limit), spec.room):
            spans = [(0, 0), *offsets[window], (0, 0)]
            is_border = [{side for side in span if not _is_inside_a_word(text, side)} for span in spans]
            # The bytes of one character may be several tokens, which share its offsets.
            can_start = [s < e and s in is_border[n] and spans[n - 1][1] <= s for n, (s, e) in enumerate(spans)]
            can_end = [s < e and e in is_border[n] and spans[n + 1][1] != e for n, (s, e) in enumerate(spans)]
            pieces.append(
                Piece(row, [spec.token_ids["start"], *ids[window], spec.token_ids["sep"]], spans, can_start, can_end)
            )
    return pieces


def _stripped(text: str, start: int, end: int) -> tuple[int, int]:
    token = text[start:end]
    return (end - len(token.lstrip()), start + len(token.rstrip())) if token.strip() else (0, 0)


def _is_inside_a_word(text: str, place: int) -> bool:
    return place > 0 and _INSIDE_A_WORD.match(text, place - 1) is not None


def span_scores(roles: Tensor, length_bias: Tensor, pieces: Sequence[Piece]) -> Tensor:
    """From `[pieces, tokens, roles]` to `[pieces, first token, further tokens]`. A token outside all spans scores 0."""
    first, last, inside, before, after = roles.unbind(-1)
    width = roles.shape[1]
    ends = (torch.arange(width)[:, None] + torch.arange(len(length_bias))).clamp(max=width - 1)
    sums = inside.cumsum(1)
    opening, closing = first + before.roll(1, 1) - (sums - inside), last + after.roll(-1, 1) + sums
    can_start, can_end = (
        torch.tensor([flags + [False] * (width - len(flags)) for flags in side])
        for side in ([piece.can_start for piece in pieces], [piece.can_end for piece in pieces])
    )
    scores = opening[..., None] + closing[:, ends] + length_bias
    return scores.masked_fill(~(can_start[..., None] & can_end[:, ends]), IMPOSSIBLE)


def log_totals(scores: Tensor) -> Tensor:
    """`[pieces, tokens + 1]`: the log of the summed weight of all ways to mark spans from each token on."""
    totals = [scores.new_zeros(len(scores))] * (longest := scores.shape[2])
    for token in reversed(range(scores.shape[1])):
        ahead = torch.stack(totals[:longest], 1)
        totals.insert(0, torch.cat([ahead[:, :1], scores[:, token] + ahead], 1).logsumexp(1))
    return torch.stack(totals[: scores.shape[1] + 1], 1)


def span_probabilities(scores: Tensor) -> Tensor:
    """Each span's marginal probability, by the forward-backward algorithm."""
    width, longest = scores.shape[1:]
    ahead = functional.pad(log_totals(scores), (0, longest))
    behind = functional.pad(torch.full_like(ahead[:, 1:], -math.inf), (1, 0))
    for token in range(width):
        reached = behind[:, token + 1 : token + 1 + longest]
        reached.copy_(torch.logaddexp(reached, behind[:, token, None] + scores[:, token]))
        reached[:, 0] = torch.logaddexp(reached[:, 0], behind[:, token])
    after = torch.arange(width)[:, None] + torch.arange(longest) + 1
    return (behind[:, :width, None] + scores + ahead[:, after] - ahead[:, :1, None]).exp()

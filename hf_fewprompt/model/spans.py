"""Cuts texts into pieces for the aspect finder, and decodes its scores into spans. It needs no torch."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .encoding import CHARACTERS_PER_TOKEN, Arrays, RowEncoder, batches_by_length, padded
from .windows import Windows

# Two letters or digits with no space between them are one word, except in scripts that have no spaces.
_INSIDE_A_WORD = re.compile(r"[^\W_\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{2}")
_UNREADABLE = re.compile("[\0\ufeff\xa0\ud800-\udfff]")

Span = tuple[int, int]


class Piece(NamedTuple):
    """A window of a text, with its start and separator tokens."""

    row: int
    ids: list[int]
    offsets: list[Span]  # Each token's characters in the text; (0, 0) if it has none.
    can_start: list[bool]
    can_end: list[bool]


def pieces_of(texts: Sequence[str], encoder: RowEncoder) -> list[Piece]:
    """The texts are not cleaned, beyond what keeps every character in its place."""
    spec, pieces = encoder.spec, []
    readable = [_UNREADABLE.sub(" ", text[: CHARACTERS_PER_TOKEN * spec.limit]) for text in texts]
    for row, (text, encoded) in enumerate(zip(readable, encoder.bare_tokens(readable) if texts else [], strict=True)):
        ids, offsets = encoded.ids, [_stripped(text, *span) for span in encoded.offsets]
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


def _stripped(text: str, start: int, end: int) -> Span:
    token = text[start:end]
    return (end - len(token.lstrip()), start + len(token.rstrip())) if token.strip() else (0, 0)


def _is_inside_a_word(text: str, place: int) -> bool:
    return place > 0 and _INSIDE_A_WORD.match(text, place - 1) is not None


def in_batches(pieces: Sequence[Piece], pad_id: int) -> Iterator[tuple[list[Piece], Arrays]]:
    for rows in batches_by_length([len(piece.ids) for piece in pieces]):
        yield [pieces[n] for n in rows], padded([pieces[n].ids for n in rows], pad_id)


def span_probabilities(scores: np.ndarray, pieces: Sequence[Piece]) -> tuple[np.ndarray, np.ndarray]:
    """The forward-backward algorithm, on `[pieces, first token, further tokens]`. A token outside all spans scores 0.

    Returns each span's marginal probability, and for each piece the log of the summed weight of all ways to mark it.
    """
    count, width, longest = scores.shape
    lasts, (can_start, can_end) = (
        np.arange(width)[:, None] + range(longest),
        np.zeros((2, count, width + longest), bool),
    )
    for n, piece in enumerate(pieces):
        can_start[n, : len(piece.ids)], can_end[n, : len(piece.ids)] = piece.can_start, piece.can_end
    scores = np.where(can_start[:, :width, None] & can_end[:, lasts], scores, -np.inf)
    ahead, behind = np.zeros(can_end.shape), np.full(can_end.shape, -np.inf)
    behind[:, 0] = 0
    for token in reversed(range(width)):
        rest = ahead[:, token + 1 : token + 1 + longest]
        ahead[:, token] = np.logaddexp(rest[:, 0], np.logaddexp.reduce(scores[:, token] + rest, 1))
    for token in range(width):
        reached = behind[:, token + 1 : token + 1 + longest]
        reached[:] = np.logaddexp(reached, behind[:, token, None] + scores[:, token])
        reached[:, 0] = np.logaddexp(reached[:, 0], behind[:, token])
    return np.exp(behind[:, :width, None] + scores + ahead[:, lasts + 1] - ahead[:, :1, None]), ahead[:, 0]


def likely_spans(
    texts: Sequence[str], encoder: RowEncoder, span_scores: Callable[[Arrays], np.ndarray]
) -> dict[int, list[Span]]:
    """For each text that has aspects, their characters' ranges, in order and without overlaps."""
    likely, spec = [], encoder.spec
    for pieces, batch in in_batches(pieces_of(texts, encoder), spec.token_ids["pad"]):
        chances, _ = span_probabilities(span_scores(batch), pieces)
        for n, first, more in np.argwhere(chances > spec.rules.finder_min_probability).tolist():
            start, end = pieces[n].offsets[first][0], pieces[n].offsets[first + more][1]
            likely.append((-chances[n, first, more], pieces[n].row, start, end))
    found: dict[int, list[Span]] = {}
    for _, row, start, end in sorted(likely):
        if all(end <= left or start >= right for left, right in found.setdefault(row, [])):
            found[row].append((start, end))
    return {row: sorted(spans) for row, spans in found.items()}

"""Teaches the aspect finder from the examples' aspects, on the finished model's own encoder."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from ..api.registration import FewPromptModel
from ..estimators.linear import minimize
from ..model.aspect_finder import ROLES, span_scores
from ..model.errors import FewPromptError, listed
from ..model.modeling_fewprompt import as_tensors
from ..model.spans import Piece, in_batches, pieces_of, span_probabilities
from .options import FitOptions
from .task import Task

logger = logging.getLogger(__name__)

PRIOR_VARIANCE = 60.0  # Of the weights, for standardised features whose mean squared length is 1.
MAX_TOKENS = 40_000
MAX_ITERATIONS = 40


def teaches_finder(task: Task, options: FitOptions) -> bool:
    """Whether a model that has a finder gets it fitted anew."""
    return options.find_aspects or (options.epochs != 0 and any(task.train["aspect"]))


def aspects_by_text(task: Task) -> dict[str, set[str]]:
    """Each text's aspects. One that only rows about the whole text have says nothing of its aspects."""
    found: dict[str, set[str]] = defaultdict(set, {text: set() for text in task.without_aspects})
    for text, aspect in zip(task.train["text"], task.train["aspect"], strict=True):
        if aspect:
            found[text].add(aspect)
    return dict(found)


def _places(text: str, term: str) -> list[tuple[int, int]]:
    pattern = r"\s*".join(map(re.escape, term.split()))
    return [found.span() for found in re.finditer(pattern, text, re.IGNORECASE)]


def check_aspects(task: Task) -> None:
    """An aspect such as "service" for "the waiter was rude" is a category, which cannot be found in the text."""
    pairs = [(text, term) for text, terms in aspects_by_text(task).items() for term in sorted(terms)]
    absent = [term for text, term in pairs if not _places(text, term)]
    if 2 * len(absent) > len(pairs):
        raise FewPromptError(
            f"Most aspects, such as {listed(absent, 3)}, are not words of their texts, so they cannot be found there. "
            "If they are categories, train with --multi-label on a list of them for each text."
        )
    if absent:
        logger.warning(
            f"{len(absent)} aspect(s) are not in their texts, and teach only the label: {listed(absent, 5)}."
        )


def _marked(pieces: Sequence[Piece], places: Sequence[list[tuple[int, int]]], width: int, longest: int) -> Tensor:
    """`[pieces, first token, further tokens]`: 1 for each aspect in whole words. If two overlap, the longer wins."""
    marks = torch.zeros(len(pieces), width, longest)
    for n, piece in enumerate(pieces):
        firsts = {start: token for token, (start, _) in enumerate(piece.offsets) if piece.can_start[token]}
        lasts = {end: token for token, (_, end) in enumerate(piece.offsets) if piece.can_end[token]}
        taken: set[int] = set()
        for start, end in sorted(places[piece.row], key=lambda place: (place[0] - place[1], place)):
            tokens = range(firsts[start], lasts[end] + 1) if start in firsts and end in lasts else range(0)
            if 0 < len(tokens) <= longest and taken.isdisjoint(tokens):
                marks[n, tokens[0], len(tokens) - 1] = 1
                taken.update(tokens)
    return marks


def log_total(scores: Tensor, pieces: Sequence[Piece]) -> Tensor:
    """The log of the summed weight of all ways to mark the pieces. Its gradient is the spans' probabilities."""
    chances, totals = span_probabilities(scores.detach().numpy(), pieces)
    return (torch.from_numpy(chances) * (scores - scores.detach())).sum() + float(totals.sum())


def fit_finder(model: FewPromptModel, task: Task, precision: str) -> dict[str, Tensor]:
    """The finder's most probable tensors."""
    aspects, encoder = aspects_by_text(task), [*model.encoders.values()][-1]
    places = [[place for term in terms for place in _places(text, term)] for text, terms in aspects.items()]
    pieces = pieces_of(list(aspects), model.processor)
    pieces = pieces[: max(1, sum(total <= MAX_TOKENS for total in accumulate(len(piece.ids) for piece in pieces)))]
    if pieces[-1].row + 1 < len(aspects):
        logger.warning(f"Finding aspects is learned from the first {pieces[-1].row + 1:,} of {len(aspects):,} texts.")
    with model.evaluating(precision):
        batches = [
            (part, model.finder.features(encoder, **as_tensors(tokens, model.device)).cpu())
            for part, tokens in in_batches(pieces, model.config.token_ids["pad"])
        ]
    longest = len(model.finder.length_bias)
    real = torch.cat([features[n, : len(piece.ids)] for part, features in batches for n, piece in enumerate(part)])
    centre, scale = real.mean(0), (PRIOR_VARIANCE / real.shape[1]) ** 0.5 / real.std(0).clamp(min=1e-4)
    marks = [_marked(part, places, features.shape[1], longest) for part, features in batches]
    for _, features in batches:
        features.sub_(centre).mul_(scale)

    def loss(weight: Tensor, bias: Tensor, length_bias: Tensor) -> Tensor:
        total = (weight.square().sum() + length_bias.square().sum()) / 2 + bias.square().sum() / 200
        for (part, features), marked in zip(batches, marks, strict=True):
            scores = span_scores(features, weight, bias, length_bias)
            total = total + log_total(scores, part) - (scores * marked).sum()
        return total

    starts = torch.zeros(ROLES, len(centre)), torch.zeros(ROLES), torch.zeros(longest)
    weight, bias, length_bias = minimize(loss, *starts, iterations=MAX_ITERATIONS)
    return {"weight": weight * scale, "bias": bias - (weight * scale) @ centre, "length_bias": length_bias}

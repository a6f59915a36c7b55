"""Finds each text's aspects, and judges each of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .aspect_finder import pieces_of
from .encoding import CHARACTERS_PER_TOKEN
from .errors import FewPromptError
from .labels import as_spelled
from .pooling import Read
from .prediction import BLANK_TEXT, DECIMALS, Scores, note, score_rows, with_unlike_warnings
from .rows import as_text

CONTEXT_CHARACTERS = 400  # In a long text, an aspect is judged on this much to each side of it.


def finding_encoder(model: Any) -> Any:
    return (model.language_model or model.sentence_model).base_model


def find_aspects(
    model: Any,
    read: Read,
    texts: Sequence[Any],
    images: Sequence[Any] | None,
    batch_size: int | None,
) -> Scores:
    """`details["aspects"]` holds each row's, with `text[start:end]` as the term. The caller turns gradients off."""
    if model.finder is None:
        raise FewPromptError("This model does not find aspects: train one with find_aspects=True.")
    processor, problems = model.processor, dict[int, str]()
    processor.check_rows(texts, None, images)
    limit = CHARACTERS_PER_TOKEN * processor.windows.limit
    typed = [(text if isinstance(text, str) and as_text(text) else as_text(text))[:limit] for text in texts]
    processor.tokenize(texts, None, problems)
    pieces = pieces_of(typed, processor.tokenizer, processor.windows)
    by_row = model.finder(finding_encoder(model), pieces, processor.tokenizer.pad_token_id)
    spans = [(row, start, end) for row, found in sorted(by_row.items()) for start, end in found]
    contexts = [typed[row][max(0, start - CONTEXT_CHARACTERS) : end + CONTEXT_CHARACTERS] for row, start, end in spans]
    terms, photos = [typed[row][start:end] for row, start, end in spans], images and [images[row] for row, *_ in spans]
    scores = score_rows(processor, read, contexts, terms, photos, batch_size, lambda count: None, model.device.type)
    judged = with_unlike_warnings(scores)
    labels = [as_spelled(label, model.config.label_type) for label in model.config.labels]
    aspects: list[Any] = [[] if text else None for text in typed]
    for (row, start, end), term, chances in zip(spans, terms, judged.probabilities, strict=True):
        label, confidence = processor.problem.answer(chances, labels), float(processor.problem.confidence(chances))
        aspects[row].append(
            {"term": term, "start": start, "end": end, "label": label, "confidence": round(confidence, DECIMALS)}
        )
    for row, problem in {spans[index][0]: problem for index, problem in judged.warnings.items()}.items():
        note(problems, row, problem)
    problems.update({row: BLANK_TEXT for row, text in enumerate(typed) if not text})
    return Scores(np.zeros((len(typed), 0), np.float32), dict(sorted(problems.items())), {"aspects": aspects})

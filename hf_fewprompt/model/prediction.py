"""Scores many rows: in batches of like length, with photos decoded while the model runs."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from .batching import DEFAULT_BATCH_SIZE, batches_by_length
from .errors import FewPromptError
from .pooling import Read
from .processing_fewprompt import FewPromptProcessor
from .rows import as_text

BLANK_TEXT = "the text is blank"
UNLIKE = "the text is unlike those that the model learned from"


class Scores(NamedTuple):
    """Probabilities `[rows, labels]`, NaN for a row with nothing to score, and warnings by row."""

    probabilities: np.ndarray
    warnings: dict[int, str]
    details: Mapping[str, list[Any]] = {}  # Further results by name, each with a value for every row.


def note(problems: dict[int, str], row: int, problem: str) -> None:
    problems[row] = "; ".join(filter(None, [problems.get(row), problem]))


def with_unlike_warnings(scores: Scores) -> Scores:
    problems = dict(scores.warnings)
    for row in np.flatnonzero(scores.details.get("is_unlike", ())).tolist():
        note(problems, row, UNLIKE)
    return scores._replace(warnings=dict(sorted(problems.items())))


def encoded_batches(
    processor: FewPromptProcessor,
    texts: Sequence[str],
    aspects: Sequence[Any] | None,
    images: Sequence[Any] | None,
    batch_size: int,
    problems: dict[int, str],
) -> Iterator[tuple[list[int], dict[str, Tensor]]]:
    """Yields row numbers and their tensors. What is cut or cannot be used is noted in `problems`."""
    ids = processor.tokenize(texts, aspects, problems)

    def photo(row: int) -> np.ndarray | None:
        try:
            return None if images is None else processor.load_photo(images[row])
        except FewPromptError as error:
            note(problems, row, str(error))
            return None

    def encode(rows: list[int]) -> tuple[list[int], dict[str, Tensor]]:
        return rows, {**processor.pad([ids[row] for row in rows]), **processor.stack_photos(list(map(photo, rows)))}

    batches = batches_by_length([len(row) for row in ids], batch_size)
    if images is None or processor.image_settings is None:
        yield from map(encode, batches)
        return
    with ThreadPoolExecutor(2) as decoders:
        ahead: deque[Any] = deque()
        for rows in batches:
            ahead.append(decoders.submit(encode, rows))
            if len(ahead) > 2:
                yield ahead.popleft().result()
        yield from (waiting.result() for waiting in ahead)


def score_rows(
    processor: FewPromptProcessor,
    read: Read,
    texts: Sequence[Any],
    aspects: Sequence[Any] | None = None,
    images: Sequence[Any] | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    progress: Callable[[int], object] | None = None,
) -> Scores:
    """Scores in input order. A row with a blank text and no usable photo gets none.

    `read` gives a batch's logits and, if the model measures it, its novelty.
    """
    processor.check_rows(texts, aspects, images)
    cleaned = [as_text(text) for text in texts]
    probabilities = np.full((len(cleaned), len(processor.labels or ())), np.nan, dtype=np.float32)
    is_unlike, problems = np.zeros(len(cleaned), bool), dict[int, str]()
    with tqdm(total=len(cleaned), unit="row", delay=2, leave=False, disable=progress is not None) as bar:
        for rows, batch in encoded_batches(processor, cleaned, aspects, images, batch_size, problems):
            logits, *novelty = read(batch)
            probabilities[rows] = processor.problem.probabilities(logits).cpu().numpy()
            is_unlike[rows] = bool(novelty) and (novelty[0][:, 0] > 0).cpu().numpy()
            has_photo = batch.get("image_mask", torch.zeros(len(rows))).tolist()
            for row, photo in zip(rows, has_photo, strict=True):
                if not cleaned[row] and not photo:
                    problems[row] = "; ".join(filter(None, [BLANK_TEXT, problems.get(row)]))
                    probabilities[row] = np.nan
                elif processor.reads_pairs and not (aspects and as_text(aspects[row], "second text")):
                    note(problems, row, "the second text is blank")
            (progress or bar.update)(len(rows))
    return Scores(probabilities, dict(sorted(problems.items())), {"is_unlike": is_unlike.tolist()})

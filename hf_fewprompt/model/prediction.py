"""Scores many rows: each distinct one once, in batches that are prepared while the model runs. It needs no torch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from .batching import Arrays, Limits, ahead, as_array, batches_by_length, padded
from .encoding import RowEncoder
from .errors import FewPromptError
from .pooling import Read
from .rows import as_text

DECIMALS = 6
BLOCK_ROWS = 2048  # Rows are tokenised, and sorted by length, this many at a time.
BLANK_TEXT = "the text is blank"
UNLIKE = "the text is unlike those that the model learned from"


class Scores(NamedTuple):
    """Probabilities `[rows, labels]`, NaN for a row with nothing to score, and warnings by row."""

    probabilities: np.ndarray
    warnings: dict[int, str]
    details: Mapping[str, list[Any]] = {}  # Further results by name, each with a value for every row.

    def take(self, rows: Sequence[int]) -> "Scores":
        """These rows, in this order and as often as they are named."""
        warnings = {place: self.warnings[row] for place, row in enumerate(rows) if row in self.warnings}
        details = {name: [values[row] for row in rows] for name, values in self.details.items()}
        return Scores(self.probabilities[list(rows)], warnings, details)


def note(problems: dict[int, str], row: int, problem: str) -> None:
    problems[row] = "; ".join(filter(None, [problems.get(row), problem]))


def with_unlike_warnings(scores: Scores) -> Scores:
    problems = dict(scores.warnings)
    for row in np.flatnonzero(scores.details.get("is_unlike", ())).tolist():
        note(problems, row, UNLIKE)
    return scores._replace(warnings=dict(sorted(problems.items())))


class _Row(NamedTuple):
    text: str
    second: str
    image: Any


def _encoded_batches(
    encoder: RowEncoder, rows: Sequence[_Row], limits: Limits, problems: dict[int, str]
) -> Iterator[tuple[list[int], Arrays]]:
    """Yields row numbers and their inputs. What is cut or cannot be used is noted in `problems`."""

    def photo(row: int) -> np.ndarray | None:
        try:
            return encoder.load_photo(rows[row].image)
        except FewPromptError as error:
            note(problems, row, str(error))
            return None

    with ThreadPoolExecutor(2) as decoders:
        for start in range(0, len(rows), BLOCK_ROWS):
            (texts, seconds, _), cuts = zip(*rows[start : start + BLOCK_ROWS], strict=True), dict[int, str]()
            ids = encoder.tokenize(texts, seconds, cuts)
            problems.update({start + row: cut for row, cut in cuts.items()})
            for batch in batches_by_length(list(map(len, ids)), limits):
                numbers = [start + row for row in batch]
                photos = list(decoders.map(photo, numbers)) if encoder.image_settings else []
                yield numbers, padded([ids[row] for row in batch], encoder.pad_id) | encoder.photo_arrays(photos)


def score_rows(
    encoder: RowEncoder,
    read: Read,
    texts: Sequence[Any],
    aspects: Sequence[Any] | None = None,
    images: Sequence[Any] | None = None,
    batch_size: int | None = None,
    progress: Callable[[int], object] | None = None,
    runs_on: str = "cpu",
) -> Scores:
    """Scores in input order. A row with a blank text and no usable photo gets none.

    `read` gives a batch's logits and, if the model measures it, its novelty. They are fetched only at the end, so that
    a GPU is never left waiting.
    """
    encoder.check_rows(texts, aspects, images)
    limits, blanks = Limits.of(batch_size, runs_on, encoder.image_settings is not None), [None] * len(texts)
    given = zip(texts, blanks if aspects is None else aspects, blanks if images is None else images, strict=True)
    rows, places = _distinct([_Row(as_text(text), as_text(second, "aspect"), image) for text, second, image in given])
    counts, has_photo, problems, outputs = np.bincount(places), np.zeros(len(rows), bool), dict[int, str](), []
    with tqdm(total=len(texts), unit="row", delay=2, leave=False, disable=progress is not None) as bar:
        for numbers, batch in ahead(_encoded_batches(encoder, rows, limits, problems)):
            outputs.append((numbers, read(batch)))
            has_photo[numbers] = batch.get("image_mask", False)
            (progress or bar.update)(int(counts[numbers].sum()))
    probabilities, is_unlike = np.zeros((len(rows), len(encoder.labels or ())), np.float32), np.zeros(len(rows), bool)
    for numbers, (logits, *novelty) in outputs:
        probabilities[numbers] = encoder.problem.probabilities(as_array(logits))
        is_unlike[numbers] = bool(novelty) and as_array(novelty[0])[:, 0] > 0
    for number, row in enumerate(rows):
        if not row.text and not has_photo[number]:
            problems[number] = "; ".join(filter(None, [BLANK_TEXT, problems.get(number)]))
            probabilities[number], is_unlike[number] = np.nan, False
        elif encoder.reads_pairs and not row.second:
            note(problems, number, "the second text is blank")
    return Scores(probabilities, problems, {"is_unlike": is_unlike.tolist()}).take(places)


def _distinct(rows: Sequence[_Row]) -> tuple[list[_Row], list[int]]:
    """The rows without their copies, and each row's place among those."""
    keys = [(text, second, image if isinstance(image, str) else id(image)) for text, second, image in rows]
    by_key = dict(zip(keys, rows, strict=True))
    places = {key: place for place, key in enumerate(by_key)}
    return list(by_key.values()), [places[key] for key in keys]

"""Picks the rows most worth labelling next: those that the model is unsure of, and that differ from each other."""

import logging
import os
import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from ..data.examples import Example, Source
from ..data.table import Row
from ..model.errors import FewPromptError
from ..model.images import is_url
from .classifier import Classifier

logger = logging.getLogger(__name__)

# The choice is made among this many unsure rows for each one wanted.
SHORTLIST_FACTOR = 10


def uncertain_and_varied(texts: Sequence[str], probabilities: np.ndarray, count: int) -> list[int]:
    """Greedily takes the row with the best product of doubt and unlikeness to those already taken."""
    second, best = np.sort(probabilities, axis=1)[:, -2:].T
    doubt = 1 - (best - second) + 1e-6
    shortlist = np.argsort(-doubt, kind="stable")[: SHORTLIST_FACTOR * count]
    # Character n-grams need no word boundaries, so they serve Chinese too.
    vectors = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4)).fit_transform([texts[row] for row in shortlist])
    likeness = np.zeros(len(shortlist))
    chosen: list[int] = []
    for _ in range(min(count, len(shortlist))):
        worth = doubt[shortlist] * (1 - likeness)
        worth[chosen] = -1
        chosen.append(int(worth.argmax()))
        likeness = np.maximum(likeness, (vectors @ vectors[chosen[-1]].T).toarray()[:, 0])
    return shortlist[chosen].tolist()


def draw_unlabeled(source: Source, limit: int, seed: int, known: Sequence[Example] = ()) -> list[Example]:
    """A random sample of the distinct rows that have a text and no label, leaving out the `known` ones."""
    seen = {hash(example.wording) for example in (*known, *(row for row in source if row.label is not None))}
    generator, eligible = random.Random(seed), 0
    sample: list[Example] = []
    for example in source:
        if not example.text or hash(example.wording) in seen:
            continue
        seen.add(hash(example.wording))
        eligible += 1
        # Reservoir sampling.
        if len(sample) < limit:
            sample.append(example)
        elif (place := generator.randrange(eligible)) < limit:
            sample[place] = example
    if not sample:
        raise FewPromptError(
            f"{source.table.name} has no unlabelled text. To ignore its labels, give --label-column none."
        )
    generator.shuffle(sample)
    return sample


def pick_rows(classifier: Classifier, pool: Sequence[Example], count: int) -> list[Example]:
    probabilities, warnings = classifier.score(pool)
    if warnings:
        row, problem = next(iter(warnings.items()))
        logger.warning(f"{len(warnings)} row(s) had a problem. First, row {pool[row].number}: {problem}.")
    return [pool[row] for row in uncertain_and_varied([row.text for row in pool], probabilities, count)]


def rows_to_label(
    source: Source,
    picked: Sequence[Example],
    earlier: Source | None,
    known: Sequence[Example],
    label_column: str,
    folder: Path,
) -> list[Row]:
    """The `known` rows of `earlier`, then the `picked` ones with a blank label, as a file in `folder` should hold them.

    Args:
        label_column: The name for the labels if the source has no column for them.
    """
    columns = {**(earlier.columns if earlier else {}), "label": label_column, **source.columns}

    def copied(origin: Source, examples: Sequence[Example]) -> list[Row]:
        numbers = {example.number for example in examples}
        originals = {number: row for number, row in origin.table.rows() if number in numbers}
        rows = []
        for example in examples:
            original = originals[example.number]
            cells = {role: original.get(column) for role, column in origin.columns.items()}
            cells["label"] = example.label
            if isinstance(example.image, str) and not is_url(example.image):
                cells["image"] = os.path.relpath(example.image, folder)
            renamed = {column for role, column in origin.columns.items() if column != columns[role]}
            others = {name: cell for name, cell in original.items() if name not in renamed}
            rows.append(others | {columns[role]: cell for role, cell in cells.items()})
        return rows

    blank = [row | {columns["label"]: ""} for row in copied(source, picked)]
    return (copied(earlier, known) if earlier else []) + blank

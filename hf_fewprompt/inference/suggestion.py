"""Picks the rows most worth labelling next: those that the model is unsure of, and that differ from each other."""

import os
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from ..data.examples import Example, Source
from ..model.errors import FewPromptError
from ..model.images import is_url
from .classifier import Classifier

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


def rows_to_label(
    classifier: Classifier, source: Source, pool: Sequence[Example], count: int, known: Sequence[Example], folder: Path
) -> list[dict[str, Any]]:
    """The `known` rows, then the suggested ones with a blank label, as a file in `folder` should hold them."""
    probabilities = classifier.score(pool).probabilities
    picked = [pool[row] for row in uncertain_and_varied([row.text for row in pool], probabilities, count)]
    numbers = {example.number for example in picked}
    originals = {number: row for number, row in source.table.rows() if number in numbers}
    columns = dict(source.columns)
    if "label" not in columns:
        columns["label"] = classifier.located.task.columns.get("label", "label")

    def placed(example: Example, row: dict[str, Any]) -> dict[str, Any]:
        row = {**row, columns["label"]: "" if example.label is None else example.label}
        if isinstance(example.image, str) and not is_url(example.image):
            row[columns.get("image", "image")] = os.path.relpath(example.image, folder)
        return row

    def copied(example: Example) -> dict[str, Any]:
        return {
            columns["text"]: example.text,
            **({columns.get("aspect", "aspect"): example.aspect} if example.aspect else {}),
        }

    return [placed(row, copied(row)) for row in known] + [placed(row, originals[row.number]) for row in picked]

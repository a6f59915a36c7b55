"""Picks the rows most worth labelling next: those that the model is unsure of, and that differ from each other."""

import heapq
import math
import os
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ..data.examples import Example, Source
from ..data.label_cells import JOINER, NO_LABELS, label_key
from ..data.table import Row
from ..model.errors import FewPromptError
from ..model.images import is_url
from ..model.predictor import Predictor
from .sources import score_examples

# The choice is made among this many unsure rows for each one wanted.
SHORTLIST_FACTOR = 10


def uncertain_and_varied(texts: Sequence[str], probabilities: np.ndarray, count: int) -> list[int]:
    second, best = np.sort(probabilities, axis=1)[:, -2:].T
    return _varied(texts, 1 - (best - second) + 1e-6, count)


def first_batch(texts: Sequence[str], probabilities: np.ndarray, count: int) -> list[int]:
    """For a model that has seen no example: varied rows from each label in turn, by how likely they are to have it."""
    turns = [
        _varied(texts, chances + 1e-6, math.ceil(2 * count / probabilities.shape[1])) for chances in probabilities.T
    ]
    in_turn = [row for rows in zip(*turns, strict=True) for row in rows]
    return list(dict.fromkeys([*in_turn, *range(len(texts))]))[:count]


def _varied(texts: Sequence[str], doubt: np.ndarray, count: int) -> list[int]:
    """Greedily takes the row with the best product of `doubt` and unlikeness to those already taken."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # Late, so that a wrong file is refused at once.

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
        raise _all_labelled(source)
    generator.shuffle(sample)
    return sample


def draw_at_random(source: Source, count: int, seed: int, known: Sequence[Example] = ()) -> list[Example]:
    """Each unlabelled row has the same chance, so a text that is there many times may come up more than once."""
    left, generator = Counter(example.wording for example in known), random.Random(seed)

    def open_rows() -> Iterator[Example]:
        for example in source:
            if left[example.wording] > 0:
                left[example.wording] -= 1
            elif example.label is None and (example.text or example.image is not None):
                yield example

    if not (sample := heapq.nsmallest(count, open_rows(), lambda _: generator.random())):
        raise _all_labelled(source)
    return sample


def _all_labelled(source: Source) -> FewPromptError:
    return FewPromptError(
        f"{source.table.name} has no unlabelled text. To ignore its labels, give --label-column none."
    )


def pick_rows(predictor: Predictor, pool: Sequence[Example], count: int) -> list[Example]:
    probabilities, spec = score_examples(predictor, pool).probabilities, predictor.spec
    texts = [f"{predictor.as_typed(row.text)} {row.text_pair}" for row in pool]
    if not spec.has_seen_examples:
        picked = first_batch(texts, probabilities, count)
    elif spec.is_multi_label:
        picked = _varied(texts, 1 - spec.problem.confidence(probabilities) + 1e-6, count)
    else:
        picked = uncertain_and_varied(texts, probabilities, count)
    return [pool[row] for row in picked]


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
    flags = source.flags or (earlier.flags if earlier else [])
    label_columns = flags or [source.columns.get("label", label_column)]
    columns = {**(earlier.columns if earlier else {}), **source.columns}

    def label_cells(example: Example) -> Row:
        if example.label is None:
            return dict.fromkeys(label_columns, "")
        if flags:
            return {flag: int(label_key(flag) in map(label_key, example.labels)) for flag in flags}
        is_list = isinstance(example.label, tuple)
        return {label_columns[0]: JOINER.join(map(str, example.label)) or NO_LABELS[0] if is_list else example.label}

    def copied(origin: Source, examples: Sequence[Example]) -> Iterator[Row]:
        numbers = {example.number for example in examples}
        originals = {number: row for number, row in origin.table.rows() if number in numbers}
        names = {own: None if role.startswith("label") else columns[role] for role, own in origin.columns.items()}
        for example in examples:
            original = originals[example.number]
            others = {name: cell for name, cell in original.items() if name not in names or names[name] == name}
            row = others | {new: original.get(own) for own, new in names.items() if new}
            if isinstance(example.image, str) and not is_url(example.image):
                row[columns["image"]] = os.path.relpath(example.image, folder)
            yield row | label_cells(example)

    return [*(copied(earlier, known) if earlier else ()), *copied(source, picked)]

"""Divides labelled rows: into a balanced part, and into folds."""

import random
from collections import Counter
from collections.abc import Iterable

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor

from ..data.examples import wording
from ..model.task_spec import MAX_LABELS

MAX_FOLDS = 8


def balanced_places(rows: Dataset, limit: int, seed: int) -> list[int]:
    """About `limit` distinct rows, taken from each label in turn, and two of each at least."""
    labels = [str(np.flatnonzero(label)) if isinstance(label, list) else label for label in rows["labels"][:]]
    distinct = list({key: row for row, key in enumerate(zip(row_keys(rows), labels, strict=True))}.values())
    taken: Counter[object] = Counter()
    turns = {}
    for row in random.Random(seed).sample(distinct, len(distinct)):
        taken[labels[row]] += 1
        turns[row] = taken[labels[row]]
    return sorted(sorted(turns, key=turns.__getitem__)[: max(limit, 2 * min(len(taken), MAX_LABELS))])


def balanced_part(rows: Dataset, limit: int, seed: int) -> Dataset:
    return rows.select(balanced_places(rows, limit, seed))


def second_texts(rows: Dataset) -> list[str]:
    """The aspects, or the second texts of pairs."""
    has_pairs = "text_pair" in rows.column_names and any(rows["text_pair"][:])
    return rows["text_pair" if has_pairs else "aspect"][:]


def row_keys(rows: Dataset) -> list[tuple[str, str, str]]:
    """The same for copies of a row."""
    photos = rows["image"] if "image" in rows.column_names else [None] * len(rows)
    cells = zip(rows["text"][:], second_texts(rows), photos, strict=True)
    return [(*wording(text, second), str(photo)) for text, second, photo in cells]


def assign_folds(rows: Dataset, folds: int, seed: int) -> Tensor:
    """Spreads each label evenly over the folds. Copies of a row share a fold, or one would give the other away."""
    keys = row_keys(rows)
    label_of = dict(zip(keys, rows["labels"], strict=True))
    distinct = sorted(random.Random(seed).sample(list(label_of), len(label_of)), key=label_of.__getitem__)
    fold_of = {key: turn % folds for turn, key in enumerate(distinct)}
    return torch.tensor([fold_of[key] for key in keys])


def is_drawn_at_random(rows: Dataset) -> Tensor:
    """Rows that were picked, as typical ones or close calls, are easier or harder than those still to come."""
    is_picked = rows["is_picked"][:] if "is_picked" in rows.column_names else [False] * len(rows)
    return ~torch.tensor(is_picked, dtype=torch.bool)


def rows_where(rows: Dataset, is_kept: Iterable[object]) -> Dataset:
    return rows.select([row for row, kept in enumerate(is_kept) if kept])

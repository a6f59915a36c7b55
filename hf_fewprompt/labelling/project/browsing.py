"""Ways to look through a project's rows: by group, by words, by meaning, and by doubt about their labels."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..doubts import find_doubts
from ..groups import ROWS_LEARNED, find_groups
from .answers import Answers
from .features import Features
from .learner import Lesson
from .store import Store

TYPICAL_ROWS, ROWS_AT_A_TIME = 4, 10_000


class ShownGroup(NamedTuple):
    name: str
    share: float
    typical: list[int]


class Doubt(NamedTuple):
    row: int
    doubt: float
    suggested: list[int]


def groups_of(
    store: Store, features: Features, lesson: Lesson | None, count: int | None, is_reserved: np.ndarray
) -> list[ShownGroup]:
    """Of a sample of the rows. Once there are labelled rows, the groups that fit the labels worst come first."""
    if not len(places := features.sample(ROWS_LEARNED)):
        return []
    vectors, copies = features.vectors[places], features.copies[places]
    texts = [f"{row.text} {row.text_pair}" for row in store.examples(features.ids[places])]
    chances = lesson.guesser.probabilities(vectors) if lesson and lesson.rows and lesson.guesser else None
    groups = find_groups(vectors, texts, count, chances, bool(lesson and lesson.is_multi_label), features.encoder.parts)
    shown = []
    for group in groups:
        members = places[group.rows]
        typical = features.ids[members[~is_reserved[members]][:TYPICAL_ROWS]]
        shown.append(ShownGroup(group.name, float(copies[group.rows].sum() / copies.sum()), typical.tolist()))
    return shown


def with_words(store: Store, query: str) -> list[int]:
    """The rows that hold every word of the query, in the file's order. A word may be part of one, as in Chinese."""
    words, found = _folded(query).split(), []
    for number, row, text in store.read(
        "SELECT number, id, text || ' ' || aspect || ' ' || text_pair FROM rows WHERE number NOT NULL"
    ):
        text = _folded(text)
        if all(word in text for word in words):
            found.append((number, row))
    return [row for _, row in sorted(found)]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def nearest_to(features: Features, vector: np.ndarray) -> list[int]:
    """The rows that are encoded so far, the nearest first."""
    places = np.flatnonzero(features.is_encoded)
    parts = np.array_split(places, len(places) // ROWS_AT_A_TIME + 1)
    likeness = np.concatenate([features.vectors[part].astype(np.float32) @ vector for part in parts])
    return features.ids[places[np.argsort(-likeness, kind="stable")]].tolist()


def doubts_in(lesson: Lesson | None) -> tuple[list[Doubt], list[tuple[int, int, float]]]:
    """The rows that the others would label otherwise and that nobody has reviewed; and labels that may be one."""
    if lesson is None or lesson.guesser is None:
        return [], []
    # Of copies that agree, only the last is looked at, or they would vouch for each other.
    answers = [*lesson.rows.items()]
    lines = [*{(lesson.vectors[n].tobytes(), answer.labels): n for n, (_, answer) in enumerate(answers)}.values()]
    targets, ids = lesson.targets[lines], np.array(lesson.labels)
    found = find_doubts(lesson.vectors[lines], targets, lesson.names, lesson.is_multi_label, lesson.parts)
    doubts = [
        Doubt(answers[line][0], float(doubt), ids[suggested].tolist())
        for line, doubt, suggested, given in zip(lines, found.doubt, found.suggested, targets, strict=True)
        if (suggested != given).any() and not answers[line][1].is_reviewed
    ]
    confused = [(lesson.labels[first], lesson.labels[second], float(share)) for first, second, share in found.confused]
    return sorted(doubts, key=lambda doubt: -doubt.doubt), confused


def without_copies(features: Features, answers: Answers, rows: Sequence[int]) -> list[int]:
    """A later copy of a row stays only if it has an answer of its own."""
    firsts = features.ids[features.places(rows)].tolist()
    return [row for row, first in zip(rows, firsts, strict=True) if row == first or not answers.is_open(row)]

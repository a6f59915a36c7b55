"""Steps that `auto` could take and does not, built around `fit` so that each can be tried on dev data."""

from typing import Any

import numpy as np

from .data import Rows
from .runner import Answers, Predictor
from .systems import ours

POOL_ROWS = 400
CONFIDENT_SHARE = 0.6


def with_class_mix(rows: Rows, unlabeled_file: Rows, **options: Any) -> Predictor:
    """Leans the answers toward the mean probabilities of the unlabelled rows, by 0.6 of their logarithm."""
    predict = ours(rows, unlabeled_file=unlabeled_file, **options)
    lean = predict(unlabeled_file[:POOL_ROWS]).probabilities.mean(0) ** 0.6

    def leaning(test: Rows) -> Answers:
        answers = predict(test)
        return Answers(answers.labels, (odds := answers.probabilities * lean) / odds.sum(1, keepdims=True))

    return leaning


def with_self_training(rows: Rows, unlabeled_file: Rows, **options: Any) -> Predictor:
    """Trains again, for one epoch, on the examples and the surest guesses of each label."""
    pool = unlabeled_file[:POOL_ROWS]
    answers = ours(rows, unlabeled_file=unlabeled_file, **options)(pool)
    guesses, confidence, guessed = answers.probabilities.argmax(1), answers.probabilities.max(1), []
    for index, label in enumerate(answers.labels):
        surest = sorted(np.flatnonzero(guesses == index), key=lambda row: -confidence[row])
        guessed += [{**pool[row], "label": label} for row in surest[: int(CONFIDENT_SHARE * len(surest))]]
    return ours(2 * rows + guessed, epochs=1, **options)

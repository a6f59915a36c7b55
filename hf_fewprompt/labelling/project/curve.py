"""Says whether more labels still help, from how the guesses have changed since there were half as many."""

import numpy as np

from ...estimators.paired import paired_changes
from .learner import Lesson

POINTS, FEWEST_ROWS, FEWEST_CHECKS = 5, 4, 10
SMALL_GAIN = 0.05  # For twice as many labels.


def learning_curve(lesson: Lesson, sample: np.ndarray) -> dict[str, object] | None:
    """The accuracy on the random rows after all the answers, after their first half, their first quarter and so on.

    Each random row is scored without its own answer. `verdict` is "helps", "levelled" or "unclear".
    `sample` has the vectors of some rows of the file.
    """
    lines, truth = lesson.checks
    if lesson.guesser is None or len(lines) < FEWEST_CHECKS:
        return None
    counts = [count for step in range(POINTS) if (count := len(lesson.rows) >> step) >= FEWEST_ROWS][::-1]
    guessers = [*map(lesson.fit, counts[:-1]), lesson.guesser]
    guesses = []
    for count, guesser in zip(counts, guessers, strict=True):
        probabilities = guesser.probabilities(lesson.vectors[lines])
        probabilities[lines < count] = guesser.held_out[lines[lines < count]]
        guesses.append(lesson.guesses(probabilities))
    marks = np.stack([truth, *guesses[-2:]], -1)
    cells = np.argwhere(marks.any(-1))
    gain = paired_changes(lines, np.hstack([cells, marks[*cells.T]]), len(lesson.labels)).accuracy
    # Accuracy moves by no more than the share of guesses that change, and that needs no labels to measure.
    before, now = (lesson.guesses(guesser.probabilities(sample)) for guesser in guessers[-2:])
    changed = float((before != now).any(1).mean())
    return {
        "points": [{"labelled": count, **lesson.accuracy(own)} for count, own in zip(counts, guesses, strict=True)],
        "gain": {"value": gain.new - gain.old, "low": gain.low, "high": gain.high},
        "changed": changed,
        "verdict": "helps" if gain.low > 0 else "levelled" if min(gain.high, changed) < SMALL_GAIN else "unclear",
    }

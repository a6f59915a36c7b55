"""Measures what makes answers fit to act on: the promised accuracy, and the intervals of shares."""

from typing import Any

import numpy as np

from hf_fewprompt.estimators.intervals import wilson_interval
from hf_fewprompt.estimators.selective import widest_threshold

from .data import Rows
from .intervals import judged
from .runner import Predictor
from .systems import answers_of, fitted

DRAWS = 500
CHECKED_ROWS = 200


def checking(rows: Rows, **options: Any) -> Predictor:
    """Draws rows to check from the test rows, many times. The promise is judged on all the test rows."""
    model = fitted(rows, **options)

    def measure(test: Rows) -> dict[str, float]:
        answers, truth = answers_of(model, test), np.array([model.config.labels.index(row["label"]) for row in test])
        chances = answers.probabilities
        confidence, is_right = chances.max(1) * ~answers.is_flagged, chances.argmax(1) == truth
        has_label, generator, draws = np.eye(chances.shape[1])[truth], np.random.default_rng(0), []
        for _ in range(DRAWS):
            checked, found = generator.choice(len(test), CHECKED_ROWS, replace=False), {}
            for percent in (80, 90, 95):
                threshold = widest_threshold(confidence[checked], is_right[checked], percent / 100)
                accepted = confidence >= (threshold or np.inf)
                found[f"accepted_{percent}"] = accepted.mean()
                found[f"held_{percent}"] = threshold is None or is_right[accepted].mean() >= percent / 100
            intervals = judged([(chances.astype(float), has_label, checked)])
            # The checked rows alone, with the same credit for being a part of a finite file.
            worth = 1 / (1 - CHECKED_ROWS / len(test))
            alone = np.diff([wilson_interval(worth * n, worth * CHECKED_ROWS) for n in has_label[checked].sum(0)])
            draws.append(
                {**found, "covered": intervals["covered"], "width": intervals["width"], "width_alone": alone.mean()}
            )
        return {name: float(np.mean([draw[name] for draw in draws])) for name in draws[0]}

    return measure

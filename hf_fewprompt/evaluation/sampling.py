"""Counts what shows whether checked rows were drawn at random, in memory that does not grow with the file."""

import math
from collections import Counter
from collections.abc import Hashable

import numpy as np

from ..estimators.selective import why_not_random
from ..model.errors import FewPromptError

BANDS_PER_LOG_ODDS = 20


class SampleCheck:
    def __init__(self) -> None:
        self.bands: Counter[tuple[bool, int]] = Counter()
        self.answers: Counter[tuple[bool, Hashable]] = Counter()

    def add(self, is_checked: bool, confidence: float, answer: Hashable) -> None:
        odds = max(confidence, 1e-6) / max(1 - confidence, 1e-6)
        self.bands[is_checked, round(BANDS_PER_LOG_ODDS * math.log(odds))] += 1
        self.answers[is_checked, answer] += 1

    def require_random(self, name: str) -> None:
        bands, answers = sorted({band for _, band in self.bands}), list({answer for _, answer in self.answers})
        by_band = np.array([[self.bands[side, band] for band in bands] for side in (True, False)])
        by_answer = np.array([[self.answers[side, answer] for answer in answers] for side in (True, False)])
        if reason := why_not_random(by_band, by_answer):
            raise FewPromptError(
                f"The checked rows in {name} were not drawn at random from these rows: {reason}. "
                "Draw them with `fewprompt suggest --random`."
            )

"""Says early how long a large file will take, and what would be faster."""

import time
from collections.abc import Callable

from .classifier import Classifier

LARGE_FILE_ROWS = 5000
SECONDS_TO_JUDGE = 15
WORTH_SAYING_SECONDS, SLOW_SECONDS = 60, 600


def faster_way(classifier: Classifier, explains: bool) -> str:
    """The next step, which is cheapest to take from here."""
    if explains:
        return "Leaving out --explain is many times faster."
    if classifier.effort == "high":
        return "Leaving out --effort high is faster."
    return "--fast is several times faster." * (classifier.effort != "low" and not classifier.shortcuts)


def duration(seconds: float) -> str:
    unit, size = ("second", 1) if seconds < 90 else ("minute", 60) if seconds < 5400 else ("hour", 3600)
    shown = round(seconds / size, 1) if unit == "hour" else max(1, round(seconds / size))
    return f"{shown:g} {unit}{'s' * (shown != 1)}"


class Forecast:
    """It speaks once: after the first chunk, or part way through one that is slow."""

    def __init__(self, rows: int, chunk_rows: int, advice: str, clock: Callable[[], float] = time.monotonic) -> None:
        self.rows, self.chunk_rows, self.advice, self.clock = rows, chunk_rows, advice, clock
        self.started, self.done, self.has_spoken = clock(), 0, False

    def update(self, count: int) -> str | None:
        """The forecast, when its time has come."""
        self.done += count
        taken = self.clock() - self.started
        if self.has_spoken or not self.done or (self.done < self.chunk_rows and taken < SECONDS_TO_JUDGE):
            return None
        self.has_spoken, whole = True, taken * self.rows / self.done
        if self.rows < LARGE_FILE_ROWS and whole < WORTH_SAYING_SECONDS:
            return None
        bound = "about" if self.done >= self.chunk_rows else "up to"  # A chunk's longest rows go first.
        return f"{self.rows:,} rows will take {bound} {duration(whole)}. {self.advice * (whole > SLOW_SECONDS)}".strip()

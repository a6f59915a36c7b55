"""The labelling loop. One thread encodes rows and another learns, so that no answer waits for either.

The next row was picked while the last one was on the screen. Each answer is learned while the next row is read.
"""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import torch

from ...data.added_columns import CLOSE_CALL, RANDOM, TYPICAL
from ...model.errors import first_line
from .answers import Answers
from .features import Features
from .labels import Labels
from .learner import CANDIDATES, MAX_EXAMPLES, Learner, Lesson, Pick

logger = logging.getLogger(__name__)

PICKS_BEFORE_CHECKS, PICKS_FOR_A_CHECK = 10, 4
MAX_TABS = 20
# The background yields to the requests and to the browser. After an answer, learning waits until the next row is
# drawn, and encoding leaves a core free for some seconds.
SECONDS_TO_DRAW, SECONDS_AT_WORK = 0.1, 15


@dataclass
class Asking:
    tab: str
    only_random: bool = False


class Question(NamedTuple):
    """`chances` has each label's probability by its id, and `guess` the labels. A random row has neither."""

    row: int
    picked_as: str
    chances: dict[int, float] | None = None
    guess: list[int] | None = None


class Loop:
    def __init__(self, labels: Labels, answers: Answers, features: Features) -> None:
        self._labels, self._answers, self._features = labels, answers, features
        self.learner, self.error = Learner(features, answers), ""
        self.accuracy: dict[str, float] | None = None
        self._lesson: Lesson | None = None
        self._picks: list[Pick] = []
        self._shown: dict[str, int] = {}  # The row that each tab has in front of it.
        self._progress, self._changes, self._learned, self._is_closed = threading.Condition(), 1, 0, False
        self._asked_at, self._awaited = -math.inf, 0
        self._started = time.monotonic(), features.count
        jobs = self._encode, self._learn
        self._threads = [threading.Thread(target=self._in_background, args=[job], daemon=True) for job in jobs]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        with self._progress:
            self._is_closed = True
            self._progress.notify_all()
        for thread in self._threads:
            thread.join()

    def notice_change(self) -> None:
        with self._progress:
            self._changes += 1
            self._progress.notify_all()

    def lesson(self) -> Lesson | None:
        """Waits for one that has learned from every change so far."""
        with self._progress:
            wanted = self._awaited = self._changes
            self._progress.notify_all()
            self._progress.wait_for(lambda: self._learned >= wanted or self.error or self._is_closed)
            return self._lesson

    @property
    def seconds_left(self) -> float | None:
        """Until all the rows are encoded."""
        (started, cached), done, total = self._started, self._features.count, len(self._features.ids)
        return (time.monotonic() - started) * (total - done) / (done - cached) if done > cached else None

    def next_question(self, asking: Asking) -> Question | None:
        """Tabs get different rows, as long as there are enough."""
        asked, tab, only_random = self._answers.asked, asking.tab, asking.only_random
        is_due = asked[TYPICAL] + asked[CLOSE_CALL] >= PICKS_BEFORE_CHECKS + PICKS_FOR_A_CHECK * asked[RANDOM]
        is_check = only_random or (is_due and len(self._labels.in_use) > 1)
        with self._progress:
            self._asked_at = time.monotonic()
            self._shown.pop(tab, None)
            taken = {*self._shown.values()}
            question = (None if is_check else self._picked(taken)) or self._drawn(taken) or self._drawn(set())
            if question:
                self._shown = dict([*self._shown.items()][1 - MAX_TABS :]) | {tab: question.row}
            return question

    def _drawn(self, taken: set[int]) -> Question | None:
        rows = (row for row in map(int, self._features.rows) if self._answers.is_open(row) and row not in taken)
        return next((Question(row, RANDOM) for row in rows), None)

    def _picked(self, taken: set[int]) -> Question | None:
        pick = next((pick for pick in self._picks if self._answers.is_open(pick.row) and pick.row not in taken), None)
        if pick is None or (lesson := self._lesson) is None:
            return None
        in_use = {label.id for label in self._labels.in_use}
        is_current = lesson.is_multi_label == self._answers.is_multi_label and in_use >= {*lesson.labels}
        if pick.probabilities is None or not is_current:
            return Question(pick.row, pick.reason)
        chances = dict(zip(lesson.labels, pick.probabilities.tolist(), strict=True))
        guess = [*compress(lesson.labels, lesson.guesses(pick.probabilities[None])[0])]
        return Question(pick.row, pick.reason, chances, guess)

    def _in_background(self, job: Callable[[], None]) -> None:
        """If it fails, answers can still be given and kept, so the page goes on and says what has stopped."""
        try:
            job()
        except Exception as error:
            logger.exception("Guessing has stopped.")
            with self._progress:
                self.error = first_line(error)
                self._progress.notify_all()

    def _encode(self) -> None:
        features, threads = self._features, torch.get_num_threads()
        while not self._is_closed and features.count < len(features.ids):
            torch.set_num_threads(max(1, threads - (time.monotonic() - self._asked_at < SECONDS_AT_WORK)))
            try:
                had_answers = features.encode_round(self._answers.latest(MAX_EXAMPLES))
            finally:
                torch.set_num_threads(threads)  # Threads that start later take their number from the last call.
            if had_answers or features.count < 2 * CANDIDATES or features.count == len(features.ids):
                self.notice_change()

    def _learn(self) -> None:
        while True:
            with self._progress:
                self._progress.wait_for(lambda: self._learned < self._changes or self._is_closed)
                self._progress.wait_for(lambda: self._learned < self._awaited or self._is_closed, SECONDS_TO_DRAW)
                if self._is_closed:
                    return
                changes, shown = self._changes, [*self._shown.values()]
            lesson = self.learner.learn(*self._answers.snapshot(MAX_EXAMPLES))
            picks, accuracy = self.learner.pick(lesson, shown), lesson.held_out_accuracy()
            with self._progress:
                self._lesson, self._picks, self.accuracy, self._learned = lesson, picks, accuracy, changes
                self._progress.notify_all()

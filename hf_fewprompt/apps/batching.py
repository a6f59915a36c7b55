"""Answers concurrent requests together, on the one thread that runs the model. It needs no torch.

Nothing waits for a batch to fill: a batch is whatever came while the last one ran. Requests take turns, and a large
one is read a part at a time, so that it holds up no other and can be dropped when its client leaves.
"""

import contextlib
import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from itertools import accumulate, zip_longest
from typing import NamedTuple, Self

from ..inference.classifier import Cancelled, Classifier
from ..inference.protocol import Request
from ..model.predictor import Scores
from ..model.rows import Rows

# A batch's size is counted in short rows, of which a long text or a photo is worth several.
BATCH_ROWS, ACCELERATOR_BATCH_ROWS = 64, 1024
CHARACTERS_OF_A_ROW, ROWS_OF_A_PHOTO = 256, 16


class Job(Future[list[object]]):
    """A request's answers, once all its rows have theirs. It can be cancelled until then."""

    def __init__(self, request: Request, finds: bool) -> None:
        super().__init__()
        self.request, self.answers = request, list[object]()
        self.kind = finds, request.explain  # Only requests of one kind can share a batch.
        sizes = (
            1 + len(f"{text}{second}") // CHARACTERS_OF_A_ROW + ROWS_OF_A_PHOTO * bool(photo)
            for text, second, photo in zip_longest(*(cells or () for cells in request.rows))
        )
        self.size_before = [0, *accumulate(sizes)]

    def next_part(self, size: int) -> "Part":
        """At least one row."""
        start = len(self.answers)
        end = max(start + 1, bisect_right(self.size_before, self.size_before[start] + size) - 1)
        return Part(self, range(start, end), self.size_before[end] - self.size_before[start])

    def add(self, answers: Sequence[object]) -> None:
        self.answers += answers
        if len(self.answers) == len(self.request.rows.texts):
            with contextlib.suppress(InvalidStateError):  # It has been cancelled.
                self.set_result(self.answers)

    def fail(self, error: BaseException) -> None:
        with contextlib.suppress(InvalidStateError):
            self.set_exception(error)


class Part(NamedTuple):
    job: Job
    rows: range
    size: int


class Batcher:
    """A context manager, in which the thread runs. `observe` is told each batch's scores and seconds."""

    def __init__(self, classifier: Classifier, observe: Callable[[Scores, float], None]) -> None:
        self.classifier, self.observe = classifier, observe
        self.size = classifier.batch_size or (ACCELERATOR_BATCH_ROWS if classifier.uses_accelerator else BATCH_ROWS)
        self._waiting: dict[Job, None] = {}  # In the order of their turns.
        self._changed, self._is_closed = threading.Condition(), False
        self._thread = threading.Thread(target=self._run, name="fewprompt-model", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        with self._changed:
            self._is_closed = True
            self.drop_all()
            self._changed.notify()
        self._thread.join()

    def drop_all(self) -> None:
        """Each request that is not yet answered fails with `Cancelled`."""
        with self._changed:
            for job in list(self._waiting):
                job.fail(Cancelled())

    def submit(self, request: Request) -> Job:
        job = Job(request, self.classifier.finds_in(request.rows))
        with self._changed:
            self._waiting[job] = None
            job.add_done_callback(self._forget)
            job.add([])  # A request with no rows is done.
            self._changed.notify()
        return job

    def _forget(self, job: Future[list[object]]) -> None:
        with self._changed:
            del self._waiting[job]  # type: ignore[arg-type]

    def _run(self) -> None:
        while parts := self._next_batch():
            self._answer(parts)
            del parts  # Or users' rows would stay in memory until the next request.

    def _next_batch(self) -> list[Part]:
        """An equal share of each request of the kind whose turn it is. It is empty once the batcher is closed."""
        with self._changed:
            while not (jobs := [job for job in self._waiting if not job.done()]):
                if self._is_closed:
                    return []
                self._changed.wait()
            jobs = [job for job in jobs if job.kind == jobs[0].kind]
            room = 1 if jobs[0].request.explain else self.size  # One row's reasons take as long as a batch.
            parts, share = [], room // len(jobs)
            for job in jobs:
                parts.append(job.next_part(share))
                if (room := room - parts[-1].size) <= 0:
                    break
            for job in (*jobs[len(parts) :], *jobs[: len(parts)]):  # Other kinds come first, and these parts last.
                self._waiting[job] = self._waiting.pop(job)
            return parts

    def _answer(self, parts: Sequence[Part]) -> None:
        """If a batch fails, each request in it is tried alone, so that only the one at fault fails."""

        def stop_if_unwanted(count: int) -> None:
            if all(part.job.done() for part in parts):
                raise Cancelled

        try:
            started, start, replies = time.perf_counter(), 0, []
            scores = self.classifier.examine(_joined(parts), parts[0].job.request.explain, stop_if_unwanted)
            for job, rows, _ in parts:
                replies.append(job.request.reply(self.classifier, scores.take(range(start, start + len(rows)))))
                start += len(rows)
            self.observe(scores, time.perf_counter() - started)
        except BaseException as error:  # A panic in a Rust library is no Exception, and must not end this thread.
            if len(parts) == 1:
                parts[0].job.fail(error)
            else:
                for part in (part for part in parts if not part.job.done()):
                    self._answer([part])
        else:
            for part, reply in zip(parts, replies, strict=True):
                part.job.add(reply)


def _joined(parts: Sequence[Part]) -> Rows:
    """A column that no request has stays absent, since a model finds aspects only if it is given none."""
    return Rows._make(
        [cells and cells[row] for part, cells in zip(parts, column, strict=True) for row in part.rows]
        if any(column)
        else None
        for column in zip(*(part.job.request.rows for part in parts), strict=True)
    )

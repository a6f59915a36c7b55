"""Long work in a thread of its own, which a page can watch and stop."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

TICK_SECONDS = 0.3

Progress = Callable[[int, int], bool]
Result = TypeVar("Result")


class Job:
    """One visitor's request. `report` is its `progress` callback, whose answer tells the work whether to go on."""

    def __init__(self) -> None:
        self.done = self.total = 0
        self.is_wanted, self.started = True, time.monotonic()

    def report(self, done: int, total: int) -> bool:
        self.done, self.total, self.started = done, total, self.started if done else time.monotonic()
        return self.is_wanted

    @property
    def seconds_left(self) -> float | None:
        return (time.monotonic() - self.started) * (self.total - self.done) / self.done if self.done else None

    def watch(self, work: Callable[[Progress], Result], show: Callable[[], Result]) -> Iterator[Result]:
        """Yields what `show` gives until the work ends, and then its result. Closing the iterator stops the work."""
        pool = ThreadPoolExecutor(1)
        future = pool.submit(work, self.report)
        pool.shutdown(wait=False)
        try:
            yield show()
            while not wait([future], TICK_SECONDS).done:
                yield show()
        finally:
            self.is_wanted &= future.done()
        yield future.result()

"""Classifies a file of any length a chunk at a time, in input order, in one process or several."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from ..data.examples import Source
from ..data.outputs import Output
from ..data.table import Row, chunked
from ..data.writers import is_flat, write_answers
from ..model.errors import FewPromptError
from ..model.predictor import Progress, Scores
from ..model.rows import Rows
from .answer_columns import AnswerColumns, mixes_types, typical_answer
from .classifier import Cancelled, Classifier, Requests, Watcher, counting
from .forecast import Forecast, faster_way
from .journal import Journal, input_fingerprint
from .repeats import Plan, Repeats
from .sources import rows_in

logger = logging.getLogger(__name__)

# Rows are sorted by length within a chunk. Chunks never depend on the number of processes, so neither do scores.
CHUNK_ROWS, ACCELERATOR_CHUNK_ROWS = 1024, 16_384
ASPECTS_COST = 8  # Finding aspects is about this much slower, and reports progress only after each chunk.
FAST_GAIN = 4  # With `fast`, few of a chunk's rows reach the model, which is slow on few.
WARNINGS_SHOWN = 3


class Team(NamedTuple):
    """The processes that share a job. `gather` joins each one's list, in order."""

    rank: int = 0
    size: int = 1
    gather: Callable[[list[Any]], list[Any]] = list


def chunk_rows(classifier: Classifier, finds: bool) -> int:
    rows = CHUNK_ROWS * (FAST_GAIN if classifier.shortcuts and not finds else 1)
    return max(1, (ACCELERATOR_CHUNK_ROWS if classifier.uses_accelerator else rows) // (ASPECTS_COST if finds else 1))


@dataclass
class FileJob:
    """Writes a source's rows with their answers. Only the main process writes, and it holds the output's lock."""

    classifier: Classifier
    source: Source
    output: Output | None
    requests: Requests
    team: Team = field(default_factory=Team)
    watcher: Watcher | None = None

    def __post_init__(self) -> None:
        self.finds = self.classifier.finds_in(rows_in(self.source, []))
        self.journal: Journal | None = None
        self.warned, self.first_warnings = 0, list[str]()

    @property
    def chunk_rows(self) -> int:
        return chunk_rows(self.classifier, self.finds)

    def run(self, resume: bool, fast: bool = False) -> None:
        table = self.source.table
        if fast:
            progress = self.watcher and counting(self.watcher, table.count)
            self.classifier = self.classifier.quickened(table.count, self._rows_at, progress)
        review_below = self.requests.review_below(self.classifier, table.count, self._rows_at)
        scored = self._scored_chunks(self._open_journal(resume))
        if self.team.rank:
            for _ in scored:
                pass
            return
        typical = typical_answer(self.classifier, self.requests, self.finds)
        is_typed = self.output is not None and self.output.suffix == ".parquet"
        as_text = is_typed and mixes_types(self.classifier.spec, self.requests.none_label)
        columns = AnswerColumns(table.columns, typical, is_flat(self.output), as_text)
        for usual, name in columns.names.items():
            if name != usual:
                logger.info(f"The file has its own {usual!r} column, so ours is {name!r}.")
        try:
            lines = (self._lines(plan, fresh, columns, review_below) for plan, fresh in scored)
            write_answers(self.output, table, columns.typical, lines)
        except Cancelled:
            if self.journal:
                self.journal.remove()
            raise
        if self.journal:
            self.journal.remove()
        if self.output:
            logger.info(f"Wrote {table.count:,} rows to {self.output.path}.")
        if self.warned:
            logger.warning(
                f"{self.warned:,} row(s) have a warning; see the {columns.names['warning']!r} column. "
                f"First, {'; '.join(self.first_warnings)}."
            )

    def _rows_at(self, places: list[int]) -> Rows:
        wanted = set(places)
        return rows_in(self.source, [row for place, row in enumerate(self.source.table.rows()) if place in wanted])

    def _open_journal(self, resume: bool) -> int:
        """Returns how many chunks are finished. A model that is not as its files are has no journal."""
        classifier, located, refusal = self.classifier, self.classifier.located, None
        if self.output and not self.team.rank and located and not located.has_changed:
            options = [self.chunk_rows, classifier.precision, classifier.effort or "auto", self.requests.explain]
            job = {"input": input_fingerprint(self.source), "model": located.fingerprint(), "options": ascii(options)}
            job["links of --fast"] = classifier.shortcuts or ""
            try:
                self.journal = Journal(self.output.path, job, must_match=resume)
            except FewPromptError as error:
                refusal = str(error)
        elif resume and not self.team.rank:
            refusal = "Only a job with a saved model can be resumed: give the model's folder."
        finished, refusal = self.team.gather([(self.journal.chunks if self.journal else 0, refusal)])[0]
        if refusal:
            raise FewPromptError(refusal)
        return finished

    def _scored_chunks(self, finished: int) -> Iterator[tuple[Plan, Scores]]:
        """Each chunk's plan, with the scores of its fresh rows."""
        classifier, team, explain = self.classifier, self.team, self.requests.explain
        repeats = Repeats(self.source.columns.values(), classifier.spec.labels)
        plans = map(repeats.plan, chunked(self.source.table.rows(), self.chunk_rows))
        replayed = self.journal.replay(classifier.spec.problem) if self.journal else None
        for _ in range(finished):
            plan = next(plans)
            if replayed:
                yield plan, next(replayed)
        with self._progress(min(finished * self.chunk_rows, self.source.table.count)) as progress:
            for round_plans in chunked(plans, team.size):
                mine = [plan.fresh for plan in round_plans[team.rank : team.rank + 1]]
                found = team.gather([classifier.examine(rows_in(self.source, own), explain, progress) for own in mine])
                progress(sum(len(plan.chunk) for plan in round_plans) - sum(map(len, mine)))
                for plan, scores in zip(round_plans, found, strict=True):
                    if self.journal:
                        self.journal.append(scores)
                    yield plan, scores

    def _lines(self, plan: Plan, fresh: Scores, columns: AnswerColumns, review_below: float | None) -> list[Row]:
        lines, answers = [], self.classifier.answers(plan.complete(fresh), self.requests.none_label, review_below)
        for (number, row), answer in zip(plan.chunk, answers, strict=True):
            lines += columns.lines(row, answer)
            if "warning" in answer:
                self.warned += 1
                self.first_warnings += [f"row {number}: {answer['warning']}"] * (self.warned <= WARNINGS_SHOWN)
        return lines

    @contextlib.contextmanager
    def _progress(self, done: int) -> Iterator[Progress]:
        total, is_shown = self.source.table.count, not self.team.rank
        if done:
            logger.info(f"Going on from row {done:,}.")
        if self.watcher is not None:
            yield counting(self.watcher, total, done)
            return
        advice = faster_way(self.classifier, self.requests.explain)
        forecast = Forecast(total - done, self.chunk_rows * self.team.size, advice)
        # Long rows go first within a chunk, so only the overall mean rate gives a steady time left.
        with tqdm(total=total, initial=done, unit="row", smoothing=0, delay=1, disable=not is_shown) as bar:

            def update(count: int) -> None:
                bar.update(count)
                if (message := forecast.update(count)) and is_shown:
                    bar.clear()
                    logger.info(message)

            yield update

"""Classifies a file of any length a chunk at a time, in input order, in one process or several."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from ..data.examples import Source
from ..data.outputs import Output
from ..data.table import Row, chunked
from ..data.writers import is_flat, write_answers
from ..model.errors import FewPromptError
from ..model.prediction import Scores
from .answering import answer
from .classifier import Classifier, Progress
from .forecast import Forecast, faster_way
from .journal import Journal, input_fingerprint
from .repeats import Chunk, Plan, Repeats
from .results import AspectColumns, Requests, ResultColumns

logger = logging.getLogger(__name__)

# Rows are sorted by length within a chunk. Chunks never depend on the number of processes, so neither do scores.
CHUNK_ROWS, ACCELERATOR_CHUNK_ROWS = 1024, 16_384
WARNINGS_SHOWN = 3


class Team(NamedTuple):
    """The processes that share a job. `gather` joins each one's list, in order."""

    rank: int = 0
    size: int = 1
    gather: Callable[[list[Any]], list[Any]] = list


def predict_file(
    classifier: Classifier,
    source: Source,
    output: Output | None,
    resume: bool,
    batch_size: int | None = None,
    requests: Requests = Requests(),  # noqa: B008
    team: Team = Team(),  # noqa: B008
    options: Mapping[str, object] | None = None,
) -> None:
    """Writes the source's rows with their predictions. Only the main process writes, and it holds the output's lock.

    Args:
        options: Those that change the scores. A job is resumed only with the same ones.
    """
    is_main, chunk_rows = team.rank == 0, CHUNK_ROWS if classifier.device_type == "cpu" else ACCELERATOR_CHUNK_ROWS
    journal, refusal = None, None
    if output is not None and is_main:
        try:
            job = {"input": input_fingerprint(source), "model": classifier.fingerprint()}
            job["options"] = ascii([chunk_rows, sorted((options or {}).items()), requests])
            journal = Journal(output.path, job, must_match=resume)
        except FewPromptError as error:
            refusal = str(error)
    finished_chunks, refusal = team.gather([(journal.chunks if journal else 0, refusal)])[0]
    if refusal:
        raise FewPromptError(refusal)
    total, done = source.table.count, min(finished_chunks * chunk_rows, source.table.count)
    if done:
        logger.info(f"Going on from row {done:,}.")
    repeats = Repeats(source.columns.values(), classifier.labels.names)
    advice = faster_way(classifier.located.task, classifier.effort, requests.explain, classifier.device_type)
    scored = _scored_chunks(
        partial(_score, classifier, source, batch_size, requests),
        map(repeats.plan, chunked(source.table.rows(), chunk_rows)),
        journal,
        finished_chunks,
        team,
        _progress(total, done, Forecast(total - done, chunk_rows * team.size, advice), is_shown=is_main),
    )
    if not is_main:
        for _ in scored:
            pass
        return

    results = (AspectColumns if finds_aspects(classifier, source) else ResultColumns)(
        source.table.columns, classifier.labels, is_flat(output), requests
    )
    for usual, name in results.names.items():
        if name != usual:
            logger.info(f"The file has its own {usual!r} column, so ours is {name!r}.")
    warned = 0
    first_warnings: list[str] = []

    def result_chunks() -> Iterator[list[Row]]:
        nonlocal warned
        for plan, fresh in scored:
            chunk, scores = plan.chunk, plan.complete(fresh)
            warned += len(scores.warnings)
            first_warnings.extend(f"row {chunk[row][0]}: {problem}" for row, problem in scores.warnings.items())
            del first_warnings[WARNINGS_SHOWN:]
            yield [line for index, (_, row) in enumerate(chunk) for line in results.add(row, scores, index)]

    write_answers(output, source.table, results.typical, result_chunks())
    if journal and output:
        journal.remove()
        logger.info(f"Wrote {source.table.count:,} rows to {output.path}.")
    if warned:
        column = results.names["warning"]
        logger.warning(
            f"{warned:,} row(s) have a warning; see the {column!r} column. First, {'; '.join(first_warnings)}."
        )


def finds_aspects(classifier: Classifier, source: Source) -> bool:
    return classifier.located.task.finds_aspects and "aspect" not in source.columns


def _score(
    classifier: Classifier,
    source: Source,
    batch_size: int | None,
    requests: Requests,
    chunk: Chunk,
    progress: Progress,
) -> Scores:
    examples = [source.example(*row) for row in chunk]
    if not finds_aspects(classifier, source):
        return answer(classifier, examples, requests, batch_size, progress)
    texts = [row.get(source.columns["text"]) for _, row in chunk]
    scores = classifier.find(texts, [example.image for example in examples], batch_size)
    progress(len(chunk))
    return scores


@contextlib.contextmanager
def _progress(total: int, done: int, forecast: Forecast, is_shown: bool) -> Iterator[Progress]:
    # Long rows go first within a chunk, so only the overall mean rate gives a steady time left.
    with tqdm(
        total=total, initial=done, unit="row", smoothing=0, delay=1, disable=not is_shown, file=sys.stderr
    ) as bar:

        def update(count: int) -> None:
            bar.update(count)
            if (message := forecast.update(count)) and is_shown:
                bar.clear()
                logger.info(message)

        yield update


def _scored_chunks(
    score: Callable[[Chunk, Progress], Scores],
    plans: Iterator[Plan],
    journal: Journal | None,
    finished_chunks: int,
    team: Team,
    showing_progress: contextlib.AbstractContextManager[Progress],
) -> Iterator[tuple[Plan, Scores]]:
    """Each chunk's plan, with the scores of its fresh rows."""
    replayed = journal.replay() if journal else None
    for _ in range(finished_chunks):
        plan = next(plans)
        if replayed:
            yield plan, next(replayed)
    with showing_progress as progress:
        for round_plans in chunked(plans, team.size):
            mine = [plan.fresh for plan in round_plans[team.rank : team.rank + 1]]
            found = team.gather([score(rows, progress) for rows in mine])
            progress(sum(len(plan.chunk) for plan in round_plans) - sum(map(len, mine)))
            for plan, scores in zip(round_plans, found, strict=True):
                if journal:
                    journal.append(scores)
                yield plan, scores

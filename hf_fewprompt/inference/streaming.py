"""Classifies a file of any length a chunk at a time, in input order, in one process or several."""

import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from accelerate import PartialState
from accelerate.utils import gather_object
from tqdm.auto import tqdm

from ..data.examples import Source
from ..data.outputs import Output
from ..data.table import Row, chunked
from ..data.writers import is_flat, write_answers
from ..model.errors import FewPromptError
from ..model.hardware import leave_process_group_at_exit
from ..model.prediction import Scores
from .answering import answer
from .classifier import Classifier
from .journal import Journal, input_fingerprint
from .results import AspectColumns, Requests, ResultColumns

logger = logging.getLogger(__name__)

# Rows are sorted by length within a chunk. Chunks never depend on the number of processes, so neither do scores.
CHUNK_ROWS = 1024
WARNINGS_SHOWN = 3

Chunk = list[tuple[int, Row]]


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def join_processes(use_cpu: bool) -> PartialState:
    leave_process_group_at_exit()
    with _stdout_to_stderr():  # Gloo greets on stdout, where the results go.
        return PartialState(cpu=use_cpu)


def predict_file(
    classifier: Classifier,
    source: Source,
    output: Output | None,
    resume: bool,
    batch_size: int,
    requests: Requests = Requests(),  # noqa: B008
    processes: PartialState | None = None,
    options: Mapping[str, object] | None = None,
) -> None:
    """Writes the source's rows with their predictions. Only the main process writes, and it holds the output's lock.

    Args:
        options: Those that change the scores. A job is resumed only with the same ones.
    """
    is_main = processes is None or processes.is_main_process
    journal, refusal = None, None
    if output is not None and is_main:
        try:
            job = {"input": input_fingerprint(source), "model": classifier.fingerprint()}
            job["options"] = ascii([CHUNK_ROWS, sorted((options or {}).items()), requests])
            journal = Journal(output.path, job, must_match=resume)
        except FewPromptError as error:
            refusal = str(error)
    start = [(journal.chunks if journal else 0, refusal)]
    finished_chunks, refusal = (gather_object(start) if processes else start)[0]
    if refusal:
        raise FewPromptError(refusal)
    if finished_chunks and is_main:
        logger.info(f"Going on from row {min(finished_chunks * CHUNK_ROWS, source.table.count):,}.")
    scored = _scored_chunks(
        partial(_score, classifier, source, batch_size, requests), source, journal, finished_chunks, processes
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
        for chunk, scores in scored:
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
    batch_size: int,
    requests: Requests,
    chunk: Chunk,
    progress: Callable[[int], object],
) -> Scores:
    examples = [source.example(*row) for row in chunk]
    if not finds_aspects(classifier, source):
        return answer(classifier, examples, requests, batch_size, progress)
    texts = [row.get(source.columns["text"]) for _, row in chunk]
    scores = classifier.find(texts, [example.image for example in examples], batch_size)
    progress(len(chunk))
    return scores


def _scored_chunks(
    score: Callable[[Chunk, Callable[[int], object]], Scores],
    source: Source,
    journal: Journal | None,
    finished_chunks: int,
    processes: PartialState | None,
) -> Iterator[tuple[Chunk, Scores]]:
    rank, size = (processes.process_index, processes.num_processes) if processes else (0, 1)
    chunks = chunked(source.table.rows(), CHUNK_ROWS)
    replayed = journal.replay() if journal else None
    for _ in range(finished_chunks):
        chunk = next(chunks)
        if replayed:
            yield chunk, next(replayed)
    total, done = source.table.count, min(finished_chunks * CHUNK_ROWS, source.table.count)
    # Long rows go first within a chunk, so only the overall mean rate gives a steady time left.
    with tqdm(total=total, initial=done, unit="row", smoothing=0, delay=1, disable=rank > 0, file=sys.stderr) as bar:
        for round_chunks in chunked(chunks, size):
            mine = round_chunks[rank : rank + 1]
            found = [score(rows, bar.update) for rows in mine]
            bar.update(sum(map(len, round_chunks)) - sum(map(len, mine)))
            for chunk, scores in zip(round_chunks, gather_object(found) if processes else found, strict=True):
                if journal:
                    journal.append(scores)
                yield chunk, scores

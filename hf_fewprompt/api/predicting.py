"""Classifies a file into another."""

import contextlib
import os

from ..data.label_cells import Label
from ..data.writers import check_fits
from ..inference.classifier import Requests, Watcher, check_fast, counting
from ..inference.sources import Column, Columns, Data, Reading, open_output
from ..inference.streaming import FileJob, Team
from ..model.errors import FewPromptError
from ..model.task_spec import Effort, Precision
from .loading import Loader, Model


def classify_file(
    model: Model,
    rows: Data,
    output: str | os.PathLike[str] | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    none_label: Label | None = None,
    checked: Data | None = None,
    min_accuracy: float | None = None,
    explain: bool = False,
    fast: bool = False,
    progress: Watcher | None = None,
    text_column: Columns = None,
    label_column: Columns = None,
    aspect_column: Column = None,
    pair_column: Column = None,
    image_column: Column = None,
    encoding: str | None = None,
    sheet: str | None = None,
    no_header: bool = False,
    device: str | None = None,
    precision: Precision = "auto",
    effort: Effort | None = None,
    batch_size: int | None = None,
) -> None:
    """Writes each row with its answer, as `fewprompt predict` does, in memory that does not grow with the file.

    Args:
        model: As for `load`, or what `load` returned.
        rows: A path, a Hub data set's name, a list, a DataFrame or a Dataset.
        output: A .csv, .tsv, .xlsx, .jsonl, .json or .parquet file, which appears only when it is complete.
            By default, JSON Lines go to standard output.
        resume: Finish an interrupted job. It is refused if the rows, the model or its options have changed.
        overwrite: Replace the output even if it is not an unchanged output of ours.
        progress: Is called with the rows done and the rows in all, in place of the progress bar. If it returns
            `False`, `Cancelled` is raised and nothing is left behind.
        none_label, checked, min_accuracy, explain, fast: As for `Classifier.classify`.
        text_column, label_column, aspect_column, pair_column, image_column, encoding, sheet, no_header: Likewise.
        device, precision, effort, batch_size: As for `load`.

    Returns:
        Nothing. `Classifier.classify` gives the answers in memory.

    Example:
        >>> import hf_fewprompt
        >>> hf_fewprompt.classify_file("out/reviews", "examples/data/test.csv", "out/answers.csv")
        >>> hf_fewprompt.summarize("out/answers.csv")["rows"]
        16
    """
    if resume and output is None:
        raise FewPromptError("--resume needs the --output of the interrupted job.")
    loader, requests = Loader(model, device, precision, effort, batch_size), Requests(none_label, explain, min_accuracy)
    if fast:
        check_fast(effort)
    reading = Reading(text_column, label_column, aspect_column, pair_column, image_column, encoding, sheet, no_header)
    source = reading.open(rows, loader.spec, "ignored")
    requests.check(loader.spec, loader.spec.finds_aspects and "aspect" not in source.columns, checked, reading)
    place = open_output(output, overwrite, loader.reads, source, requests.checked and requests.checked.source)
    check_fits(place, source.table)
    if progress:
        counting(progress, source.table.count)(0)
    with place.locked() if place and os.environ.get("RANK", "0") == "0" else contextlib.nullcontext():
        team = Team()
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            from ..inference.processes import join_processes

            team, loader.device = join_processes(device, loader.located is not None and loader.located.kind == "onnx")
        FileJob(loader.load(), source, place, requests, team, progress).run(resume, fast)

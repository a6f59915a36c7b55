"""Classify every row of a file."""

import argparse
import contextlib
import gc
import os
from collections.abc import Iterator
from pathlib import Path

from ..model.errors import FewPromptError, refuse_arguments
from .options import (
    add_file,
    add_model,
    add_none_label,
    add_overwrite,
    add_scoring,
    open_for_model,
    open_output,
    share,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_file(parser, "the rows to classify")
    add = parser.add_argument_group("output").add_argument
    add(
        "--output",
        metavar="FILE",
        type=Path,
        help="a .csv, .tsv, .xlsx, .jsonl, .json or .parquet file (default: JSON Lines on stdout)",
    )
    add(
        "--resume", action="store_true", help="finish an interrupted job; refused if the input or the model has changed"
    )
    add_overwrite(add)
    add = parser.add_argument_group("acting on the answers").add_argument
    add_none_label(add)
    add("--checked", metavar="FILE", help="random rows of this kind with their true labels, for --min-accuracy")
    add(
        "--min-accuracy",
        metavar="SHARE",
        type=share,
        help="add a review column, such that the other rows are this accurate",
    )
    add(
        "--explain",
        action="store_true",
        help="add the words that counted most; a row takes as long as one for each word",
    )
    add_scoring(parser)


@contextlib.contextmanager
def _collecting_garbage_rarely() -> Iterator[None]:
    """A chunk is many small objects with no cycles, and searching them took a fifth of a fast model's time."""
    usual = gc.get_threshold()
    gc.set_threshold(50_000, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@_collecting_garbage_rarely()
def run(arguments: argparse.Namespace) -> None:
    from ..data.writers import check_fits
    from ..hub.locating import locate_model
    from ..inference.answering import check_review_options
    from ..model.labels import check_none_label

    check_review_options(arguments.checked, arguments.min_accuracy)
    if arguments.resume and arguments.output is None:
        raise FewPromptError("--resume needs the --output of the interrupted job.")
    located = locate_model(arguments.model)
    task, none_label = located.task, arguments.none_label
    source = open_for_model(arguments, task, labels="ignored")
    if task.finds_aspects and "aspect" not in source.columns:
        refuse_arguments(
            "Finding aspects", {name: getattr(arguments, name) for name in ("none_label", "checked", "explain")}
        )
    check_none_label(none_label, task.marks_unlike_rows, task.catch_all)
    checked = arguments.checked and open_for_model(arguments, task, "required", arguments.checked)
    output = open_output(arguments, source, *filter(None, [checked]))
    check_fits(output, source.table)
    with output.locked() if output and os.environ.get("RANK", "0") == "0" else contextlib.nullcontext():
        from ..inference.loading import load_classifier
        from ..inference.results import Requests
        from ..inference.streaming import Team, predict_file

        team, device, size, threshold = Team(), arguments.device, arguments.batch_size, None
        if checked:
            from ..inference.reviewing import Checked, random_examples, review_threshold

            promise = Checked.read(checked, task.label_set, none_label, arguments.min_accuracy)
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            from ..inference.processes import join_processes

            team, device = join_processes(device, is_export=task.kind == "onnx")
        classifier = load_classifier(located, device, arguments.precision, arguments.effort)
        if checked:
            threshold = review_threshold(classifier, promise, random_examples(source), size)
        requests = Requests(none_label, threshold, arguments.explain)
        options = {"precision": arguments.precision, "effort": arguments.effort or "auto"}
        predict_file(classifier, source, output, arguments.resume, size, requests, team, options)

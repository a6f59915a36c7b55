"""Classify every row of a file."""

import argparse
import contextlib
import gc
from collections.abc import Iterator

from .options import add_file, add_model, add_none_label, add_overwrite, add_scoring, keywords, share


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_file(parser, "the rows to classify")
    add = parser.add_argument_group("output").add_argument
    add("--output", metavar="FILE", help="a .csv, .tsv, .xlsx, .jsonl, .json or .parquet file (default: stdout)")
    add("--resume", action="store_true", help="finish an interrupted job; refused if the input or model has changed")
    add_overwrite(add)
    add("--fast", action="store_true", help="learn cheaper links from a large file, which agree on 97%% of its rows")
    add = parser.add_argument_group("acting on the answers").add_argument
    add_none_label(add)
    add("--checked", metavar="FILE", help="random rows of this kind with their true labels, for --min-accuracy")
    add("--min-accuracy", metavar="SHARE", type=share, help="mark rows for review, so that the rest are this accurate")
    add("--explain", action="store_true", help="add the words that counted most; a row is read again for each word")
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
    from ..api.predicting import classify_file

    classify_file(arguments.model, arguments.file, **keywords(arguments))

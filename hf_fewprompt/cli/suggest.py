"""Pick the rows most worth labelling next."""

import argparse

from .options import add_file, add_hardware, add_model, add_overwrite, keywords, positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_file(parser, "unlabelled rows to choose from")
    add = parser.add_argument_group("choosing").add_argument
    add("--count", metavar="N", type=positive, help="how many rows to suggest (default: 20)")
    add("--random", action="store_true", help="draw them at random: rows to check, for predict and summarize --checked")
    add("--max-rows", metavar="N", type=positive, help="how many random rows to look at (default: 2000)")
    add("--seed", metavar="N", type=int, help="for drawing those rows (default: 0)")
    add = parser.add_argument_group("output").add_argument
    add("--output", metavar="FILE", help="a .csv, .xlsx or .jsonl file to fill in (default: JSON Lines on stdout)")
    add_overwrite(add)
    add("--include", metavar="FILE", help="your labelled rows: they are not suggested again, and are copied to the top")
    add_hardware(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..api.suggesting import suggest
    from ..data.cells import as_json

    rows = suggest(arguments.model, arguments.file, **keywords(arguments))
    if arguments.output is None:
        print(*map(as_json, rows), sep="\n")

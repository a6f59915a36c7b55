"""Pick the rows most worth labelling next."""

import argparse

from .options import add_encoders, add_file, add_labels, add_overwrite, keywords, positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="[MODEL]", help="a model to guess with (default: one is fitted on the spot)")
    # With nargs="?" on either, argparse would refuse an option between MODEL and FILE. A lone FILE comes as the model.
    add_file(parser, "unlabelled rows to choose from").required = False
    add = parser.add_argument_group("choosing").add_argument
    add("--count", metavar="N", type=positive, help="how many rows to suggest (default: 20)")
    add("--include", metavar="FILE", help="your labelled rows: they are learned from, and copied to the top")
    add("--random", action="store_true", help="draw them at random: rows to check, for predict and summarize --checked")
    add("--max-rows", metavar="N", type=positive, help="how many random rows to look at (default: 2000)")
    add("--seed", metavar="N", type=int, help="for drawing those rows (default: 0)")
    add_labels(parser.add_argument_group("with no MODEL").add_argument)
    add = parser.add_argument_group("output").add_argument
    add("--output", metavar="FILE", help="a .csv, .xlsx or .jsonl file to fill in (default: JSON Lines on stdout)")
    add_overwrite(add)
    add_encoders(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..data.cells import as_json
    from ..labelling.suggesting import suggest

    rows = suggest(arguments.model, arguments.file, **keywords(arguments))
    if arguments.output is None:
        print(*map(as_json, rows), sep="\n")

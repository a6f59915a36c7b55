"""Label rows in the browser, with a model that learns from each answer, and finish with a trained one."""

import argparse

from .options import add_encoders, add_file, add_labels, keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file(parser, "the rows to label, which are never written to")
    add = parser.add_argument_group("the project").add_argument
    add("--project", metavar="DIR", required=True, help="for the answers, the labelled file and the model")
    add_labels(add)
    add("--port", metavar="P", type=int, help="the port on 127.0.0.1, or 0 for any (default: 7870 if it is free)")
    add_encoders(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..apps.labelling_page import label
    from ..apps.serving import stopping_on_signals

    with stopping_on_signals():
        label(arguments.file, **keywords(arguments))

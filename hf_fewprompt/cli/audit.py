"""List the labelled rows that are most likely wrong."""

import argparse

from .options import add_encoders, add_file, add_labels, add_overwrite, keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file(parser, "labelled rows")
    add_labels(parser.add_argument_group("the labels").add_argument)
    add = parser.add_argument_group("output").add_argument
    add("--output", metavar="FILE", help="write the rows here, most doubtful first, with suggested and doubt")
    add_overwrite(add)
    add_encoders(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..labelling.auditing import audit

    print(audit(arguments.file, **keywords(arguments)).to_text())

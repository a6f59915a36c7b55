"""Find the groups in unlabelled rows, or the category that a model lacks."""

import argparse
from pathlib import Path

from .options import add_encoders, add_file, add_overwrite, keywords, positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file(parser, "rows to group")
    add = parser.add_argument_group("grouping").add_argument
    add("--count", metavar="K", type=positive, help="how many groups (default: as suits the rows and the model)")
    add("--model", metavar="MODEL", help="put first the groups that fit this model's labels worst")
    add("--max-rows", metavar="N", type=positive, help="group only this many random rows (default: all)")
    add("--seed", metavar="N", type=int, help="for drawing rows and starting the groups (default: 0)")
    add = parser.add_argument_group("output").add_argument
    add("--output", metavar="FILE", help="write the rows here, by group, with group, group_name and typical")
    add("--plots", metavar="DIR", type=Path, help="save a bar chart of the groups here")
    add_overwrite(add)
    add_encoders(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..labelling.discovering import discover

    print(discover(arguments.file, model=arguments.model, **keywords(arguments)).to_text())

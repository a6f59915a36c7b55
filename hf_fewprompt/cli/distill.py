"""Teach small, fast classifiers to answer as a model does, and to ask it when they are unsure."""

import argparse

from .options import add_file, add_hardware, add_model, keywords, positive, share


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_file(parser, "unlabelled rows for the model to label, thousands if possible")
    add = parser.add_argument
    add("--output-dir", metavar="DIR", required=True, help="where to save; it serves as MODEL")
    add("--min-agreement", metavar="SHARE", type=share, help="with the model (default: 0.98); 0 saves a student alone")
    add = parser.add_argument_group("the student").add_argument
    add("--student", metavar="NAME", help="an encoder's Hub id or folder (default: of MiniLM's size, by language)")
    add("--layers", metavar="N", type=positive, help="keep its first N layers (default: all; 6 of a default student)")
    add("--max-rows", metavar="N", type=positive, help="how many random rows to use (default: 10000)")
    add("--epochs", metavar="N", type=positive, help="passes over them (default: 2, or more for few rows)")
    add("--seed", metavar="N", type=int, help="the same seed gives the same student (default: 0)")
    add_hardware(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..training.distilling import distill

    distilled = distill(arguments.model, arguments.file, **keywords(arguments))
    print(f"Saved to {arguments.output_dir}. {distilled}")

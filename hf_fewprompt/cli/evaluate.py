"""Score a model on labelled rows."""

import argparse
import json

from .options import add_file, add_model, add_none_label, add_overwrite, add_scoring, keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_file(parser, "labelled rows that the model was not trained on")
    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print the scores as JSON, each from 0 to 1")
    add("--mistakes", metavar="N", type=int, help="how many of the most confident mistakes to list (default: 5)")
    add("--plots", metavar="DIR", help="save plots here: confusion, calibration, and accuracy by share accepted")
    add_overwrite(add)
    add_none_label(add)
    add_scoring(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..api.evaluating import evaluate

    scores = evaluate(arguments.model, arguments.file, **keywords(arguments, "json"))
    print(json.dumps(scores, ensure_ascii=False) if arguments.json else scores)

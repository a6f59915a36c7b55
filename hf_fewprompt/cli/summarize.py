"""Give each label's share of a file of predictions, and say whether it has drifted."""

import argparse
import json
from pathlib import Path

from .options import add_file, add_overwrite, json_labels, json_object, keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file(parser, "what predict wrote, perhaps with true labels in some random rows")
    add = parser.add_argument_group("the summary").add_argument
    add("--against", metavar="EARLIER", help="the same model's predictions for earlier rows, to look for drift from")
    add("--by", metavar="COLUMN", help="give the shares for each value of this column too, or each month of its dates")
    add("--checked", metavar="FILE", help="random rows of those, with their true labels, to correct the shares with")
    add("--label-map", metavar="JSON", type=json_object, help="other names for the labels, as given in training")
    add("--labels", metavar="JSON", type=json_labels, default=(), help="true labels that the model never gives")
    add("--json", action="store_true", help="print the shares as JSON, each from 0 to 1")
    add("--plots", metavar="DIR", type=Path, help="save bar charts of the shares here")
    add_overwrite(add)


def run(arguments: argparse.Namespace) -> None:
    from ..evaluation.summarizing import summarize
    from ..evaluation.summary import summary_text

    summary = summarize(arguments.file, **keywords(arguments, "json"))
    print(json.dumps(summary, ensure_ascii=False) if arguments.json else summary_text(summary))

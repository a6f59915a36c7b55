"""Compare two models on the same rows."""

import argparse
import json

from .options import add_file, add_none_label, add_overwrite, add_scoring, json_object, keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="the model in use: a folder, a Hub id or a starter's name")
    parser.add_argument("new", metavar="NEW", help="the model that may replace it")
    add_file(parser, "rows that neither model was trained on, with or without labels")
    add = parser.add_argument_group("the comparison").add_argument
    add("--label-map", metavar="JSON", type=json_object, help='renamed or merged labels, as {"old name": "new name"}')
    add_none_label(add)
    add("--json", action="store_true", help="print the figures as JSON, with scores from 0 to 1")
    add("--changes", metavar="N", type=int, help="how many of the changed rows to list (default: 10)")
    add(
        "--output",
        metavar="CHANGED",
        help="write all changed rows to a .csv, .tsv, .xlsx, .jsonl, .json or .parquet file",
    )
    add_overwrite(add)
    add_scoring(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..api.comparing import compare

    found = compare(arguments.old, arguments.new, arguments.file, **keywords(arguments, "old", "new", "json"))
    print(json.dumps(found, ensure_ascii=False) if arguments.json else found)

"""Pick the rows most worth labelling next."""

import argparse
import logging
from pathlib import Path

from ..model.errors import FewPromptError
from .options import add_file, add_hardware, add_model, open_for_model, positive

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_file(parser, "unlabelled rows to choose from")
    add = parser.add_argument_group("choosing").add_argument
    add("--count", metavar="N", type=positive, default=20, help="how many rows to suggest (default: 20)")
    add("--max-rows", metavar="N", type=positive, default=2000, help="how many random rows to look at (default: 2000)")
    add("--seed", metavar="N", type=int, default=0, help="for drawing those rows (default: 0)")
    add = parser.add_argument_group("output").add_argument
    add(
        "--output",
        metavar="FILE",
        type=Path,
        help="a new .csv, .xlsx or .jsonl file to fill in (default: JSON Lines on stdout)",
    )
    add("--include", metavar="FILE", help="your labelled rows: they are not suggested again, and are copied to the top")
    add_hardware(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..data.writers import check_output, write_rows
    from ..hub.locating import locate_model
    from ..inference.classifier import load_classifier
    from ..inference.suggestion import draw_unlabeled, rows_to_label

    located, output = locate_model(arguments.model), arguments.output
    source = open_for_model(arguments, located.task, labels="optional", split="train")
    if output is not None:
        check_output(output, source.table)
        if output.exists():
            raise FewPromptError(f"{output} exists, and may hold labels that you filled in; choose another name.")
    earlier = (
        open_for_model(arguments, located.task, "required", arguments.include, "train") if arguments.include else ()
    )
    known = [example for example in earlier if example.label is not None]
    pool = draw_unlabeled(source, max(arguments.max_rows, arguments.count), arguments.seed, known)
    classifier = load_classifier(located, arguments.device, arguments.precision)
    rows = rows_to_label(classifier, source, pool, arguments.count, known, output.parent if output else Path())
    write_rows(
        output, list(dict.fromkeys([*source.table.columns, *(name for row in rows for name in row)])), [rows], rows
    )
    if output is not None:
        logger.info(
            f"Wrote {len(rows) - len(known)} rows to label to {output}. Fill in the blank labels, and train on it."
        )

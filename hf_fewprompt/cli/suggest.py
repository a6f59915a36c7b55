"""Pick the rows most worth labelling next."""

import argparse
import contextlib
import logging
from pathlib import Path

from .options import add_file, add_hardware, add_model, add_overwrite, open_for_model, open_output, positive

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_file(parser, "unlabelled rows to choose from")
    add = parser.add_argument_group("choosing").add_argument
    add("--count", metavar="N", type=positive, default=20, help="how many rows to suggest (default: 20)")
    add("--random", action="store_true", help="draw them at random: rows to check, for predict and summarize --checked")
    add("--max-rows", metavar="N", type=positive, default=2000, help="how many random rows to look at (default: 2000)")
    add("--seed", metavar="N", type=int, default=0, help="for drawing those rows (default: 0)")
    add = parser.add_argument_group("output").add_argument
    add(
        "--output",
        metavar="FILE",
        type=Path,
        help="a .csv, .xlsx or .jsonl file to fill in (default: JSON Lines on stdout)",
    )
    add_overwrite(add)
    add("--include", metavar="FILE", help="your labelled rows: they are not suggested again, and are copied to the top")
    add_hardware(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..data.writers import write_selection
    from ..hub.locating import locate_model

    located = locate_model(arguments.model)
    source = open_for_model(arguments, located.task, labels="optional", split="train")
    earlier = None
    if arguments.include is not None:
        earlier = open_for_model(arguments, located.task, "required", arguments.include, "train")
    output = open_output(arguments, source, *filter(None, [earlier]))

    from ..inference.loading import load_classifier
    from ..inference.suggestion import draw_at_random, draw_unlabeled, pick_rows, rows_to_label

    known = [example for example in earlier or () if example.label is not None]
    if earlier and (blank := earlier.table.count - len(known)):
        logger.warning(f"{earlier.table.name}: left out {blank} row(s) with no label.")
    if arguments.random:
        pool = draw_at_random(source, arguments.count, arguments.seed, known)
    else:
        pool = draw_unlabeled(source, max(arguments.max_rows, arguments.count), arguments.seed, known)
    with output.locked() if output else contextlib.nullcontext():
        picked = (
            pool
            if arguments.random
            else pick_rows(load_classifier(located, arguments.device, arguments.precision), pool, arguments.count)
        )
        label_column = located.task.columns.get("label", "label")
        rows = rows_to_label(source, picked, earlier, known, label_column, output.path.parent if output else Path())
        write_selection(output, source.table, rows)
    if output is not None:
        use = "give it with --checked" if arguments.random else "train on it"
        logger.info(f"Wrote {len(picked)} rows to label to {output.path}. Fill in the blank labels, and {use}.")

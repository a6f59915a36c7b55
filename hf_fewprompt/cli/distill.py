"""Teach small, fast classifiers to answer as a model does, and to ask it when they are unsure."""

import argparse
import dataclasses
import logging
from functools import partial
from pathlib import Path

from ..model.errors import FewPromptError
from .options import add_file, add_hardware, add_model, open_for_model, positive, share

logger = logging.getLogger(__name__)

MIN_ROWS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_file(parser, "unlabelled rows for the model to label, thousands if possible")
    parser.add_argument(
        "--output-dir", metavar="DIR", type=Path, required=True, help="where to save; it serves as MODEL"
    )
    parser.add_argument(
        "--min-agreement",
        metavar="SHARE",
        type=partial(share, may_be_zero=True),
        default=0.98,
        help="how often the chain must answer as the model does; 0 saves the student alone (default: 0.98)",
    )
    add = parser.add_argument_group("the student").add_argument
    add("--student", metavar="NAME", help="an encoder's Hub id or folder (default: of MiniLM's size, by language)")
    add(
        "--layers", metavar="N", type=positive, help="keep its first N layers (default: all, or 6 of a default student)"
    )
    add("--max-rows", metavar="N", type=positive, default=10_000, help="how many random rows to use (default: 10000)")
    add("--epochs", metavar="N", type=positive, help="passes over them (default: 2, or more for few rows)")
    add("--seed", metavar="N", type=int, default=0, help="the same seed gives the same student (default: 0)")
    add_hardware(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..hub.locating import locate_model
    from ..inference.suggestion import draw_unlabeled
    from ..model.safe_folder import check_folder

    given = locate_model(arguments.model)
    located = given.teacher or given
    check_folder(arguments.output_dir, "student")
    source = open_for_model(arguments, located.task, labels="ignored", split="train")
    examples = draw_unlabeled(source, arguments.max_rows, arguments.seed)
    if len(examples) < MIN_ROWS:
        raise FewPromptError(f"Distilling needs at least {MIN_ROWS} different texts, and there are {len(examples)}.")
    if located.task.finds_aspects and "aspect" not in source.columns:
        raise FewPromptError(
            "A student judges given aspects and does not find them: give it rows with an aspect column."
        )
    # A student that has seen no aspects must not be asked about them.
    task = dataclasses.replace(located.task, reads_aspects=any(example.aspect for example in examples))
    if "image" in source.columns:
        logger.info("The teacher sees the photos; the student reads text only.")

    from ..training.chaining import distill, save_chain
    from ..training.distillation import StudentTraining

    training = StudentTraining(task, arguments.student, arguments.layers, arguments.seed)
    hardware = arguments.device, arguments.precision
    distilled = distill(training, located, examples, arguments.min_agreement, *hardware, arguments.epochs)
    save_chain(training, distilled, located, arguments.output_dir)
    print(f"Saved to {arguments.output_dir}. {distilled.describe()}")
    if distilled.thresholds and distilled.shares["teacher"] > 0.5:
        logger.warning(
            "The teacher still answers most rows, so little is gained. Give more rows, or lower --min-agreement."
        )

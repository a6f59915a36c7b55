"""Teach a small, fast stock classifier to answer as a model does."""

import argparse
import dataclasses
import logging
from pathlib import Path

from ..model.errors import FewPromptError
from .options import add_file, add_hardware, add_model, open_for_model, positive

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_file(parser, "unlabelled rows for the model to label, thousands if possible")
    parser.add_argument(
        "--output-dir", metavar="DIR", type=Path, required=True, help="where to save; it serves as MODEL"
    )
    add = parser.add_argument_group("the student").add_argument
    add("--student", metavar="NAME", help="an encoder's Hub id or folder (default: of MiniLM's size, by language)")
    add("--layers", metavar="N", type=positive, help="keep its first N layers (default: all; 6 of the English default)")
    add("--max-rows", metavar="N", type=positive, default=10_000, help="how many random rows to use (default: 10000)")
    add("--epochs", metavar="N", type=positive, help="passes over them (default: 2, or more for few rows)")
    add("--seed", metavar="N", type=int, default=0, help="the same seed gives the same student (default: 0)")
    add_hardware(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..hub.locating import locate_model
    from ..hub.output_folder import check_output_folder
    from ..inference.classifier import load_classifier
    from ..inference.suggestion import draw_unlabeled
    from ..model.hardware import choose_device
    from ..training.distillation import MIN_ROWS, STUDENT_FILES, Distillation

    located = locate_model(arguments.model)
    check_output_folder(arguments.output_dir, "student", STUDENT_FILES)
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
    distillation = Distillation(task, arguments.student, arguments.layers, arguments.seed)
    if "image" in source.columns:
        logger.info("The teacher sees the photos; the student reads text only.")
    logger.info(f"Labelling {len(examples):,} rows.")
    teacher = load_classifier(located, arguments.device, arguments.precision).score(examples).probabilities
    facts = distillation.run(examples, teacher, choose_device(arguments.device), arguments.precision, arguments.epochs)
    distillation.save(arguments.output_dir, facts)
    print(
        f"Saved the student to {arguments.output_dir}. "
        f"It agrees with the teacher on {facts['agreement']:.1%} of {facts['held_back_rows']:,} rows held back."
    )

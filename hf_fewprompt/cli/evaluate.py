"""Score a model on labelled rows."""

import argparse
import json
import logging
from pathlib import Path

from ..model.errors import FewPromptError
from .options import add_file, add_hardware, add_model, add_overwrite, open_for_model, positive

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_file(parser, "labelled rows that the model was not trained on")
    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print the scores as JSON, each from 0 to 1")
    add(
        "--mistakes",
        metavar="N",
        type=int,
        default=5,
        help="how many of the most confident mistakes to list (default: 5)",
    )
    add("--plots", metavar="DIR", type=Path, help="save the confusion matrix and the calibration plot here")
    add_overwrite(add)
    add_hardware(parser).add_argument("--batch-size", metavar="N", type=positive, default=32, help="default: 32")


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from ..data.examples import LabelSet, usable
    from ..evaluation.plots import plot_files, save_plots
    from ..evaluation.report import Report
    from ..hub.locating import locate_model
    from ..inference.classifier import load_classifier
    from ..tasks.grades import grade_positions

    if arguments.overwrite and not arguments.plots:
        raise FewPromptError("--overwrite needs --plots.")
    plots = plot_files(arguments.plots, arguments.overwrite) if arguments.plots else []
    located = locate_model(arguments.model)
    source = open_for_model(arguments, located.task, labels="required")
    name, labels = source.table.name, LabelSet(located.task.labels, located.task.label_map)
    rows = usable(source, name)
    examples = [example for example in rows if example.label is not None]
    references = np.array(labels.ids(examples, name))
    if not examples:
        raise FewPromptError(f"{name} has no labelled rows.")
    if len(examples) < len(rows):
        logger.warning(f"{name}: left out {len(rows) - len(examples)} row(s) with no label.")
    scores = load_classifier(located, arguments.device, arguments.precision).score(examples, arguments.batch_size)
    scored = np.flatnonzero(~np.isnan(scores.probabilities[:, 0]))
    if not len(scored):
        raise FewPromptError(f"{name} has no labelled rows.")
    if scores.warnings:
        row, problem = next(iter(scores.warnings.items()))
        logger.warning(f"{len(scores.warnings)} row(s) had a problem. First, row {examples[row].number}: {problem}.")
    texts, numbers = [examples[row].text for row in scored], [examples[row].number for row in scored]
    grades = grade_positions(labels.names, labels.label_map)
    report = Report(labels.names, scores.probabilities[scored], references[scored], texts, numbers, grades)
    mistakes = max(0, arguments.mistakes)
    print(json.dumps(report.to_dict(mistakes), ensure_ascii=False) if arguments.json else report.to_text(mistakes))
    if plots:
        save_plots(report, plots)
        logger.info(f"Saved {' and '.join(str(file.path) for file in plots)}.")

"""Score a model on labelled rows."""

import argparse
import json
import logging
from pathlib import Path

from ..model.errors import FewPromptError
from .options import add_file, add_model, add_none_label, add_overwrite, add_scoring, open_for_model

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
    add(
        "--plots",
        metavar="DIR",
        type=Path,
        help="save plots here: confusion, calibration, and accuracy by share accepted",
    )
    add_overwrite(add)
    add_none_label(add)
    add_scoring(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..data.checks import usable
    from ..evaluation.drawing import REPORT_PLOTS, plot_files
    from ..hub.locating import locate_model
    from ..model.labels import check_none_label

    if arguments.overwrite and not arguments.plots:
        raise FewPromptError("--overwrite needs --plots.")
    plots = plot_files(arguments.plots, REPORT_PLOTS, arguments.overwrite) if arguments.plots else []
    located = locate_model(arguments.model)
    source = open_for_model(arguments, located.task, labels="required")
    check_none_label(arguments.none_label, located.task.marks_unlike_rows, located.task.catch_all)
    labels = located.task.label_set.with_none_label(arguments.none_label)
    source.label_lists = labels.lists
    name, rows = source.table.name, usable(source, source.table.name)
    examples = [example for example in rows if example.label is not None]
    targets = labels.targets(examples, name)
    if not examples:
        raise FewPromptError(f"{name} has no labelled rows.")
    if left_out := len(rows) - len(examples) - len(source.without_aspects()):
        advice = " For a row that has none of the labels, write none." * located.task.is_multi_label
        logger.warning(f"{name}: left out {left_out} row(s) with no label.{advice}")

    from ..evaluation.plots import save_plots
    from ..inference.evaluating import report_on, with_found_aspects
    from ..inference.loading import load_classifier

    classifier = load_classifier(located, arguments.device, arguments.precision, arguments.effort)
    report = report_on(classifier, examples, targets, name, arguments.batch_size, arguments.none_label)
    if located.task.finds_aspects and "aspect" in source.columns:
        report = with_found_aspects(report, classifier, [*examples, *source.without_aspects()], arguments.batch_size)
    mistakes = max(0, arguments.mistakes)
    print(json.dumps(report.to_dict(mistakes), ensure_ascii=False) if arguments.json else report.to_text(mistakes))
    if plots:
        save_plots(report, plots)
        logger.info(f"Saved {', '.join(str(file.path) for file in plots)}.")

"""Classify every row of a file."""

import argparse
import contextlib
import os
from pathlib import Path

from ..model.errors import FewPromptError
from .options import add_file, add_hardware, add_model, add_overwrite, open_for_model, open_output, positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_file(parser, "the rows to classify")
    add = parser.add_argument_group("output").add_argument
    add(
        "--output",
        metavar="FILE",
        type=Path,
        help="a .csv, .tsv, .xlsx, .jsonl, .json or .parquet file (default: JSON Lines on stdout)",
    )
    add(
        "--resume", action="store_true", help="finish an interrupted job; refused if the input or the model has changed"
    )
    add_overwrite(add)
    add_hardware(parser).add_argument("--batch-size", metavar="N", type=positive, default=32, help="default: 32")


def run(arguments: argparse.Namespace) -> None:
    from ..data.writers import check_fits
    from ..hub.locating import locate_model

    if arguments.resume and arguments.output is None:
        raise FewPromptError("--resume needs the --output of the interrupted job.")
    located = locate_model(arguments.model)
    source = open_for_model(arguments, located.task, labels="ignored")
    output = open_output(arguments, source)
    check_fits(output, source.table)
    with output.locked() if output and os.environ.get("RANK", "0") == "0" else contextlib.nullcontext():
        from ..inference.classifier import load_classifier
        from ..inference.streaming import join_processes, predict_file
        from ..model.hardware import choose_device

        device, processes = arguments.device, None
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            processes = join_processes(use_cpu=located.task.kind == "onnx" or choose_device(device).type == "cpu")
            device = processes.device.type if processes.device.type == "cpu" else str(processes.device)
        classifier = load_classifier(located, device, arguments.precision)
        options = {"precision": arguments.precision}
        predict_file(classifier, source, output, arguments.resume, arguments.batch_size, processes, options)

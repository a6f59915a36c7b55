"""Give each label's share of a file of predictions."""

import argparse
import json
import logging
from pathlib import Path

from ..model.errors import FewPromptError
from .options import add_file, add_overwrite, given_columns

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file(parser, "what predict wrote, perhaps with true labels in some random rows")
    add = parser.add_argument_group("the summary").add_argument
    add("--by", metavar="COLUMN", help="give the shares for each value of this column too, or each month of its dates")
    add("--checked", metavar="FILE", help="random rows of those, with their true labels, to correct the shares with")
    add("--json", action="store_true", help="print the shares as JSON, each from 0 to 1")
    add("--plots", metavar="DIR", type=Path, help="save bar charts of the shares here")
    add_overwrite(add)


def run(arguments: argparse.Namespace) -> None:
    from ..data.inputs import ReadOptions
    from ..data.readers import open_table
    from ..evaluation.drawing import plot_files
    from ..evaluation.summarizing import summarize
    from ..evaluation.summary import summary_text
    from ..evaluation.summary_plots import FILE_NAMES, save_summary_plots

    if arguments.overwrite and not arguments.plots:
        raise FewPromptError("--overwrite needs --plots.")
    if arguments.image_column is not None or (arguments.text_column and not arguments.checked):
        raise FewPromptError("summarize reads no photos, and reads texts only to match the rows of --checked.")
    plots = plot_files(arguments.plots, FILE_NAMES, arguments.overwrite) if arguments.plots else []
    names = ("prediction", "confidence", "aspects", *filter(None, [arguments.by]))
    table = open_table(
        arguments.file, ReadOptions(names, arguments.encoding, arguments.sheet, arguments.no_header), "test"
    )
    checked = arguments.checked and open_table(arguments.checked, ReadOptions(names, arguments.encoding, is_extra=True))
    summary = summarize(table, given_columns(arguments), arguments.by, checked)
    print(json.dumps(summary, ensure_ascii=False) if arguments.json else summary_text(summary))
    if plots:
        logger.info(f"Saved {', '.join(str(file.path) for file in save_summary_plots(summary, plots))}.")

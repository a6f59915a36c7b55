"""Export a model to ONNX, for faster prediction."""

import argparse
import logging
from pathlib import Path

from ..model.errors import FewPromptError
from .options import add_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "--output-dir", metavar="DIR", type=Path, required=True, help="where to save; it serves as MODEL"
    )
    parser.add_argument(
        "--int8", action="store_true", help="quantise the text encoders: faster, and slightly less exact"
    )


def run(arguments: argparse.Namespace) -> None:
    from ..hub.locating import locate_model
    from ..model.safe_folder import check_folder

    located = locate_model(arguments.model)
    if located.task.kind == "onnx":
        raise FewPromptError(f"{arguments.model} is an export already; give the model that it was made from.")
    check_folder(arguments.output_dir, "onnx")
    if located.task.finds_aspects:
        logging.getLogger(__name__).warning(
            "The export will judge the aspects that it is given, and will not find them."
        )
    try:
        import onnx  # noqa: F401
        import onnxruntime  # noqa: F401
    except ImportError as error:
        raise FewPromptError("Export needs ONNX and its runtime: pip install onnx onnxruntime") from error
    from ..export.graph import export_onnx

    export_onnx(located, arguments.output_dir, arguments.int8)
    print(f"Saved the export to {arguments.output_dir}. Use it as MODEL in fewprompt predict and evaluate.")

"""Try a model in the browser, on this computer only."""

import argparse
import importlib.util
from pathlib import Path

from ..model.errors import FewPromptError
from .options import add_hardware, add_model, positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "--port", metavar="N", type=positive, default=7860, help="the port on 127.0.0.1 (default: 7860)"
    )
    add_hardware(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..api.loading import load
    from ..apps.serving import listen

    listen(arguments.port).close()  # Gradio takes the port itself, but only after the model has loaded.
    if importlib.util.find_spec("gradio") is None:
        raise FewPromptError("The demo needs Gradio: pip install gradio")
    classifier = load(arguments.model, device=arguments.device, precision=arguments.precision)

    from ..apps.demo import serve

    name = Path(arguments.model).resolve().name if Path(arguments.model).exists() else arguments.model
    serve(classifier, name, arguments.port)

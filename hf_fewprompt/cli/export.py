"""Export a model to ONNX, for faster prediction."""

import argparse

from .options import add_model, keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument
    add("--output-dir", metavar="DIR", required=True, help="where to save; it serves as MODEL")
    add("--int8", action="store_true", help="quantise the text encoders: faster, and slightly less exact")


def run(arguments: argparse.Namespace) -> None:
    from ..exporting.exporter import export

    folder = export(arguments.model, **keywords(arguments))
    print(f"Saved the export to {folder}. Use it as MODEL in the other commands, or by itself with its handler.py.")

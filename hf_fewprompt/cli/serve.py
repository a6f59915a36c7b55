"""Answer HTTP requests in the Hugging Face text-classification protocol. Set FEWPROMPT_API_KEY to require a key."""

import argparse

from .options import add_model, add_scoring, keywords, positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument_group("listening").add_argument
    add("--host", metavar="H", help="0.0.0.0 lets other computers connect (default: 127.0.0.1, for this one only)")
    add("--port", metavar="P", type=int, help="the port, or 0 for any (default: 8000)")
    add = parser.add_argument_group("limits").add_argument
    add("--max-rows", metavar="N", type=positive, help="the most rows in a request (default: 1000)")
    add("--max-bytes", metavar="N", type=positive, help="the largest body (default: 2 MB, or 20 MB with photos)")
    add("--max-queue", metavar="N", type=positive, help="the most requests that wait for an answer (default: 512)")
    add_scoring(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..apps.server import serve

    serve(arguments.model, **keywords(arguments))

"""Parses the command line, and turns a user's mistake into one line and exit status 2."""

import argparse
import atexit
import gc
import logging
import os
import re
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from .. import __version__
from ..inference.kernel_caches import limit_kernel_caches
from ..model.errors import FewPromptError
from . import (
    audit,
    compare,
    demo,
    discover,
    distill,
    evaluate,
    export,
    label,
    predict,
    push,
    serve,
    suggest,
    summarize,
    train,
)
from .options import Once

COMMANDS = (
    train,
    predict,
    evaluate,
    compare,
    label,
    discover,
    suggest,
    audit,
    summarize,
    export,
    distill,
    serve,
    push,
    demo,
)
USER_ERROR = 2
INTERRUPTED = 130
OBJECTS_BETWEEN_COLLECTIONS = 20_000
# On a full disk, safetensors, tokenizers and torch raise errors of their own where Python would raise an OSError.
_WRITE_FAILURE = re.compile(r"\(os error \d+\)|file write failed|inline_container.*unexpected pos")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(USER_ERROR, f"error: {message} (see {self.prog} --help)\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fewprompt", description="Train a text classifier on a few dozen labelled rows, and use it.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        name, purpose = command.__name__.rpartition(".")[2], command.__doc__
        subparser = commands.add_parser(name, help=purpose, description=purpose)
        subparser.register("action", None, Once)
        subparser.register("action", "store_true", partial(Once, nargs=0, const=True, default=False))
        subparser.register("action", "store_false", partial(Once, nargs=0, const=False))
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    return parser


def _set_up_output() -> logging.Handler:
    """Our messages go to stderr. Libraries speak only of errors, unless the user's environment asks for more."""
    for library in ("TRANSFORMERS", "DATASETS", "HF_HUB", "EVALUATE"):
        os.environ.setdefault(f"{library}_VERBOSITY", "error")
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    handler, logger = logging.StreamHandler(), logging.getLogger("hf_fewprompt")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    return handler


def _collect_garbage_less() -> None:
    """torch and transformers are a million objects, and searching them for cycles takes a fifth of a short job."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    handler = _set_up_output()
    limit_kernel_caches()
    if argv is None:  # The process is our own.
        _collect_garbage_less()
    try:
        arguments.run(arguments)
    except BrokenPipeError:  # The reader, such as `head`, has all it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if not isinstance(error, FewPromptError | OSError) and not _WRITE_FAILURE.search(str(error)):
            raise
        print("error:", " ".join(str(error).splitlines()), file=sys.stderr)
        return USER_ERROR
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    finally:
        logging.getLogger("hf_fewprompt").removeHandler(handler)
    return 0

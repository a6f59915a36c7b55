"""Options that several commands share."""

import argparse
import json
from typing import Any

from ..data.columns import ROLES


def json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError(
            f"""{text!r} is not a JSON object, such as '{{"label": ...}}' in single quotes"""
        )
    return value


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model's folder or Hub id, or a starter such as sentiment-en")


def add_file(parser: argparse.ArgumentParser, holding: str) -> None:
    kinds = "CSV, TSV, XLSX, JSON, JSON Lines, Parquet or text; an image folder; or a Hub data set, NAME[:SUBSET]:SPLIT"
    parser.add_argument("file", metavar="FILE", help=f"{holding}: {kinds}")
    group = parser.add_argument_group(
        "reading the file",
        "Columns with usual names are found by themselves, and a model remembers those that it was trained with. "
        "Give a name, a position counted from 1, or none.",
    )
    meanings = ("the text", "the label", "what to judge within the text", "a photo's path, relative to the file")
    for role, meaning in zip(ROLES, meanings, strict=True):
        group.add_argument(f"--{role}-column", metavar="COLUMN", help=f"the column that holds {meaning}")
    group.add_argument("--encoding", help="the file's encoding, such as shift_jis (default: detected)")


def add_hardware(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("hardware")
    group.add_argument("--device", help="cpu, cuda or mps (default: a GPU if there is one)")
    group.add_argument(
        "--precision", choices=("auto", "fp32", "bf16"), default="auto", help="default: bf16 where the hardware has it"
    )
    return group


def open_for_model(arguments: argparse.Namespace, task: Any, labels: str, file: Any = None, split: str = "test") -> Any:
    """The rows, read as the model's task needs them. `labels` is "required", "optional" or "ignored"."""
    from ..data.examples import Source

    given = {role: getattr(arguments, f"{role}_column") for role in ROLES} if file is None else {}
    roles = [*task.roles, *["label"] * (labels != "ignored")]
    required = ["text", *["label"] * (labels == "required")]
    return Source.open(file or arguments.file, given, task.columns, roles, required, arguments.encoding, split)

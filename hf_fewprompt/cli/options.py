"""Options that several commands share."""

import argparse
import dataclasses
import json
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..model.errors import FewPromptError
from ..model.stopping import EFFORTS

if TYPE_CHECKING:
    from ..data.examples import Source
    from ..data.outputs import Output
    from ..hub.sidecar import TaskDescription

logger = logging.getLogger(__name__)

_COLUMNS = {
    "text": "the text; repeat it to read several, in that order",
    "label": "the label",
    "aspect": "what to judge within the text",
    "image": "a photo's path, relative to the file",
    "pair": "a second text, to compare with the first",
}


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


def json_labels(text: str) -> list[Any] | dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, list | dict):
        raise argparse.ArgumentTypeError(
            f"""{text!r} is neither a JSON list, such as '["billing", "sales"]' in single quotes, nor an object"""
        )
    return value


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model's folder or Hub id, or a starter such as sentiment-en")


def add_file(parser: argparse.ArgumentParser, holding: str, is_optional: bool = False) -> None:
    kinds = (
        "CSV, TSV, Excel, ODS, JSON, JSON Lines, Parquet or text, compressed or not; - for standard input; "
        "an image folder; or a Hub data set, NAME[:SUBSET]:SPLIT"
    )
    parser.add_argument("file", metavar="FILE", nargs="?" if is_optional else None, help=f"{holding}: {kinds}")
    group = parser.add_argument_group(
        "reading the file",
        "Columns with usual names are found by themselves, and a model remembers those that it was trained with. "
        "Give a name, a position counted from 1, or none.",
    )
    for name, meaning in _COLUMNS.items():
        action = "append" if name == "text" else "store"
        group.add_argument(f"--{name}-column", metavar="COLUMN", action=action, help=f"the column that holds {meaning}")
    group.add_argument("--encoding", help="the file's encoding, such as shift_jis (default: detected)")
    group.add_argument("--sheet", metavar="NAME", help="the workbook's sheet to read, if several have rows")
    group.add_argument("--no-header", action="store_true", help="the first row is data; give columns by position")


def add_overwrite(add: Callable[..., object]) -> None:
    add("--overwrite", action="store_true", help="replace a file even if it is not an unchanged output of fewprompt")


def add_hardware(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("hardware")
    group.add_argument("--device", help="cpu, cuda or mps (default: a GPU if there is one)")
    group.add_argument(
        "--precision", choices=("auto", "fp32", "bf16"), default="auto", help="default: bf16 where the hardware has it"
    )
    return group


def add_scoring(parser: argparse.ArgumentParser) -> None:
    add = add_hardware(parser).add_argument
    add(
        "--effort",
        choices=EFFORTS,
        help="low: the cheapest reader alone; auto (default): stop as soon as a row is clear; high: every reader",
    )
    add("--batch-size", metavar="N", type=positive, help="the most rows in a batch (default: as suits the device)")


def given_columns(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"text_pair" if name == "pair" else name: getattr(arguments, f"{name}_column") for name in _COLUMNS}


def add_none_label(add: Callable[..., object]) -> None:
    add("--none-label", metavar="NAME", help="the answer for a row that is unlike the examples (default: a warning)")


def share(text: str, may_be_zero: bool = False) -> float:
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = -1.0
    if not 0 <= value < 1 or not (value or may_be_zero):
        lowest = "from 0 to" if may_be_zero else "above 0 and"
        raise argparse.ArgumentTypeError(f"{text!r} is not a share {lowest} under 1, such as 0.95")
    return value


def open_for_model(
    arguments: argparse.Namespace, task: "TaskDescription", labels: str, file: str | None = None, split: str = "test"
) -> "Source":
    """The rows, read as the model's task needs them. `labels` is "required", "optional" or "ignored"."""
    from ..data.columns import check_unread
    from ..data.examples import Source

    given = given_columns(arguments)
    if file is not None:  # It shares the names that were given, as far as it has them.
        named = {role: name[-1] if isinstance(name, list) else name for role, name in given.items()}
        names = {
            role: name for role, name in named.items() if name and not name.isdecimal() and name.casefold() != "none"
        }
        given, task = {}, dataclasses.replace(task, columns={**task.columns, **names})
    roles = [*task.roles, *["label"] * (labels != "ignored")]
    required = ["text", *["label"] * (labels == "required"), *["text_pair"] * task.reads_pairs]
    reading = {
        "sheet": arguments.sheet,
        "no_header": arguments.no_header,
        "is_extra": file is not None,
        "finds_aspects": task.finds_aspects,
    }
    source = Source.open(
        file or arguments.file, given, task.columns, roles, required, arguments.encoding, split, **reading
    )
    source.label_lists = task.label_set.lists
    for role in ("aspect", "image", "text_pair"):
        if role not in roles and file is None:
            check_unread(source.table, role, given[role], source.columns, task.columns)
    if labels == "ignored" and given.get("label") not in (None, "none") and not getattr(arguments, "checked", None):
        logger.warning("--label-column has no effect, because this command reads no labels.")
    return source


def open_output(arguments: argparse.Namespace, *sources: "Source") -> "Output | None":
    """`--output`, checked before any long work. `None` stands for standard output."""
    from ..data.outputs import Output
    from ..data.writers import check_format

    if arguments.output is None:
        if arguments.overwrite:
            raise FewPromptError("--overwrite needs an --output.")
        return None
    check_format(arguments.output)
    return Output(arguments.output, arguments.overwrite, [source.table.path for source in sources])

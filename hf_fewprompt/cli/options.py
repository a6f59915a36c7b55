"""Options that several commands share."""

import argparse
import contextlib
import json
from collections.abc import Callable, Sequence
from typing import Any

_COLUMNS = {
    "text": "the text; repeat it to read several, in that order",
    "label": "the label; repeat it if each label has a column of its own",
    "aspect": "what to judge within the text",
    "image": "a photo's path, relative to the file",
    "pair": "a second text, to compare with the first",
}


class Once(argparse.Action):
    """Refuses an option that is given twice, of which argparse would keep the last in silence."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: str | Sequence[object] | None,
        option_string: str | None = None,
    ) -> None:
        given, value = vars(namespace).setdefault("given", set()), self.const if self.nargs == 0 else values
        setattr(namespace, self.dest, self.again(getattr(namespace, self.dest), value) if self.dest in given else value)
        given.add(self.dest)

    def again(self, earlier: object, value: object) -> object:
        raise argparse.ArgumentError(self, "may be given only once")


class Repeatable(Once):
    """One value as it is, or several in a list."""

    def again(self, earlier: object, value: object) -> object:
        return [*earlier, value] if isinstance(earlier, list) else [earlier, value]


def keywords(arguments: argparse.Namespace, *left_out: str) -> dict[str, Any]:
    """The options that were given, which have the names of their function's parameters. FILE and MODEL are not."""
    return {name: getattr(arguments, name) for name in arguments.given - {"model", "file", *left_out}}


def _parsed(text: str, kinds: tuple[type, ...], fault: str) -> Any:
    with contextlib.suppress(ValueError):
        if isinstance(value := json.loads(text), kinds):
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is {fault}")


def json_object(text: str) -> dict[str, Any]:
    return _parsed(text, (dict,), """not a JSON object, such as '{"label": ...}' in single quotes""")


def json_labels(text: str) -> list[Any] | dict[str, Any]:
    return _parsed(text, (list, dict), """neither a JSON list, such as '["a", "b"]' in single quotes, nor an object""")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model's folder or Hub id, or a starter such as sentiment-en")


def add_file(parser: argparse.ArgumentParser, holding: str, is_optional: bool = False) -> argparse.Action:
    kinds = (
        "CSV, TSV, Excel, ODS, JSON, JSON Lines, Parquet or text, compressed or not; - for standard input; "
        "an image folder; or a Hub data set, NAME[:SUBSET]:SPLIT"
    )
    file = parser.add_argument("file", metavar="FILE", nargs="?" if is_optional else None, help=f"{holding}: {kinds}")
    group = parser.add_argument_group(
        "reading the file",
        "Columns with usual names are found by themselves, and a model remembers those that it was trained with. "
        "Give a name, a position counted from 1, or none.",
    )
    for name, meaning in _COLUMNS.items():
        action = Repeatable if name in ("text", "label") else Once
        group.add_argument(f"--{name}-column", metavar="COLUMN", action=action, help=f"the column that holds {meaning}")
    group.add_argument("--encoding", help="the file's encoding, such as shift_jis (default: detected)")
    group.add_argument("--sheet", metavar="NAME", help="the workbook's sheet to read, if several have rows")
    group.add_argument("--no-header", action="store_true", help="the first row is data; give columns by position")
    return file


def add_overwrite(add: Callable[..., object]) -> None:
    add("--overwrite", action="store_true", help="replace a file even if it is not an unchanged output of fewprompt")


def add_hardware(parser: argparse.ArgumentParser) -> Callable[..., object]:
    add = parser.add_argument_group("hardware").add_argument
    add("--device", help="cpu, cuda or mps (default: a GPU if there is one)")
    add("--precision", choices=("auto", "fp32", "bf16"), default="auto", help="default: bf16 where the hardware has it")
    return add


def add_labels(add: Callable[..., object]) -> None:
    add("--labels", metavar="JSON", type=json_labels, help="a list of names, or {name: description}")
    add("--multi-label", action="store_true", help='a row has any number of labels (default: if cells are like "a; b")')
    add("--no-multi-label", action="store_false", dest="multi_label", help="a row has one label, whatever its cell")


def add_encoders(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("comparing rows").add_argument
    add("--sentence-backbone", metavar="NAME", help="the sentence encoder (default: the model's, or the language's)")
    add("--image-backbone", metavar="NAME", help="for the photos: SigLIP (default) or CLIP")
    add("--keep-quotes", action="store_true", help="read an e-mail's quoted replies, signature and disclaimer too")
    add_hardware(parser)


def add_scoring(parser: argparse.ArgumentParser) -> None:
    add = add_hardware(parser)
    add("--effort", help="low: the fastest reader alone; auto (default): stop once a row is clear; high: every reader")
    add("--batch-size", metavar="N", type=positive, help="the most rows in a batch (default: as suits the device)")


def add_none_label(add: Callable[..., object]) -> None:
    add("--none-label", metavar="NAME", help="the answer for a row that is out of scope (default: a warning)")


def share(text: str) -> float:
    """Such as 0.95 or 95%."""
    return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)

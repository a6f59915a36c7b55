"""Reads a cell of labels: one label, a list, or several typed as "price; delivery"."""

import contextlib
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..model.cleaning import as_text, is_blank
from ..model.errors import FewPromptError, listed
from ..model.task_spec import MAX_LABELS
from .printed import unprinted

Label = str | int | float | bool

# How pandas and databases write a missing label. "NA", "null" and "None" may be real classes, so they are only noted.
_MISSING_LABELS = ("nan", "NaN", "NaT", "\\N")
NO_LABELS = ("none", "-", "无")
JOINER = "; "
MAX_LABEL_CHARACTERS = 200
UNLABELLED = "-1"  # As `datasets` and scikit-learn write it.
HASH = r"(?<=\S)#(?=[^#\s])"  # doccano's separator, which must leave "C#" whole.
# The first kind is hardly ever part of a label. Each of the others often is, as in "Billing, refunds" or "Sci/Tech".
_PLAIN_SEPARATOR = r"[;；|\n、]"
_DOUBTFUL_SEPARATORS = (r"[,，]", r"/", r"\+", r"&", r"\sand\s", HASH, r"\s(?=#\D)")
_NUMBER_OR_FRACTION = re.compile(r"\d+[,/]\d+")
_FLAGS = dict.fromkeys(("1", "true", "yes", "y", "x", "✓", "是"), True)
_FLAGS |= dict.fromkeys(("0", "false", "no", "n", "-", "否"), False)
_BROKEN_LIST = re.compile(r"""[\[{(]\s*['"\[{]|[\[{][^\]})]*$|\{.*:|(?:array|tensor)\(|\.\.\.$""")


def _plain(value: object) -> Label | None:
    value = value.item() if getattr(value, "shape", None) == () and hasattr(value, "item") else value
    text = " ".join(as_text(value, "label").split())
    if _BROKEN_LIST.match(text):
        raise FewPromptError(f"The label {listed([text])} is a list or an object that cannot be read.")
    if not text or text in _MISSING_LABELS:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value if isinstance(value, bool) else text
    # A blank cell turns a column of whole numbers into floats.
    return float(value) if isinstance(value, float) and not value.is_integer() else int(value)


def flagged(flags: Mapping[Label, object]) -> list[Label] | None:
    """The labels that are marked with 1, yes or the like. `None` if every mark is blank."""
    marks = {name: label_key(mark) for name, flag in flags.items() if (mark := _plain(flag)) is not None}
    for name, mark in marks.items():
        if mark not in _FLAGS and mark != label_key(name):
            raise FewPromptError(
                f"The mark for {listed([name])} is {listed([mark])}, and must be 1 or 0, or yes or no."
            )
    return [name for name, mark in marks.items() if _FLAGS.get(mark, True)] if marks else None


def _is_indicator(cell: object) -> bool:
    return isinstance(cell, list) and len(cell) > 1 and {*map(label_key, cell)} <= {"0", "1", "true", "false"}


def are_indicators(cells: Iterable[object]) -> bool:
    """Whether every list in a column has a 0 or 1 for each label."""
    lists = [cell for cell in map(unprinted, cells) if isinstance(cell, list) and cell]
    return all(map(_is_indicator, lists)) and len(set(map(len, lists))) == 1


def _listed_labels(cell: object, known: Collection[str], names: Sequence[Label]) -> list[Label] | None:
    """The labels in a list or an object. `None` for any other cell, and for a `known` label that looks like one."""
    if isinstance(cell, str) and label_key(cell) in known:
        return None
    cell = unprinted(cell)
    if isinstance(cell, Mapping) and list(cell) in (["choices"], ["labels"]):
        cell = unprinted(*cell.values())
    if isinstance(cell, Mapping):
        is_nested = any(isinstance(item, list | tuple | Mapping) for item in (*cell, *cell.values()))
        if is_nested or cell.keys() & {"label", "id"}:
            raise FewPromptError(f"The label is an object with the keys {listed(cell)}; give the label alone.")
        return flagged(cell) or []
    if not isinstance(cell, list):
        return None
    labels = [label for item in cell if (label := _plain(item)) is not None]
    if any(re.fullmatch(r"-?\d*\.\d+(e-?\d+)?|\d+e-\d+", key) and key not in known for key in map(label_key, labels)):
        raise FewPromptError(f"The label is a list of scores, {listed(labels, 3)}; give the labels that apply.")
    keys = set(map(label_key, labels))
    # [0, 1] may be two labels that are numbers.
    if not _is_indicator(labels) or (len(keys) == len(labels) and all(key in known for key in keys)):
        return labels
    if len(labels) != len(names):
        advice = f"the labels are {listed(names)}" if names else "nothing names them; list them in order with --labels"
        raise FewPromptError(f"The label is a list with a 0 or 1 for each of {len(labels)} labels, but {advice}.")
    return flagged(dict(zip(names, labels, strict=True)))


def label_key(label: object) -> str:
    """The same for spellings of one label: "Positive" and "positive. ", 1 and "1.0"; or of a set of labels."""
    if isinstance(label, tuple):
        return JOINER.join(sorted(map(label_key, label)))
    folded = " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())
    return re.sub(r"^(-?\d+)(?:\.0+|(?:\.0+)?e\+00)$|(?<=\w)[.。,;]$", lambda found: found[1] or "", folded)


def _parts(text: str, separator: str) -> list[str]:
    return [part.strip() for part in re.split(separator, text) if part.strip()]


@dataclass(frozen=True)
class SingleLabels:
    """Reads cells that hold one label. `known` and `names` are as for `LabelLists`."""

    known: Collection[str] = (UNLABELLED,)
    names: Sequence[Label] = ()

    def __call__(self, cell: object) -> Label | None:
        labels = _listed_labels(cell, self.known, self.names)
        if labels is not None and len(set(map(label_key, labels))) > 1:
            raise FewPromptError(f"The label must be one value, and is {listed(labels)}.")
        label = _plain(cell) if labels is None else next(iter(labels), None)
        return None if UNLABELLED not in self.known and label_key(label) == UNLABELLED else label


one_label = SingleLabels()  # A string, number or boolean; `None` for a blank cell.


@dataclass(frozen=True)
class LabelLists:
    """Reads cells that may hold several labels.

    Args:
        known: The keys of the labels, which are never cut up. -1 means no label unless it is among them.
        names: What each place in a list such as [0, 1, 1] stands for.
    """

    known: Collection[str]
    names: Sequence[Label] = ()

    def __call__(self, cell: object) -> tuple[Label, ...] | None:
        """`None` for a blank cell, which is unlabelled, and `()` for a row that has none of the labels."""
        labels = _listed_labels(cell, self.known, self.names)
        if labels is None:
            if (whole := _plain(cell)) is None:
                return None
            if not isinstance(whole, str) or label_key(whole) in self.known:
                labels = [whole]
            else:
                parts = (name for part in _parts(as_text(cell), _PLAIN_SEPARATOR) for name in self._cut(part))
                labels = [label for label in map(_plain, parts) if label is not None]
        found = {label_key(label): label for label in labels}
        if len(found) == 1 and (key := next(iter(found))) not in self.known and key in (UNLABELLED, *NO_LABELS):
            return None if key == UNLABELLED else ()
        return tuple(found.values())

    @cached_property
    def _reach(self) -> int:
        """More characters than any label takes, however it is spaced, with a separator after it."""
        return 2 * max(map(len, self.known), default=0) + 10

    def _cut(self, text: str) -> list[str]:
        """Takes the longest known labels off the front. What is left stays whole, for an error to name."""
        labels: list[str] = []
        while len(labels) < MAX_LABELS and label_key(text[: self._reach]) not in self.known:
            gaps = list(re.finditer("|".join(_DOUBTFUL_SEPARATORS), text[: self._reach]))
            if not (gap := next((gap for gap in reversed(gaps) if label_key(text[: gap.start()]) in self.known), None)):
                break
            labels.append(text[: gap.start()])
            text = text[gap.end() :]
        return [*labels, text]


def find_label_reader(
    cells: Sequence[object], asked: bool | None, names: Sequence[Label] = (), named: Iterable[object] = ()
) -> SingleLabels | LabelLists:
    """How to read a column of labels. A cell that cannot be read is left for the reader to refuse, with its row.

    A separator counts if the parts of some cell are labels themselves, or come in another order in another cell.

    Args:
        asked: Whether a row may have several labels, if the user has said.
        names: The labels, if they are known beforehand, in the user's order.
        named: Other values that the user has given as labels.
    """
    given = {*map(label_key, names), *map(label_key, named)}
    lists, texts, whole = False, set[str](), set(map(label_key, names))
    known = given if names or are_indicators(cells) else {*given, "0", "1"}
    for cell in cells:
        with contextlib.suppress(FewPromptError):
            if (labels := _listed_labels(cell, known, names)) is not None:
                value = unprinted(cell)
                is_all_noes = isinstance(value, Mapping) and not all(map(is_blank, value.values()))
                lists |= len(labels) > 1 or (not labels and (is_all_noes or _is_indicator(value)))
                whole |= set(map(label_key, labels))
            elif _plain(cell) is not None and label_key(cell) not in whole:
                texts.add(as_text(cell, "label"))
    if UNLABELLED not in given and (names or not _is_scale({*whole, *map(label_key, texts)})):
        whole, texts = whole - {UNLABELLED}, {text for text in texts if label_key(text) != UNLABELLED}
    is_plain = _separates(_PLAIN_SEPARATOR, texts, whole)
    chunks = {part for text in texts for part in _parts(text, _PLAIN_SEPARATOR)}
    doubtful = [separator for separator in _DOUBTFUL_SEPARATORS if _separates(separator, chunks, whole)]
    if asked is False or not (asked or lists or is_plain or doubtful):
        return SingleLabels(whole | set(map(label_key, texts)), names)
    if not doubtful and not lists and chunks == texts:  # It was asked, and the first separator at hand is all there is.
        first = next((s for s in _DOUBTFUL_SEPARATORS if any(re.search(s, text) for text in texts)), "^$")
        found = {label_key(name) for text in texts for name in _parts(text, first)}
    else:
        found = _labels_among(chunks, doubtful, whole)
    return LabelLists(whole | found - {*NO_LABELS}, names)


def _is_scale(keys: Collection[str]) -> bool:
    """Whether -1 is a grade among these labels: it has a mirror image at the top, or a grade below it."""
    others = [float(key) if re.fullmatch(r"[-+]?\d+(\.\d+)?", key) else math.inf for key in keys if key != UNLABELLED]
    return bool(others) and (max(others) <= 1 or min(others) < 0)


def _separates(separator: str, texts: Collection[str], whole: Collection[str]) -> bool:
    alone, orders = {*whole, *map(label_key, texts)}, defaultdict(set)
    for text in texts:
        keys = tuple(map(label_key, _parts(text, separator)))
        if len(set(keys)) > 1 and not _NUMBER_OR_FRACTION.fullmatch(text):
            orders[frozenset(keys)].add(keys)
    return any(parts <= alone or len(seen) > 1 for parts, seen in orders.items())


def _labels_among(chunks: Collection[str], separators: Sequence[str], whole: Collection[str]) -> set[str]:
    """A chunk is one label, whatever it holds, unless one of its parts turns up in some other way."""
    pattern = "|".join(separators) or "^$"
    parts = {key: tuple(map(label_key, _parts(key, pattern))) for key in map(label_key, chunks)}
    neighbours = defaultdict(set)
    for keys in (*parts.values(), *((key,) for key in whole)):
        for key in keys:
            neighbours[key].add(keys)
    is_cut = {key: any(len(neighbours[part]) > 1 for part in keys) for key, keys in parts.items()}
    return {label for key, keys in parts.items() for label in (keys if is_cut[key] else [key])}

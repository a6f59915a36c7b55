"""Reads a cell of labels: one label, a list, or several typed as "price; delivery"."""

import ast
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..model.rows import as_text

# How pandas and databases write a missing label. "NA", "null" and "None" may be real classes, so they are only noted.
_MISSING_LABELS = ("nan", "NaN", "NaT", "\\N")
NO_LABELS = ("none", "-", "无")
JOINER = "; "
MAX_LIST_CHARACTERS = 5000
# The first kind is hardly ever part of a label. Each of the others often is, as in "Billing, refunds" or "Sci/Tech".
_PLAIN_SEPARATOR = r"[;；|\n、]"
_DOUBTFUL_SEPARATORS = (r"[,，]", r"/", r"\+", r"&", r"\s+and\s+")
_NUMBER_OR_FRACTION = re.compile(r"\d+[,/]\d+")


def one_label(cell: Any) -> Any:
    """A string, number or boolean; `None` for a blank cell."""
    cell = _unpacked(cell)
    if isinstance(cell, list) and len(cell) <= 1:  # As labelling tools export a single choice.
        cell = cell[0] if cell else None
    text = " ".join(as_text(cell, "label").split())
    if not text or text in _MISSING_LABELS:
        return None
    if isinstance(cell, bool) or not isinstance(cell, int | float):
        return cell if isinstance(cell, bool) else text
    # A blank cell turns a column of whole numbers into floats.
    return float(cell) if isinstance(cell, float) and not cell.is_integer() else int(cell)


def _unpacked(cell: Any) -> Any:
    """A list as a list, even if a spreadsheet holds it as "['a', 'b']"."""
    if isinstance(cell, str) and re.fullmatch(r"\s*\[.*\]\s*", cell, re.DOTALL) and len(cell) < MAX_LIST_CHARACTERS:
        try:
            return ast.literal_eval(cell.strip())
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return cell
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    return sorted(cell, key=str) if isinstance(cell, set) else list(cell) if isinstance(cell, tuple) else cell


def label_key(label: Any) -> str:
    """The same for spellings of one label: "Positive" and "positive. ", 1 and "1.0"; or of a set of labels."""
    if isinstance(label, tuple):
        return JOINER.join(sorted(map(label_key, label)))
    folded = " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())
    return re.sub(r"^(-?\d+)\.0+$|(?<=\w)[.。,;]$", lambda found: found[1] or "", folded)


def _parts(text: str, separator: str) -> list[str]:
    return [part.strip() for part in re.split(separator, text) if part.strip()]


@dataclass(frozen=True)
class LabelLists:
    """Reads cells that may hold several labels. `known` are the keys of the labels, which are never cut up."""

    known: Collection[str]

    def __call__(self, cell: Any) -> tuple[Any, ...] | None:
        """`None` for a blank cell, which is unlabelled, and `()` for a row that has none of the labels."""
        cell = _unpacked(cell)
        if not isinstance(cell, list):
            if (whole := one_label(cell)) is None:
                return None
            if label_key(whole) in NO_LABELS and label_key(whole) not in self.known:
                return ()
            is_whole = not isinstance(whole, str) or label_key(whole) in self.known
            cell = (
                [whole]
                if is_whole
                else [n for part in _parts(as_text(cell), _PLAIN_SEPARATOR) for n in self._cut(part)]
            )
        labels = (label for label in map(one_label, cell) if label is not None)
        return tuple({label_key(label): label for label in labels}.values())

    def _cut(self, text: str) -> list[str]:
        """Takes the longest known labels off the front. What is left stays whole, for an error to name."""
        if label_key(text) not in self.known:
            for gap in reversed(list(re.finditer("|".join(_DOUBTFUL_SEPARATORS), text))):
                if label_key(text[: gap.start()]) in self.known:
                    return [text[: gap.start()], *self._cut(text[gap.end() :])]
        return [text] if text.strip() else []


def find_label_lists(cells: Iterable[Any], asked: bool | None, listed: Sequence[Any] = ()) -> LabelLists | None:
    """How to read these cells, if they hold several labels for a row or if that is `asked`.

    A separator counts if the parts of some cell are labels themselves, or come in another order in another cell.
    """
    if asked is False:
        return None
    lists, texts, whole = False, set[str](), set(map(label_key, listed))
    for cell in map(_unpacked, cells):
        if isinstance(cell, list):
            lists |= len(cell) > 1
            whole |= {label_key(one_label(item)) for item in cell}
        elif one_label(cell) is not None and label_key(cell) not in whole:
            texts.add(as_text(cell, "label"))
    is_plain = _separates(_PLAIN_SEPARATOR, texts, whole)
    chunks = {part for text in texts for part in _parts(text, _PLAIN_SEPARATOR)}
    doubtful = [separator for separator in _DOUBTFUL_SEPARATORS if _separates(separator, chunks, whole)]
    if not (asked or lists or is_plain or doubtful):
        return None
    if not doubtful and not lists and chunks == texts:  # It was asked, and the first separator at hand is all there is.
        doubtful = [s for s in _DOUBTFUL_SEPARATORS if any(re.search(s, text) for text in texts)][:1]
        return LabelLists(
            whole | {label_key(n) for text in texts for n in _parts(text, [*doubtful, "^$"][0])} - {*NO_LABELS}
        )
    return LabelLists(whole | _labels_among(chunks, doubtful, whole) - {*NO_LABELS})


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

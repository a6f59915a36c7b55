"""Leaves out the rows that are no examples, and points out those that look wrong."""

import difflib
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from ..model.errors import FewPromptError, listed
from ..model.images import load_pixels
from ..model.rows import as_photo, fold
from .examples import Example
from .label_cells import label_key
from .label_set import LabelSet
from .names import usual_names

logger = logging.getLogger(__name__)

ROWS_LISTED = 20
_THUMBNAIL = {
    "size": [8, 8],
    "crop_pct": 1.0,
    "crop_mode": "center",
    "interpolation": "nearest",
    "mean": 0.0,
    "std": 1.0,
}
_NUMBER = re.compile(r"[-+]?[\d.,%]+")
_TOTAL = re.compile(
    r"((grand |sub-?)?total[es]?|sum|summe|gesamt|count|average|mean|итого|合计|总计|合計|總計|小计)"
    r"\W*(\d.*|rows|count)?",
    re.IGNORECASE,
)


def usable(examples: Iterable[Example], name: str) -> list[Example]:
    """Leaves out rows with neither text nor photo, totals and repeated headers, and says which labelled ones."""
    kept, skipped = [], []
    for example in examples:
        if not example.is_blank:
            kept.append(example)
        elif example.label is not None:
            skipped.append(example.number)
    if skipped:
        logger.warning(f"{name}: left out {len(skipped)} labelled row(s) with a blank text: {listed(skipped)}.")
    if strays := totals_and_headers([example for example in kept if example.label is not None]):
        logger.warning(f"{name}: left out what looks like a total or a header, in row(s) {listed(sorted(strays))}.")
    return [example for example in kept if example.number not in strays]


def totals_and_headers(labelled: Sequence[Example]) -> set[int]:
    """The numbers of the rows that would each make a class of something that is no label."""
    counts = Counter(label_key(example.label) for example in labelled)
    numbers = [key for key in counts if _NUMBER.fullmatch(key)]
    text_names, label_names = usual_names("text"), usual_names("label")

    def is_stray(example: Example) -> bool:
        key, is_total = label_key(example.label), _TOTAL.fullmatch(example.text)
        if fold(key) in label_names and fold(example.text) in text_names:
            return True
        if key not in numbers:
            is_swapped = _TOTAL.fullmatch(key) and _NUMBER.fullmatch(example.text)
            return counts[key] == 1 and bool(is_swapped or (is_total and re.match(r"\W?\d", key) and len(counts) > 2))
        has_named_classes = len(counts) - len(numbers) > 1
        # Among ratings, "Average" is a review, unless it closes the table.
        if counts[key] > 1 or (fold(example.text) in ("average", "mean") and example not in labelled[-2:]):
            return bool(is_total) and has_named_classes
        # A total in any language comes last, and is a number that is like no other label or has no text.
        is_odd = (has_named_classes and len(numbers) == 1) or bool(_NUMBER.fullmatch(example.text))
        return bool(is_total) or (example is labelled[-1] and is_odd and len(counts) < len(labelled))

    return {example.number for example in labelled if is_stray(example)}


def point_out_conflicts(examples: Iterable[Example], ids: Iterable[Sequence[int]], name: str) -> None:
    rows: dict[tuple[object, ...], dict[frozenset[int], int]] = defaultdict(dict)
    for example, labels in zip(examples, ids, strict=True):
        rows[example.content].setdefault(frozenset(labels), example.number)
    clashes = [(key[0], numbers.values()) for key, numbers in rows.items() if len(numbers) > 1]
    if clashes:
        shown = "; ".join(f"rows {listed(numbers)} ({listed([text])})" for text, numbers in clashes[:5])
        rest = f"; and {len(clashes) - 5} more" if len(clashes) > 5 else ""
        logger.warning(f"{name} has the same text under different labels: {shown}{rest}.")


def point_out_typos(labels: LabelSet, ids: Iterable[Sequence[int]], name: str) -> None:
    counts = Counter(label for own in ids for label in own)
    common = [labels.names[label] for label, count in counts.items() if count > 2]
    for label, count in counts.items():
        if count == 1 and (close := difflib.get_close_matches(labels.names[label], common, 1, 0.85)):
            logger.warning(f"{name} has one row labelled {labels.names[label]!r}; is it a slip for {close[0]!r}?")


def check_photos(images: Sequence[object], row_name: Callable[[int], str] = lambda row: f"row {row + 1}") -> None:
    """Lists every photo that cannot be used, by row."""

    def problem(row: int) -> str | None:
        try:
            if (photo := as_photo(images[row])) is not None:
                load_pixels(photo, _THUMBNAIL)
        except FewPromptError as error:
            return f"{row_name(row)}: {error}"
        return None

    with ThreadPoolExecutor() as decoders:
        problems = list(filter(None, decoders.map(problem, range(len(images)))))
    if problems:
        rest = f"; and {len(problems) - ROWS_LISTED} more" if len(problems) > ROWS_LISTED else ""
        raise FewPromptError(
            f"{len(problems)} of the images cannot be used. {'; '.join(problems[:ROWS_LISTED])}{rest}."
        )

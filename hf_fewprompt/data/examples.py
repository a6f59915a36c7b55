"""Turns a table's rows into what the model reads: text, aspect, image and label."""

import difflib
import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..model.errors import FewPromptError, listed
from ..model.labels import MAX_LABELS, check_labels, sentiment_grades
from ..model.rows import ROLES, as_photo, as_text, fold, text_and_aspect, usual_names
from .columns import find_columns
from .inputs import ReadOptions
from .readers import open_table
from .table import Table

logger = logging.getLogger(__name__)

MAX_LABEL_CHARACTERS = 200
# How pandas and databases write a missing label. "NA", "null" and "None" may be real classes, so they are only noted.
_MISSING_LABELS = ("nan", "NaN", "NaT", "\\N")
_DOUBTFUL_LABELS = ("NA", "N/A", "n/a", "NULL", "null", "None")
_NUMBER = re.compile(r"[-+]?[\d.,%]+")
_TOTAL = re.compile(
    r"((grand |sub-?)?total[es]?|sum|summe|gesamt|count|average|mean|итого|合计|总计|合計|總計|小计)"
    r"\W*(\d.*|rows|count)?",
    re.IGNORECASE,
)


class Example(NamedTuple):
    number: int  # The row's number in its file.
    text: str
    aspect: str
    image: Any
    label: Any  # None when blank.

    @property
    def wording(self) -> tuple[str, str]:
        return wording(self.text, self.aspect)


def wording(text: str, aspect: str) -> tuple[str, str]:
    """The same for rows whose text and aspect differ only in case, or the text in spacing."""
    return " ".join(text.casefold().split()), aspect.casefold()


@dataclass
class Source:
    """A table, and the column of each role that it has."""

    table: Table
    columns: dict[str, str]

    @classmethod
    def open(
        cls,
        source: Any,
        given: Mapping[str, str | None] | None = None,
        remembered: Mapping[str, str] | None = None,
        roles: Collection[str] = ROLES,
        required: Collection[str] = ("text", "label"),
        encoding: str | None = None,
        split: str = "train",
        *,
        sheet: str | None = None,
        no_header: bool = False,
        is_extra: bool = False,
    ) -> "Source":
        """`is_extra` marks a file, such as `--eval-file`, that is read with the options given for the main one.

        It shares their `encoding` and `no_header`. It never shares their `sheet`, which may be the training rows.
        """
        given, remembered = given or {}, remembered or {}
        names = tuple(str(name) for name in (*given.values(), *remembered.values()) if name is not None)
        sheet = None if is_extra or sheet is None else str(sheet)
        table = open_table(source, ReadOptions(names, encoding, sheet, no_header, is_extra), split)
        return cls(table, find_columns(table, roles, required, given, remembered))

    def __iter__(self) -> Iterator[Example]:
        return (self.example(number, row) for number, row in self.table.rows())

    def example(self, number: int, row: Mapping[str, Any]) -> Example:
        cells = {role: row.get(column) for role, column in self.columns.items()}
        try:
            text, aspect = text_and_aspect(cells.get("text"), cells.get("aspect"))
            label = _label(cells.get("label"))
        except FewPromptError as error:
            raise FewPromptError(f"{self.table.name}, row {number}: t{str(error)[1:]}") from error
        return Example(number, text, aspect, as_photo(cells.get("image"), self.table.folder), label)


def _label(cell: Any) -> str | int | float | None:
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, list | tuple) and len(cell) <= 1:  # As labelling tools export a single choice.
        cell = cell[0] if cell else None
    text = " ".join(as_text(cell, "label").split())
    if not text or text in _MISSING_LABELS:
        return None
    if isinstance(cell, bool) or not isinstance(cell, int | float):
        return cell if isinstance(cell, bool) else text
    # A blank cell turns a column of whole numbers into floats.
    return float(cell) if isinstance(cell, float) and not cell.is_integer() else int(cell)


def label_key(label: Any) -> str:
    """The same for spellings of one label: "Positive" and "positive. ", 1 and "1.0"."""
    folded = " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())
    return re.sub(r"^(-?\d+)\.0+$|(?<=\w)[.。,;]$", lambda found: found[1] or "", folded)


class LabelSet:
    """A task's labels, and the other spellings that lead to each."""

    def __init__(self, labels: Sequence[Any], label_map: Mapping[str, str] | None = None) -> None:
        self.labels = list(labels)
        self.names = [str(label) for label in labels]
        self.label_map = dict(label_map or {})
        self._ids = {label_key(label): index for index, label in enumerate(labels)}
        for spelled, meaning in self.label_map.items():
            if (index := self._ids.get(label_key(spelled), self._ids.get(label_key(meaning)))) is not None:
                self._ids.setdefault(label_key(spelled), index)
                self._ids.setdefault(label_key(meaning), index)

    @classmethod
    def found_in(cls, examples: Iterable[Example], name: str, label_map: Mapping[Any, str] | None = None) -> "LabelSet":
        """Each label in its commonest spelling. Labels to which `label_map` gives one meaning merge under it."""
        spellings: dict[str, Counter[Any]] = defaultdict(Counter)
        for example in examples:
            if example.label is None:
                continue
            spellings[label_key(example.label)][example.label] += 1
            if len(spellings) > MAX_LABELS or len(str(example.label)) > MAX_LABEL_CHARACTERS:
                raise FewPromptError(
                    f"{name}, row {example.number} is past the limit of {MAX_LABELS:,} labels of up to "
                    f"{MAX_LABEL_CHARACTERS} characters. Is --label-column right?"
                )
        labels = {key: counts.most_common(1)[0][0] for key, counts in spellings.items()}
        meanings = {label_key(label): str(meaning) for label, meaning in (label_map or {}).items()}
        if meanings and not meanings.keys() & labels.keys():
            raise FewPromptError(f"label_map names {listed(meanings)}, but the labels are {listed(labels.values())}.")
        label_map = {str(labels.get(key, key)): meaning for key, meaning in meanings.items()}
        meant = {key: label_key(meanings.get(key, key)) for key in labels}
        if len(set(meant.values())) < len(labels):
            labels = {meant[key]: meanings.get(key, label) for key, label in labels.items()}
        names = [str(label) for label in labels.values()]
        if len(names) < 2:
            found = f"only one label, {names[0]!r}" if names else "no labelled rows"
            raise FewPromptError(f"{name} has {found}; a classifier needs examples of at least two classes.")
        check_labels(names)
        if doubtful := [label for label in names if label in _DOUBTFUL_LABELS]:
            logger.warning(f"{name}: {listed(doubtful)} counts as a class. If it means no label, blank those cells.")
        order: list[Any] = sentiment_grades(names, label_map) or [_natural_order(key) for key in labels]
        return cls([label for _, label in sorted(zip(order, labels.values(), strict=True))], label_map)

    def id_of(self, label: Any, place: str) -> int:
        if str(label) in self.names:
            return self.names.index(str(label))
        if label_key(label) not in self._ids:
            raise FewPromptError(
                f"{place}: the label {label!r} was not seen in training, which had {listed(self.names)}."
            )
        return self._ids[label_key(label)]

    def ids(self, examples: Iterable[Example], name: str) -> list[int]:
        return [self.id_of(example.label, f"{name}, row {example.number}") for example in examples]


def _natural_order(key: str) -> tuple[float, str]:
    return (float(key) if re.fullmatch(r"-?\d{1,15}(\.\d+)?", key) else float("inf"), key)


def usable(examples: Iterable[Example], name: str) -> list[Example]:
    """Leaves out rows with neither text nor photo, totals and repeated headers, and says which labelled ones."""
    kept, skipped = [], []
    for example in examples:
        if example.text or example.image is not None:
            kept.append(example)
        elif example.label is not None:
            skipped.append(example.number)
    if skipped:
        logger.warning(f"{name}: left out {len(skipped)} labelled row(s) with a blank text: {listed(skipped)}.")
    if strays := _totals_and_headers([example for example in kept if example.label is not None]):
        logger.warning(f"{name}: left out what looks like a total or a header, in row(s) {listed(sorted(strays))}.")
    return [example for example in kept if example.number not in strays]


def _totals_and_headers(labelled: Sequence[Example]) -> set[int]:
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


def point_out_conflicts(examples: Iterable[Example], ids: Iterable[int], name: str) -> None:
    rows: dict[Any, dict[int, int]] = defaultdict(dict)
    for example, label in zip(examples, ids, strict=True):
        photo = example.image if isinstance(example.image, str | bytes | None) else id(example.image)
        rows[*example.wording, photo].setdefault(label, example.number)
    clashes = [(key[0], numbers.values()) for key, numbers in rows.items() if len(numbers) > 1]
    if clashes:
        shown = "; ".join(f"rows {listed(numbers)} ({listed([text])})" for text, numbers in clashes[:5])
        rest = f"; and {len(clashes) - 5} more" if len(clashes) > 5 else ""
        logger.warning(f"{name} has the same text under different labels: {shown}{rest}.")


def point_out_typos(labels: LabelSet, ids: Sequence[int], name: str) -> None:
    counts = Counter(ids)
    common = [labels.names[label] for label, count in counts.items() if count > 2]
    for label, count in counts.items():
        if count == 1 and (close := difflib.get_close_matches(labels.names[label], common, 1, 0.85)):
            logger.warning(f"{name} has one row labelled {labels.names[label]!r}; is it a slip for {close[0]!r}?")


def as_dataset(examples: Sequence[Example], ids: Sequence[int] | None = None) -> Any:
    """A `datasets.Dataset` that `FewPromptTrainer` takes."""
    from datasets import Dataset, Features, Image, Value

    features = {"number": Value("int64"), "text": Value("string"), "aspect": Value("string")}
    if any(example.image is not None for example in examples):
        features["image"] = Image(decode=False)
    columns = {name: [getattr(example, name) for example in examples] for name in features}
    if ids is not None:
        features["labels"], columns["labels"] = Value("int64"), list(ids)
    return Dataset.from_dict(columns, Features(features))

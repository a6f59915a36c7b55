"""Adapters for the layouts of other libraries' corpora, and of surveys."""

import re
from collections.abc import Mapping
from itertools import islice

from ..model.cleaning import is_blank
from ..model.errors import FewPromptError
from ..model.predictor import mention_border
from ..model.rows import fold
from .label_cells import label_key
from .names import columns_for
from .printed import unprinted
from .table import Row, Table

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+?),?(?!\S)(?: ,)?\s*")


def qualtrics(table: Table) -> Table:
    """Under the header comes a row of the questions' wording, and in CSV files a row of {"ImportId": ...}."""
    if not {"startdate", "responseid", "v1"} & set(map(fold, table.columns)) and not table.has("Q1"):
        return table
    first, *second = (row for _, row in islice(table.rows(), 2))
    ids = [n for n, row in enumerate([first, *second], 1) if any("ImportId" in str(c)[:12] for c in row.values())]
    is_wording = {"start_date", "response_id", "responseid"} & set(map(fold, first.values()))
    return table.with_rows(islice(table.rows(), max(ids, default=1), None)) if ids or is_wording else table


def fasttext(table: Table) -> Table:
    """Any word of a line that begins with `__label__` is one of its labels."""
    if table.columns != ["text"] or not any(_FASTTEXT_LABEL.search(str(line)) for line in table.sample("text")):
        return table

    def read(row: Row) -> Row:
        line = str(row.get("text") or "")
        return {"text": _FASTTEXT_LABEL.sub("", line).strip(), "label": _FASTTEXT_LABEL.findall(line) or None}

    return table.with_rows(table.each(read, "fastText"))


def spacy_pairs(table: Table) -> Table:
    """Examples written as `(text, {"cats": ...})`."""

    def read(row: Row) -> Row:
        match row.get("text"):
            case [str(text), {**annotations}]:
                return {"text": text, **{str(name): cell for name, cell in annotations.items()}}
        return row

    if table.columns != ["text"] or all(isinstance(cell, str) for cell in table.sample("text")):
        return table
    return table.with_rows(table.each(read, "spaCy"))


def spacy_cats(table: Table) -> Table:
    """`cats` gives each label 1 or 0. With a single label, the task is to tell it from its absence."""
    cells = list(map(unprinted, table.sample("cats")))
    is_typed = not columns_for("label", table.columns) and not any(label_key(cell).isdecimal() for cell in cells)
    if not table.has("cats") or not (is_typed or any(isinstance(cell, Mapping | list) for cell in cells)):
        return table
    names = {name for _, row in table.rows() if isinstance(c := unprinted(row.get("cats")), Mapping) for name in c}

    def read(row: Row) -> Row:
        marks, name = unprinted(row.get("cats")), next(iter(names))
        is_no = isinstance(marks, Mapping) and label_key(marks.get(name)) in ("0", "false")
        return row | {"cats": f"not {name}"} if is_no else row

    table = table.with_rows(table.each(read, "spaCy")) if len(names) == 1 else table
    return table.with_hint("label", ["cats"])


def setfit(table: Table) -> Table:
    """`label_text` names the numbers in `label`, and `span` is the aspect."""
    if table.has("label", "label_text"):
        cells = ((row.get("label"), row.get("label_text")) for _, row in table.rows())
        pairs = {(label_key(number), label_key(name)) for number, name in cells if not is_blank(number)}
        numbers = {number for number, _ in pairs if re.fullmatch(r"\d+|-1", number)}
        if len(numbers) == len({name for _, name in pairs}) == len(pairs):
            table = table.with_hint("label", ["label_text"])
    if not table.has("text", "span") or columns_for("aspect", table.columns):
        return table
    spans = [(row.get("span"), row.get("text")) for _, row in islice(table.rows(), 20)]
    is_quoted = table.has("ordinal") or all(isinstance(span, str) and span in str(text) for span, text in spans)
    return table.with_hint("aspect", ["span"] if is_quoted else [])


def around_mention(text: str, span: str, ordinal: object) -> str:
    """Blanks out what a text says at its other mentions of the span. SetFit's `ordinal` counts them from 0."""
    starts = [found.start() for found in re.finditer(f"(?={re.escape(span)})", text)] or [0]
    if (place := "0" if is_blank(ordinal) else label_key(ordinal)) not in map(str, range(len(starts))):
        raise FewPromptError(f"The ordinal is {ordinal!r}, but {span!r} is in the text fewer times than that needs.")
    start, end = starts[int(place)], starts[int(place)] + len(span)
    words = [found.span() for found in re.finditer(rf"(?<![a-z]){re.escape(span)}(?![a-z])", text, re.IGNORECASE)]
    before, after = [last for _, last in words if last <= start], [first for first, _ in words if first >= end]
    left = mention_border(text, before[-1], start) if before else 0
    return " " * left + text[left : mention_border(text, end, after[0]) if after else None]

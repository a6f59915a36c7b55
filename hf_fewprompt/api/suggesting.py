"""Suggests which rows to label next."""

import contextlib
import logging
import os
from pathlib import Path

from ..data.table import Row
from ..data.writers import write_selection
from ..inference.sources import Column, Columns, Data, Reading, open_output
from ..inference.suggestion import draw_at_random, draw_unlabeled, pick_rows, rows_to_label
from ..model.errors import FewPromptError
from ..model.task_spec import Precision
from .loading import Loader, Model

logger = logging.getLogger(__name__)


def suggest(
    model: Model,
    rows: Data,
    *,
    count: int = 20,
    random: bool = False,
    include: Data | None = None,
    max_rows: int = 2000,
    seed: int = 0,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    text_column: Columns = None,
    label_column: Columns = None,
    aspect_column: Column = None,
    pair_column: Column = None,
    image_column: Column = None,
    encoding: str | None = None,
    sheet: str | None = None,
    no_header: bool = False,
    device: str | None = None,
    precision: Precision = "auto",
) -> list[Row]:
    """Picks the unlabelled rows that the model is least sure of, and that differ from each other.

    Args:
        model: As for `load`, or what `load` returned.
        rows: A path, a Hub data set's name, a list, a DataFrame or a Dataset. Rows that have a label are passed over.
        count: How many rows to pick.
        random: Draw them at random instead, as rows to give as `checked`.
        include: Your labelled rows. They are not picked again, and come first in the result.
        max_rows: How many random rows the model looks at.
        seed: For drawing those rows.
        output: A file to write the result to as well.
        overwrite: Replace the output even if it is not an unchanged output of ours.
        text_column, label_column, aspect_column, pair_column, image_column, encoding, sheet, no_header: As for
            `Classifier.classify`.
        device, precision: As for `load`.

    Returns:
        The rows as dicts, with all their columns. Each picked row has a blank label to fill in.

    Example:
        >>> import hf_fewprompt
        >>> texts = ["It is fine, I suppose.", "Broke at once.", "Superb!", "Not what I ordered."]
        >>> [row["label"] for row in hf_fewprompt.suggest("out/reviews", texts, count=2)]
        ['', '']
    """
    if min(count, max_rows) < 1:
        raise FewPromptError(f"count and max_rows must be 1 or more, not {count} and {max_rows}.")
    loader = Loader(model, device, precision)
    reading = Reading(text_column, label_column, aspect_column, pair_column, image_column, encoding, sheet, no_header)
    source = reading.open(rows, loader.spec, "optional", "train")
    earlier = None if include is None else reading.open(include, loader.spec, "required", "train", is_extra=True)
    place = open_output(output, overwrite, loader.reads, source, earlier)
    known = [example for example in earlier or () if example.label is not None]
    if earlier and (blank := earlier.table.count - len(known)):
        logger.warning(f"{earlier.table.name}: left out {blank} row(s) with no label.")
    draw, size = (draw_at_random, count) if random else (draw_unlabeled, max(max_rows, count))
    pool = draw(source, size, seed, known)
    with place.locked() if place else contextlib.nullcontext():
        picked = pool if random else pick_rows(loader.load(), pool, count)
        folder = place.path.parent if place else Path()
        result = rows_to_label(source, picked, earlier, known, loader.spec.columns.get("label", "label"), folder)
        if place:
            write_selection(place, source.table, result)
            use = "give it with --checked" if random else "train on it"
            logger.info(f"Wrote {len(picked)} rows to label to {place.path}. Fill in the blank labels, and {use}.")
    return result

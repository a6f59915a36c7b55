"""Suggests which rows to label next."""

import contextlib
import logging
import math
import os
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

from ..api.loading import Loader, Model
from ..data.added_columns import GUESS, OF_SUGGEST, PICKED_AS, RANDOM, free_name
from ..data.draws import draw_at_random, draw_unlabeled
from ..data.examples import Example, Source
from ..data.label_cells import label_key
from ..data.table import Row
from ..data.writers import write_selection
from ..hub.locating import label_set_of
from ..inference.classifier import Classifier
from ..inference.sources import Column, Columns, Data, Reading, open_output, score_examples
from ..model.errors import FewPromptError, refuse_arguments
from ..model.task_spec import Precision
from .embedding import Embedding, encode_labels, encode_rows, spelling_vectors
from .picking import MAX_CANDIDATES, Pick, Picker
from .sheets import LabelList, Labels, labelled_rows, open_rows, read_labels, rows_to_label

logger = logging.getLogger(__name__)


def suggest(
    model: "Model | Data | None" = None,
    rows: Data | None = None,
    *,
    labels: LabelList = None,
    multi_label: bool | None = None,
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
    sentence_backbone: str | Path | None = None,
    image_backbone: str | Path | None = None,
    keep_quotes: bool = False,
    device: str | None = None,
    precision: Precision = "auto",
) -> list[Row]:
    """Picks the unlabelled rows that teach the most: typical rows first, and then close calls of every kind.

    Args:
        model: As for `load`, or what `load` returned. It may be left out, as in `suggest(rows)`: the guesses then come
            from `labels` and the labelled rows.
        rows: A path, a Hub data set's name, a list, a DataFrame or a Dataset. Rows that have a label are learned from.
        labels, multi_label: As for `fit`, where there is no model.
        count: How many rows to pick.
        random: Draw them at random and with no guess, as rows to give as `checked`.
        include: Your labelled rows. They are learned from and not picked again, and they come first in the result.
        max_rows: The most unlabelled rows to choose among, drawn at random, and the most labelled ones to learn from.
        seed: For drawing those rows.
        output: A file to write the result to as well.
        overwrite: Replace the output even if it is not an unchanged output of ours.
        text_column, label_column, aspect_column, pair_column, image_column, encoding, sheet, no_header: As for
            `Classifier.classify`.
        sentence_backbone, image_backbone, keep_quotes: As for `discover`.
        device, precision: As for `load`.

    Returns:
        The rows as dicts, with all their columns. Each picked row has a blank label to fill in, a `guess` at it, and
        under `picked_as` either "typical", "close call" or "random".

    Example:
        >>> import hf_fewprompt
        >>> texts = ["It is fine, I suppose.", "Broke at once.", "Superb!", "Not what I ordered."]
        >>> [row["label"] for row in hf_fewprompt.suggest("out/reviews", texts, count=2)]
        ['', '']
    """
    if rows is None:
        model, rows = None, model  # type: ignore[assignment]
    if min(count, max_rows) < 1:
        raise FewPromptError(f"count and max_rows must be 1 or more, not {count} and {max_rows}.")
    embedding = Embedding(sentence_backbone, image_backbone, keep_quotes, device, precision).checked()
    if random:
        backbones = {"sentence_backbone": sentence_backbone, "image_backbone": image_backbone}
        refuse_arguments("Drawing at random", {**backbones, "keep_quotes": keep_quotes})
    if loader := None if model is None else Loader(model, device, precision):  # type: ignore[arg-type]
        refuse_arguments("A model has its own labels, so suggest", {"labels": labels, "multi_label": multi_label})
    spec = loader.spec if loader else None
    reading = Reading(text_column, label_column, aspect_column, pair_column, image_column, encoding, sheet, no_header)
    source = open_rows(reading, rows, spec, "optional")
    earlier = None if include is None else open_rows(reading, include, spec, "required", is_extra=True)
    sources = [source, *filter(None, [earlier])]
    place = open_output(output, overwrite, [*(loader.reads if loader else ()), *embedding.folders], *sources)
    found = None if loader else read_labels(sources, labels, multi_label)
    known = [example for example in earlier or () if example.label is not None]
    if earlier and (blank := earlier.table.count - len(known)):
        logger.warning(f"{earlier.table.name}: left out {blank} row(s) with no label.")
    if random:
        pool = draw_at_random(source, count, seed, known)
    else:
        pool = draw_unlabeled(source, max(max_rows, count), seed, known, with_photos=True)
    with place.locked() if place else contextlib.nullcontext():
        if random:  # A guess from an earlier run would sway the person who checks the row.
            cells: Row = {GUESS: ""} if GUESS in source.added else {}
            added = [cells | {PICKED_AS: RANDOM}] * len(pool)
        else:
            taught = _taught(sources, max_rows, seed)
            reader = partial(_by_model, loader.load()) if loader else partial(_by_heads, found)
            picked = _picked(pool, taught, reader(pool, taught, embedding), count)
            pool, added = [pool[row] for row in picked], list(picked.values())
        folder, column = place.path.parent if place else Path(), spec.columns.get("label") if spec else None
        result = rows_to_label(source, pool, earlier, known, column or "label", folder)
        _add_columns(result[len(known) :], added, sources)
        if place:
            write_selection(place, source.table, result)
            use = "give it with --checked" if random else "train on it"
            logger.info(f"Wrote {len(pool)} rows to label to {place.path}. Fill in the blank labels, and {use}.")
    return result


class _Read(NamedTuple):
    """The vectors of the unlabelled and the labelled rows, and what is believed of the former."""

    pool: np.ndarray
    known: np.ndarray
    parts: Sequence[int] = ()
    labels: Labels | None = None
    probabilities: np.ndarray | None = None
    is_trained: bool = False


def _taught(sources: Sequence[Source], limit: int, seed: int) -> list[Example]:
    """The distinct labelled rows. If there are too many, they are taken from each label in turn."""
    distinct = [*{row.content: row for source in sources for row in labelled_rows(source)}.values()]
    if len(distinct) <= limit:
        return distinct
    logger.info(f"Learning from {limit:,} of the {len(distinct):,} labelled rows; see --max-rows.")
    Random(seed).shuffle(distinct)
    taken: Counter[str] = Counter()

    def turn(example: Example) -> int:
        taken[key := label_key(example.label)] += 1
        return taken[key]

    return sorted(distinct, key=turn)[:limit]


def _by_heads(labels: Labels | None, pool: list[Example], known: list[Example], embedding: Embedding) -> _Read:
    from .guessing import fit_guesser, fit_names

    vectors = encode_rows(encoder := embedding.encoder(pool + known), pool + known)
    read = _Read(vectors[: len(pool)], vectors[len(pool) :], encoder.parts, labels)
    if labels is None:
        return read
    names, is_multi_label = encode_labels(encoder, labels), labels.found.is_multi_label
    start = fit_names(names, vectors, is_multi_label, read.parts)
    guesser = fit_guesser(read.known, labels.targets(known), names, is_multi_label, read.parts, start=start)
    return read._replace(probabilities=guesser.probabilities(read.pool))


def _by_model(classifier: Classifier, pool: list[Example], known: list[Example], embedding: Embedding) -> _Read:
    """Nothing is downloaded for a model that came without an encoder, since its user may be offline or lack torch."""
    spec, rows, own, encoder = classifier.spec, pool + known, embedding.like(classifier, pool + known), None
    if own.sentence_backbone:
        rows = rows if own.image_backbone else [row._replace(image=None) for row in rows]
        try:
            encoder = own.encoder(rows)
        except FewPromptError as error:
            if embedding.sentence_backbone or embedding.image_backbone:
                raise
            logger.warning(f"Rows are compared by their spelling, for lack of the model's encoder. {error}")
    else:
        refuse_arguments("With no sentence encoder, suggest", {"image_backbone": embedding.image_backbone})
    vectors = encode_rows(encoder, rows, points_out=False) if encoder else spelling_vectors(rows)
    beliefs = Labels(label_set_of(spec), {}), score_examples(classifier, pool).probabilities, spec.has_seen_examples
    return _Read(vectors[: len(pool)], vectors[len(pool) :], encoder.parts if encoder else (), *beliefs)


def _picked(pool: Sequence[Example], known: Sequence[Example], read: _Read, count: int) -> dict[int, Row]:
    """The cells to add, by place in the pool. A large pool is dealt into parts, which each give their share."""
    picked: dict[int, Row] = {}
    labels, vectors, chances = read.labels, read.known, read.probabilities
    targets, is_multi_label = labels and labels.targets(known), bool(labels and labels.found.is_multi_label)
    shares = np.array_split(np.arange(len(pool)), math.ceil(len(pool) / MAX_CANDIDATES))
    for number, rows in enumerate(shares):
        wanted = math.ceil((count - len(picked)) / (len(shares) - number))
        own = None if chances is None else chances[rows]
        if any(example.text_pair for example in pool):  # Picking them does worse than chance. The pool is shuffled.
            picks = [Pick(row, RANDOM) for row in range(min(wanted, len(rows)))]
        else:
            picker = Picker(read.pool[rows], read.parts)
            picks = picker.pick(wanted, vectors, own, is_multi_label, targets=targets, is_trained=read.is_trained)
        places = [int(rows[row]) for row, _ in picks]
        for place, (_, reason) in zip(places, picks, strict=True):
            guess = "" if labels is None or chances is None else labels.spelled(chances[place])
            picked[place] = {GUESS: guess, PICKED_AS: reason}
        vectors = np.vstack([vectors, read.pool[places]])
        if targets is not None and chances is not None:
            targets = np.vstack([targets, np.nan_to_num(chances[places])])
    return picked


def _add_columns(rows: Sequence[Row], added: Sequence[Row], sources: Sequence[Source]) -> None:
    """A column that is ours in one of the files and the user's in the other stays the user's."""
    users = [column for source in sources for column in source.table.columns if column not in source.added.values()]
    names = {name: free_name(name, users) for name in OF_SUGGEST}
    for row, cells in zip(rows, added, strict=True):
        row.update({names[name]: cell for name, cell in cells.items()})

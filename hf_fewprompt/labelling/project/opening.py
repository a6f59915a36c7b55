"""Opens a project on the user's file. Whatever is wrong with either is refused before torch is imported."""

import contextlib
import logging
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ...data.examples import Source
from ...data.label_cells import Label, LabelLists, find_label_reader
from ...fitting.labels import listed_labels
from ...fitting.options import FitOptions
from ...inference.kernel_caches import limit_kernel_caches
from ...inference.sources import Data, Reading
from ..embedding import Embedding
from ..sheets import LabelList, open_rows
from .answers import Answers
from .importing import import_file
from .labels import Labels
from .store import Store

if TYPE_CHECKING:
    from .project import Project

logger = logging.getLogger(__name__)

ROWS_FOR_LANGUAGE = 500


@contextlib.contextmanager
def open_project(
    rows: Data,
    folder: str | os.PathLike[str],
    labels: LabelList = None,
    multi_label: bool | None = None,
    reading: Reading = Reading(),  # noqa: B008
    embedding: Embedding = Embedding(),  # noqa: B008
) -> Iterator["Project"]:
    named = listed_labels(labels)
    FitOptions(device=embedding.device, precision=embedding.precision)  # It refuses wrong ones.
    with contextlib.closing(Store(Path(folder).expanduser().absolute())) as store:
        own = Labels(store)
        with store.writing():
            source = _read(store, rows, reading, multi_label, [*named], [label.name for label in own.in_use])
            import_file(store, own, source, named)
            store.remember(id=store.setting("id") or uuid.uuid4().hex, address=None)
        answers = Answers(store, own)
        if multi_label is not None or isinstance(source.label_lists, LabelLists):
            answers.allow_several(multi_label is not False)
        _point_out_unused(store, source)

        from .features import Features
        from .project import Project

        limit_kernel_caches()
        sample = [*store.examples(row for (row,) in store.read(_SAMPLE))]
        features = Features(store, embedding.encoder(sample))
        with contextlib.closing(Project(store, source, own, answers, features, embedding)) as project:
            yield project


# Rows that show the language, with a pair and a photo if there is any.
_SAMPLE = " UNION ".join(
    f"SELECT * FROM (SELECT id FROM rows WHERE number NOT NULL AND {kind} ORDER BY id LIMIT {count})"
    for kind, count in (("text != ''", ROWS_FOR_LANGUAGE), ("text_pair != ''", 1), ("photo NOT NULL", 1))
)


def _read(
    store: Store, rows: Data, reading: Reading, multi_label: bool | None, named: list[Label], known: list[str]
) -> Source:
    """With no options, a file is read as it was the last time. It may have labels beside the `named` and `known`."""
    name = Path(rows).name if isinstance(rows, str | os.PathLike) else ""
    if store.setting("file") == name:
        reading = Reading(**store.setting("options")) if reading == Reading() else reading
        multi_label = store.setting("has_lists") if multi_label is None else multi_label
    store.remember(file=name, options=reading._asdict(), has_lists=multi_label)
    source = open_rows(reading, rows, None, "optional")
    source.table.path = source.table.path and source.table.path.absolute()  # A notebook may change its folder.
    cells = [source.label_cell(row) for _, row in source.table.rows()] if source.has_labels else []
    source.label_lists = find_label_reader(cells, multi_label, named, known)
    return source


def _point_out_unused(store: Store, source: Source) -> None:
    table = source.table
    ((present, gone),) = store.read(
        """SELECT count(number), (SELECT count(DISTINCT row) FROM answers JOIN rows ON id = row
        WHERE number IS NULL AND NOT is_undone AND answers.labels NOT NULL) FROM rows"""
    )
    if present < table.count:
        logger.warning(f"{table.name}: {table.count - present:,} row(s) with nothing to label will not be shown.")
    if gone:
        logger.warning(
            f"{gone:,} labelled row(s) are no longer in {table.name}, or have changed. Their answers are kept, "
            "and count again if the rows come back."
        )

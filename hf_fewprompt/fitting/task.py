"""Reads and checks all of a run's data, before any long work."""

import logging
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor

from ..data.examples import (
    Example,
    LabelSet,
    Source,
    as_dataset,
    label_key,
    point_out_conflicts,
    point_out_typos,
    usable,
)
from ..data.language import detect_language
from ..model.configuration_fewprompt import FewPromptConfig
from ..model.errors import FewPromptError, listed
from ..model.labels import sentiment_grades
from ..model.template import Template
from ..training.photos import check_photos
from .options import FitOptions
from .samples import row_keys

logger = logging.getLogger(__name__)

MAX_UNLABELED_ROWS = 20_000


@dataclass
class Task:
    labels: LabelSet
    train: Dataset
    validation: Dataset | None
    unlabeled: list[Example]  # In random order.
    class_prior: Tensor | None
    columns: dict[str, str]
    language: str

    @property
    def grades(self) -> list[int] | None:
        return sentiment_grades(self.labels.names, self.labels.label_map)


def read_task(data: Any, options: FitOptions, earlier: FewPromptConfig | None = None) -> Task:
    """`earlier` is the config of the checkpoint that training starts from; its columns and label map still apply."""
    template = None if options.template is None else Template.parse(options.template)
    roles = ["text", "label", *(role for role in ("aspect", "image") if _can_read(role, template, options))]
    source = Source.open(
        data,
        options.columns,
        earlier.columns if earlier else None,
        roles,
        encoding=options.encoding,
        sheet=options.sheet,
        no_header=options.no_header,
    )
    name = source.table.name
    examples = usable(source, name)
    labelled = [example for example in examples if example.label is not None]
    label_map = options.label_map
    if (
        label_map is None
        and earlier
        and {label_key(row.label) for row in labelled} & set(map(label_key, earlier.label_map))
    ):
        label_map = earlier.label_map
    labels = LabelSet.found_in(labelled, name, label_map)
    ids = labels.ids(labelled, name)
    point_out_conflicts(labelled, ids, name)
    point_out_typos(labels, ids, name)
    columns = _columns_in_use(source, labelled, ids, labels, options, template)

    def kept(rows: Sequence[Example]) -> list[Example]:
        dropped = {role: empty for role, empty in (("aspect", ""), ("image", None)) if role not in columns}
        return [example._replace(**dropped) for example in rows]  # type: ignore[arg-type]

    def open_other(other: Any, required: Sequence[str], split: str) -> Source:
        wanted = [*required, *columns.keys() & {"aspect", "image"}]
        return Source.open(
            other, None, columns, wanted, required, options.encoding, split, no_header=options.no_header, is_extra=True
        )

    def checked(rows: Sequence[Example], file_name: str) -> Dataset:
        check_photos([example.image for example in rows], lambda row: f"{file_name}, row {rows[row].number}")
        return as_dataset(rows, labels.ids(rows, file_name))

    train, validation = checked(kept(labelled), name), None
    if options.eval_file is not None:
        held_out = open_other(options.eval_file, ("text", "label"), "validation")
        rows = [example for example in usable(held_out, held_out.table.name) if example.label is not None]
        if not rows:
            raise FewPromptError(f"{held_out.table.name} has no labelled rows.")
        validation = checked(kept(rows), held_out.table.name)
        _point_out_shared_rows(train, validation, held_out.table.name)
    shuffler = random.Random(options.seed)
    unlabeled = [example for example in examples if example.label is None]
    if options.unlabeled_file is not None:
        pool = open_other(options.unlabeled_file, ("text",), "train")
        drawn = set(shuffler.sample(range(pool.table.count), min(pool.table.count, MAX_UNLABELED_ROWS)))
        unlabeled += [pool.example(*row) for index, row in enumerate(pool.table.rows()) if index in drawn]
    shuffler.shuffle(unlabeled)
    return Task(
        labels=labels,
        train=train,
        validation=validation,
        unlabeled=kept([example for example in unlabeled if example.text][:MAX_UNLABELED_ROWS]),
        class_prior=_class_prior(options.class_prior, labels),
        columns=columns,
        language=options.language or detect_language(example.text for example in examples[:500]),
    )


def _can_read(role: str, template: Template | None, options: FitOptions) -> bool:
    """The photo reader needs no slot."""
    return template is None or bool(template.count(role)) or (role == "image" and options.method == "auto")


def _point_out_shared_rows(train: Dataset, validation: Dataset, name: str) -> None:
    seen = set(row_keys(train))
    if shared := [
        number for number, key in zip(validation["number"], row_keys(validation), strict=True) if key in seen
    ]:
        logger.warning(
            f"{name} shares {len(shared)} of its {len(validation)} rows with the training rows: {listed(shared)}. "
            "The scores and the confidence that come from it will be too high."
        )


def _columns_in_use(
    source: Source,
    labelled: Sequence[Example],
    ids: Sequence[int],
    labels: LabelSet,
    options: FitOptions,
    template: Template | None,
) -> dict[str, str]:
    """The source's columns, less an aspect or image column from which nothing can be learned."""
    columns = dict(source.columns)
    for role in ("aspect", "image"):
        if options.columns[role] not in (None, "none") and not _can_read(role, template, options):
            raise FewPromptError(f"An {role} column is named, but the template has no slot for the {role}.")
        if template is not None and template.count(role) and role not in columns:
            raise FewPromptError(
                f"The template has a slot for the {role}, but {source.table.name} has no {role!r} column; its "
                f"columns are {listed(source.table.columns)}. Name one with --{role}-column."
            )
    if template is None and not any(example.aspect for example in labelled):
        columns.pop("aspect", None)
    with_photos = {label for example, label in zip(labelled, ids, strict=True) if example.image is not None}
    without = [name for label, name in enumerate(labels.names) if label not in with_photos]
    if with_photos and without:
        check_photos([row.image for row in labelled], lambda row: f"{source.table.name}, row {labelled[row].number}")
        logger.warning(
            f"No row labelled {listed(without)} has a photo, so merely having one would give the label away. "
            "Photos are not learned from: add some for every label."
        )
    if not with_photos and (template is None or not template.count("image")):
        columns.pop("image", None)
    if options.image_backbone is not None and "image" not in columns:
        raise FewPromptError(f"An image backbone is named, but {source.table.name} has no photos; see --image-column.")
    return columns


def _class_prior(shares: Mapping[Any, float] | None, labels: LabelSet) -> Tensor | None:
    if shares is None:
        return None
    prior = torch.zeros(len(labels.names))
    for label, share in shares.items():
        if not isinstance(share, int | float) or not 0 < share < math.inf:
            raise FewPromptError(f"class_prior must give each label a share above 0, and gives {label!r} {share!r}.")
        prior[labels.id_of(label, "class_prior")] += share
    if missing := [name for name, share in zip(labels.names, prior, strict=True) if share == 0]:
        raise FewPromptError(f"class_prior gives no share to {listed(missing)}.")
    return prior / prior.sum()

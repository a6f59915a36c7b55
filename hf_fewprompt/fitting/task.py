"""Reads and checks all of a run's data, before any long work and before torch is imported."""

import logging
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..data.checks import check_photos, point_out_conflicts, point_out_typos, usable
from ..data.columns import names_in, option_for, point_out_prose
from ..data.examples import Example, Source, as_dataset
from ..data.label_cells import UNLABELLED, Label, are_indicators, find_label_reader, label_key
from ..data.label_set import LabelSet
from ..data.language import OTHER, detect_language
from ..hub.locating import locate_model
from ..model.errors import FewPromptError, listed, refuse_arguments
from ..model.safe_folder import check_folder
from ..model.task_spec import TaskSpec
from ..model.template import Template
from ..tasks.labels import sentiment_grades
from .labels import descriptions_of, label_set_of, listed_labels
from .options import FitOptions, is_none

if TYPE_CHECKING:
    from datasets import Dataset

logger = logging.getLogger(__name__)

MAX_UNLABELED_ROWS = 20_000
ROWS_FOR_LANGUAGE = 500
_EMPTY = {"aspect": "", "image": None, "text_pair": ""}  # The optional parts of a row.


@dataclass
class Task:
    labels: LabelSet
    train: "Dataset"
    validation: "Dataset | None"
    unlabeled: list[Example]  # In random order.
    class_prior: list[float] | None
    columns: dict[str, str]
    language: str
    descriptions: dict[str, str]
    without_aspects: list[str]  # Texts that are known to have none.

    @property
    def grades(self) -> list[int] | None:
        """If the task is one of sentiment."""
        is_other = self.labels.is_multi_label or "text_pair" in self.columns
        return None if is_other else sentiment_grades(self.labels.names, self.labels.label_map)


def read_task(data: object, options: FitOptions) -> Task:
    """The columns and the label map of a checkpoint that training starts from still apply."""
    located = locate_model(options.checkpoint) if options.checkpoint else None
    if options.output_dir is not None:
        backbones = options.backbone, options.sentence_backbone, options.image_backbone
        reads = data, options.eval_file, options.unlabeled_file, *backbones, *(located.backbones if located else ())
        check_folder(Path(options.output_dir), "fewprompt", [path for path in reads if isinstance(path, str | Path)])
    earlier = located.spec if located else None
    if located and located.kind != "fewprompt":
        raise FewPromptError(f"{options.checkpoint!r} is a student or an export; start from the model that made it.")
    if data is None and options.labels is None:
        raise FewPromptError("Give a file of labelled rows, or the names of the labels with --labels.")
    template = None if options.template is None else Template.parse(options.template)
    source = _main_source(data, template, options, earlier)
    name = source.table.name if source else "labels"
    examples = usable(source, name) if source and data is not None else []
    labelled = [example for example in examples if example.label is not None]
    labels = label_set_of(labelled, source, options, earlier)
    ids, is_multi_label = labels.ids(labelled, name), labels.is_multi_label
    point_out_conflicts(labelled, ids, name)
    point_out_typos(labels, ids, name)
    if not is_multi_label and len({own[0] for own in ids}) == 1:
        logger.warning(f"All the examples in {name} have one label, so they count as unlabelled.")
        examples, labelled, ids = [example._replace(label=None) for example in examples], [], []
    negatives = {example.number: example.text for example in (source.without_aspects() if source else ())}
    unlabeled = [example for example in examples if example.label is None and example.number not in negatives]
    if is_multi_label and unlabeled and labelled:
        logger.warning(f"{name}: a blank label means unlabelled. For a row that has none of the labels, write none.")
    if source and data is None:
        unlabeled = _drawn(source, random.Random(options.seed))
    columns = _columns_in_use(source, labelled or unlabeled, ids, labels, options, template) if source else {}

    def kept(rows: Sequence[Example]) -> list[Example]:
        dropped = {role: empty for role, empty in _EMPTY.items() if role not in columns}
        return [example._replace(**dropped) for example in rows]  # type: ignore[arg-type]

    def open_other(other: object, required: Sequence[str], split: str) -> Source:
        wanted = [*required, *columns.keys() & _EMPTY.keys()]
        needed = [*required, *{"text_pair"} & {*wanted}]
        reading = {"no_header": options.no_header, "is_extra": True, "finds_aspects": options.find_aspects}
        opened = Source.open(other, None, columns, wanted, needed, options.encoding, split, sheet=None, **reading)
        return replace(opened, label_lists=labels.lists)

    def checked(rows: Sequence[Example], file_name: str) -> tuple[Sequence[Example], Sequence[object]]:
        check_photos([example.image for example in rows], lambda row: f"{file_name}, row {rows[row].number}")
        return rows, labels.targets(rows, file_name)

    train, validation = checked(kept(labelled), name), None
    if options.eval_file is not None:
        held_out = open_other(options.eval_file, ("text", "label"), "validation")
        rows = [example for example in usable(held_out, held_out.table.name) if example.label is not None]
        if not rows:
            raise FewPromptError(f"{held_out.table.name} has no labelled rows.")
        validation = checked(kept(rows), held_out.table.name)
        _point_out_shared_rows(train[0], validation[0], held_out.table.name)
    shuffler = random.Random(options.seed)
    if options.unlabeled_file is not None and data is not None:
        unlabeled += _drawn(open_other(options.unlabeled_file, ("text",), "train"), shuffler)
    shuffler.shuffle(unlabeled)
    if options.find_aspects and (bare := sum(not example.aspect for example in unlabeled)):
        logger.warning(f"Left out {bare:,} unlabelled row(s) with no aspect: finding aspects is learned from examples.")
        unlabeled = [example for example in unlabeled if example.aspect]
    descriptions = descriptions_of(labels, options)
    texts = [example.text for example in examples or unlabeled] or [*labels.names, *descriptions.values()]
    class_prior = _class_prior(options.class_prior, labels)
    return Task(
        labels=labels,
        train=as_dataset(*train),
        validation=validation and as_dataset(*validation),
        unlabeled=kept([example for example in unlabeled if example.text][:MAX_UNLABELED_ROWS]),
        class_prior=class_prior,
        columns=columns,
        language=options.language or _language(texts, name, options),
        descriptions=descriptions,
        without_aspects=list(negatives.values()),
    )


def _language(texts: Sequence[str], name: str, options: FitOptions) -> str:
    # A file may be sorted by language, so its first rows would not do.
    language = detect_language(random.Random(0).sample(texts, min(len(texts), ROWS_FOR_LANGUAGE)))
    if language == OTHER and options.backbone is None and options.checkpoint is None:
        logger.info(f"{name} is neither all English nor all Chinese, so it gets the multilingual backbones.")
    return language


def _main_source(
    data: object, template: Template | None, options: FitOptions, earlier: TaskSpec | None
) -> Source | None:
    """The examples' file, or with none the unlabelled one, to which the options for reading then apply."""
    if data is None:
        reading = {f"{role} column": name for role, name in options.columns.items()}
        reading.update(encoding=options.encoding, sheet=options.sheet, no_header=options.no_header)
        unused = {"label column": options.label_column} if options.unlabeled_file is not None else reading
        refuse_arguments("Training with no examples", {**unused, "find_aspects": options.find_aspects})
        if options.unlabeled_file is None:
            return None
    source = Source.open(
        options.unlabeled_file if data is None else data,
        options.columns,
        earlier.columns if earlier else None,
        ["text", *["label"] * (data is not None), *(role for role in _EMPTY if _can_read(role, template, options))],
        ["text", *["label"] * (options.labels is None or options.find_aspects)],
        encoding=options.encoding,
        sheet=options.sheet,
        no_header=options.no_header,
        finds_aspects=options.find_aspects,
    )
    named = [*listed_labels(options.labels), *(options.label_map or ())]
    is_numbered = any(label_key(label).isdecimal() for label in named)
    if is_numbered and options.label_column is None and source.columns.get("label") == "label_text":
        source.columns["label"] = "label" if source.table.has("label") else "label_text"  # The options mean these.
    point_out_prose(source.table, source.columns.values())
    if data is not None and not source.has_labels and not any(map(is_none, names_in(options.columns, "label"))):
        logger.warning(f"{source.table.name} has no label column, so its rows count as unlabelled.")
    asked = True if options.multi_label is None and earlier and earlier.is_multi_label else options.multi_label
    cells = [source.label_cell(row) for _, row in source.table.rows()] if source.has_labels else []
    names, known = [*listed_labels(options.labels)], earlier.spelled_labels if earlier else []
    names = names or (known if are_indicators(cells) else [])
    source.label_lists = find_label_reader(cells, asked, names, [*known, *named])
    if UNLABELLED not in source.label_lists.known and UNLABELLED in map(label_key, cells):
        logger.warning(f"{source.table.name}: -1 is read as no label. If it is a class, list it with --labels.")
    return source


def _drawn(pool: Source, shuffler: random.Random) -> list[Example]:
    drawn = set(shuffler.sample(range(pool.table.count), min(pool.table.count, MAX_UNLABELED_ROWS)))
    return [pool.example(*row) for index, row in enumerate(pool.table.rows()) if index in drawn]


def _can_read(role: str, template: Template | None, options: FitOptions) -> bool:
    """The photo reader needs no slot."""
    return template is None or bool(template.count(role)) or (role == "image" and options.method == "auto")


def _point_out_shared_rows(train: Sequence[Example], validation: Sequence[Example], name: str) -> None:
    seen = {(example.wording, str(example.image)) for example in train}
    if shared := [example.number for example in validation if (example.wording, str(example.image)) in seen]:
        logger.warning(
            f"{name} shares {len(shared)} of its {len(validation)} rows with the training rows: {listed(shared)}. "
            "The scores and the confidence that come from it will be too high."
        )


def _columns_in_use(
    source: Source,
    rows: Sequence[Example],
    ids: Sequence[Sequence[int]],
    labels: LabelSet,
    options: FitOptions,
    template: Template | None,
) -> dict[str, str]:
    """The source's columns, less those from which nothing can be learned. `ids` are the rows' labels, if any."""
    columns, name = dict(source.columns), source.table.name
    for role, empty in _EMPTY.items():
        has_slot, option = bool(template and template.count(role)), option_for(role)
        if (
            options.columns[role] is not None
            and not is_none(options.columns[role])
            and not _can_read(role, template, options)
        ):
            raise FewPromptError(f"{option} names a column, but the template has no slot for the {role}.")
        if has_slot and role not in columns:
            raise FewPromptError(
                f"The template has a slot for the {role}, but {name} has no {role!r} column; its "
                f"columns are {listed(source.table.columns)}. Name one with {option}."
            )
        if not has_slot and all(
            getattr(row, role) is None if empty is None else not getattr(row, role) for row in rows
        ):
            columns.pop(role, None)
    shown = {label for row, own in zip(rows, ids, strict=False) if row.image is not None for label in own}
    without = [labels.names[label] for label in sorted({label for own in ids for label in own} - shown)]
    if shown and without and not labels.is_multi_label:
        check_photos([row.image for row in rows], lambda row: f"{name}, row {rows[row].number}")
        logger.warning(
            f"No row labelled {listed(without)} has a photo, so merely having one would give the label away. "
            "Photos are not learned from: add some for every label."
        )
    if options.image_backbone is not None and "image" not in columns:
        raise FewPromptError(f"An image backbone is named, but {name} has no photos; see --image-column.")
    if options.find_aspects and "aspect" not in columns:
        raise FewPromptError(
            f"To find aspects, {name} needs an 'aspect' column, or an 'aspects' list of {{\"term\", \"label\"}}."
        )
    return columns


def _class_prior(shares: Mapping[Label, float] | None, labels: LabelSet) -> list[float] | None:
    if shares is None:
        return None
    if labels.is_multi_label:
        raise FewPromptError("class_prior is a mix of single labels, and these rows may have several.")
    prior = [0.0] * len(labels.names)
    for label, share in shares.items():
        if not isinstance(share, int | float) or not 0 < share < math.inf:
            raise FewPromptError(f"class_prior must give each label a share above 0, and gives {label!r} {share!r}.")
        prior[labels.id_of(label, "class_prior")] += share
    if missing := [name for name, share in zip(labels.names, prior, strict=True) if share == 0]:
        raise FewPromptError(f"class_prior gives no share to {listed(missing)}.")
    return [share / sum(prior) for share in prior]

"""Works out a task's labels, from its examples or from the user's list."""

from collections.abc import Mapping, Sequence

from ..data.examples import Example, Source
from ..data.label_cells import MAX_LABEL_CHARACTERS, Label, LabelLists, are_indicators, label_key, one_label
from ..data.label_set import LabelSet
from ..model.cleaning import as_text
from ..model.errors import FewPromptError, listed
from ..model.rows import as_list
from ..model.task_spec import MAX_LABELS, TaskSpec
from ..tasks.labels import meaning_of, sentiment_grades
from .options import FitOptions

MAX_DESCRIPTION_CHARACTERS = 1000


def listed_labels(labels: object) -> dict[Label, str]:
    """The `labels` option, with a description for each label, which may be empty."""
    if labels is None:
        return {}
    if isinstance(labels, str):
        raise FewPromptError("labels must be a list of names, or map each name to a description, and not a string.")
    entries = labels.items() if isinstance(labels, Mapping) else [(name, "") for name in as_list(labels, "labels")]
    found = {name: as_text(text, "description") for cell, text in entries if (name := one_label(cell)) is not None}
    if len(set(map(label_key, found))) < len(entries):
        raise FewPromptError(f"labels has a blank name, or one that repeats: {listed(name for name, _ in entries)}.")
    if not 2 <= len(found) <= MAX_LABELS:
        raise FewPromptError(f"labels must name from 2 to {MAX_LABELS:,} labels, and names {len(found):,}.")
    for name, description in found.items():
        if len(str(name)) > MAX_LABEL_CHARACTERS or len(description) > MAX_DESCRIPTION_CHARACTERS:
            raise FewPromptError(
                f"In labels, {listed([name])} is past the limit of {MAX_LABEL_CHARACTERS} characters for a name, "
                f"or {MAX_DESCRIPTION_CHARACTERS:,} for a description."
            )
    return found


def label_set_of(
    labelled: Sequence[Example], source: Source | None, options: FitOptions, earlier: TaskSpec | None
) -> LabelSet:
    """The listed labels if there is a list, which must then hold those of all the examples."""
    name, reader = (source.table.name, source.label_lists) if source else ("labels", None)
    is_multi_label = isinstance(reader, LabelLists) or bool(options.multi_label)
    given, label_map = [*listed_labels(options.labels)] or [*(source.flags if source else ())], options.label_map
    # The model's order is what gives a later file's [0, 1, 1] its meaning.
    is_ordered = bool(source and reader and are_indicators(source.label_cell(row) for _, row in source.table.rows()))
    given = [*reader.names] if reader and is_ordered else given
    spelled = {label_key(label) for example in labelled for label in example.labels} | set(map(label_key, given))
    if label_map is None and earlier and spelled & set(map(label_key, earlier.label_map)):
        label_map = earlier.label_map
    if not given:
        return _by_grade(LabelSet.found_in(labelled, name, label_map))
    found = LabelSet.found_in([Example(0, "", "", None, label) for label in given], "labels", label_map)
    if is_ordered and len(found.labels) < len(given):
        raise FewPromptError(f"{name} has a 0 or 1 for each label, so label_map cannot merge labels.")
    labels = LabelSet(given if is_ordered else _by_grade(found).labels, found.label_map, is_multi_label)
    for example in labelled:
        if strays := [label for label in example.labels if not labels.has(label)]:
            raise FewPromptError(
                f"{name}, row {example.number}: {strays[0]!r} is not among the labels, {listed(given)}."
            )
    known = {
        *(index for own in labels.ids(labelled, name) for index in own),
        *map(labels.names.index, descriptions_of(labels, options)),
    }
    if not options.label_words and not earlier:
        unknown = [
            n for index, n in enumerate(labels.names) if index not in known and not meaning_of(n, labels.label_map)
        ]
        if unknown:
            raise FewPromptError(f"Nothing says what {listed(unknown)} means: give a description or an example.")
    return labels


def _by_grade(labels: LabelSet) -> LabelSet:
    """Grades of sentiment go from the worst to the best."""
    if not (grades := sentiment_grades(labels.names, labels.label_map)):
        return labels
    ordered = [label for _, label in sorted(zip(grades, labels.labels, strict=True))]
    return LabelSet(ordered, labels.label_map, labels.is_multi_label)


def descriptions_of(labels: LabelSet, options: FitOptions) -> dict[str, str]:
    given = listed_labels(options.labels)
    return {labels.names[labels.id_of(label, "labels")]: text for label, text in given.items() if text}

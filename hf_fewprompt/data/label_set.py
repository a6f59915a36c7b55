"""A task's labels, and the spellings that lead to each."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ..model.errors import FewPromptError, listed
from ..model.task_spec import MAX_LABELS, check_labels
from .examples import Example
from .label_cells import MAX_LABEL_CHARACTERS, Label, LabelLists, SingleLabels, label_key

logger = logging.getLogger(__name__)

_DOUBTFUL_LABELS = ("NA", "N/A", "n/a", "NULL", "null", "None")


class LabelSet:
    """A task's labels, and the other spellings that lead to each."""

    def __init__(
        self, labels: Sequence[Label], label_map: Mapping[str, str] | None = None, is_multi_label: bool = False
    ) -> None:
        self.is_multi_label = is_multi_label
        self.labels = list(labels)
        self._places = self.labels  # What each place in a list such as [0, 1, 1] stands for.
        self.names = [str(label) for label in labels]
        self.label_map = dict(label_map or {})
        self._ids = {label_key(label): index for index, label in enumerate(labels)}
        for spelled, meaning in self.label_map.items():
            if (index := self._ids.get(label_key(spelled), self._ids.get(label_key(meaning)))) is not None:
                self._ids.setdefault(label_key(spelled), index)
                self._ids.setdefault(label_key(meaning), index)

    @classmethod
    def found_in(
        cls, examples: Sequence[Example], name: str, label_map: Mapping[Label, str] | None = None
    ) -> "LabelSet":
        """Each label in its commonest spelling. Labels to which `label_map` gives one meaning merge under it."""
        spellings: dict[str, Counter[Label]] = defaultdict(Counter)
        for example, label in ((row, label) for row in examples for label in row.labels):
            spellings[label_key(label)][label] += 1
            if len(spellings) > MAX_LABELS or len(str(label)) > MAX_LABEL_CHARACTERS:
                raise FewPromptError(
                    f"{name}, row {example.number} is past the limit of {MAX_LABELS:,} labels of up to "
                    f"{MAX_LABEL_CHARACTERS} characters. Is --label-column right?"
                )
        labels = {key: counts.most_common(1)[0][0] for key, counts in spellings.items()}
        meanings = {label_key(label): str(meaning) for label, meaning in (label_map or {}).items()}
        if meanings and not meanings.keys() & labels.keys():
            raise FewPromptError(f"label_map names {listed(meanings)}, but the labels are {listed(labels.values())}.")
        spelled = {str(labels.get(key, key)): meaning for key, meaning in meanings.items()}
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
        ordered = [labels[key] for key in sorted(labels, key=_natural_order)]
        return cls(ordered, spelled, any(isinstance(example.label, tuple) for example in examples))

    @property
    def lists(self) -> LabelLists | SingleLabels:
        """How to read another file's labels."""
        return (LabelLists if self.is_multi_label else SingleLabels)(self._ids.keys(), self._places)

    def with_none_label(self, name: Label | None) -> "LabelSet":
        """These labels, and at the end the one for rows that are like none of them."""
        if name is None or self.has(name):
            return self
        wider = LabelSet([*self.labels, name], self.label_map, self.is_multi_label)
        wider._places = self._places
        return wider

    def has(self, label: object) -> bool:
        return str(label) in self.names or label_key(label) in self._ids

    def id_of(self, label: object, place: str) -> int:
        if str(label) in self.names:
            return self.names.index(str(label))
        if label_key(label) not in self._ids:
            raise FewPromptError(
                f"{place}: the label {label!r} was not seen in training, which had {listed(self.names)}."
            )
        return self._ids[label_key(label)]

    def ids(self, examples: Iterable[Example], name: str) -> list[list[int]]:
        return [[self.id_of(label, f"{name}, row {row.number}") for label in row.labels] for row in examples]

    def targets(self, examples: Iterable[Example], name: str) -> list[int] | list[list[float]]:
        """For each row its label's id, or if it may have several, 1 or 0 for each label."""
        if not self.is_multi_label:
            return [own for (own,) in self.ids(examples, name)]
        return [[float(index in own) for index in range(len(self.names))] for own in self.ids(examples, name)]


def _natural_order(key: str) -> tuple[float, str]:
    return (float(key) if re.fullmatch(r"-?\d{1,15}(\.\d+)?", key) else float("inf"), key)

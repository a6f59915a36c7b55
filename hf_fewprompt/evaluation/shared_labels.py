"""Matches the labels of two models, which may have been renamed, merged, added or dropped."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..data.label_cells import Label, label_key
from ..data.label_set import LabelSet
from ..model.errors import FewPromptError, listed

logger = logging.getLogger(__name__)

OLD, NEW = 0, 1


class _Label(NamedTuple):
    side: int
    name: str
    meaning: str  # What training's `label_map` called it, or else its name.
    spellings: tuple[str, ...]


def _key(spelling: object) -> str:
    """Also the same for "card_arrival" and "Card arrival"."""
    return re.sub(r"(?<=\w)[ _-]+(?=\w)", " ", label_key(spelling))


def _labels_of(side: int, labels: LabelSet) -> list[_Label]:
    others: list[list[str]] = [[] for _ in labels.names]
    for spelled, meaning in labels.label_map.items():
        if labels.has(spelled):
            others[labels.id_of(spelled, "label_map")] += [meaning, spelled]
    return [_Label(side, name, [*own, name][0], (name, *own)) for name, own in zip(labels.names, others, strict=True)]


class SharedLabels:
    """Labels that one model tells apart and the other has merged count as one.

    Args:
        label_map: Pairs of names for one label. They may be the two models' names, or a file's and a model's.
        none_labels: Each model's answer for rows that are out of scope.

    Attributes:
        labels: All of them, with every spelling that leads to one.
        ids: For the old model and the new, the id among `labels` of each of its own labels' names.
    """

    def __init__(
        self, old: LabelSet, new: LabelSet, label_map: Mapping[str, str] | None, none_labels: Sequence[Label | None]
    ) -> None:
        if not isinstance(label_map, Mapping | None):
            raise FewPromptError(
                f"""label_map maps names to names, as in {{"old name": "new name"}}, not {label_map!r}."""
            )
        own = [*_labels_of(NEW, new), *_labels_of(OLD, old)]
        groups, spelled = _grouped(own, label_map or {})
        names = [_name(group, spelled) for group in groups]
        place = {label: index for index, group in enumerate(groups) for label in group}
        self.ids = [{label.name: place[label] for label in own if label.side == side} for side in (OLD, NEW)]
        if not {*self.ids[OLD].values()} & {*self.ids[NEW].values()}:
            raise FewPromptError(
                f"The models have no label in common: {listed(old.names)} and {listed(new.names)}. "
                """Pair them with --label-map '{"old name": "new name"}'."""
            )
        if len(groups) < 2:
            raise FewPromptError(f"The labels {listed(names)} all count as one, so there is nothing to compare.")
        spellings = {spelling: names[place[label]] for spelling, label in spelled.items()}
        self.labels = LabelSet(names, spellings, old.is_multi_label or new.is_multi_label)
        for ids, none_label in zip(self.ids, none_labels, strict=True):
            if none_label is not None:
                self.labels = self.labels.with_none_label(none_label)
                ids.setdefault(str(none_label), self.labels.id_of(none_label, "none_label"))
        matched = [list(dict.fromkeys(label.name for label in reversed(group))) for group in groups]
        if renamed := [" = ".join(group) for group in matched if len({*map(_key, group)}) > 1]:
            logger.info(f"These count as one label: {listed(renamed)}.")

    def only_in(self, side: int) -> list[str]:
        return [
            self.labels.names[label] for label in sorted({*self.ids[side].values()} - {*self.ids[1 - side].values()})
        ]


def _grouped(labels: Sequence[_Label], label_map: Mapping[str, str]) -> tuple[list[list[_Label]], dict[str, _Label]]:
    """The labels that count as one, and a label for each spelling that means just one thing."""
    known = [{_key(name) for label in labels if label.side == side for name in label.spellings} for side in (OLD, NEW)]
    leader, firsts = {label: label for label in labels}, dict[str, _Label]()

    def merge(one: _Label, other: _Label) -> None:
        if (kept := leader[one]) is not (merged := leader[other]):
            leader.update({label: kept for label, own in leader.items() if own is merged})

    for label in labels:
        keys = set(map(_key, label.spellings))
        # "1" may mean positive to one model and neutral to the other, so meanings go before names.
        if _key(label.meaning) in known[1 - label.side] - {_key(label.name)}:
            keys.remove(_key(label.name))
        for key in keys:
            merge(firsts.setdefault(key, label), label)
    meant = defaultdict[str, set[_Label]](set)
    for label in labels:
        for spelling in label.spellings:
            meant[_key(spelling)].add(leader[label])
    clear = {key: next(iter(found)) for key, found in meant.items() if len(found) == 1}
    spelled = {name: label for label in labels for name in label.spellings if _key(name) in clear}
    if unclear := sorted(meant.keys() - clear.keys() - {*map(_key, label_map)}):
        logger.warning(f"The models mean different things by {listed(unclear)}; if the file has it, give --label-map.")
    for pair in label_map.items():
        if not (found := [clear[key] for key in map(_key, pair) if key in clear]):
            raise FewPromptError(f"--label-map names {listed(pair)}, and neither is a label of the models.")
        merge(found[0], found[-1])
        spelled |= dict.fromkeys(map(str, pair), found[-1])
    groups = defaultdict[_Label, list[_Label]](list)
    for label in labels:
        groups[leader[label]].append(label)
    return list(groups.values()), spelled


def _name(group: Sequence[_Label], spelled: Mapping[str, _Label]) -> str:
    """The new model's, unless the old one has the one name for them all."""
    sides = ([label for label in group if label.side == side] for side in (NEW, OLD))
    fewest = min(filter(None, sides), key=len)
    return " + ".join(label.name if spelled.get(label.name) in group else label.meaning for label in fewest)

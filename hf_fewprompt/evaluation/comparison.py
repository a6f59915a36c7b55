"""Counts how two models' answers to the same rows differ, and words the result."""

import heapq
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..data.examples import Example
from ..model.errors import listed
from .shared_labels import NEW, OLD, SharedLabels
from .text import LABELS_SHOWN, aligned, as_cell, in_points
from .text_keys import text_key

if TYPE_CHECKING:
    from ..estimators.paired import Change

MOVES_KEPT, MOVES_SHOWN = 100, 10
FIXED, BROKEN, STILL_WRONG = "fixed", "broken", "still wrong"


class Verdict(NamedTuple):
    """One model's answer to one row."""

    given: frozenset[tuple[str, int]]  # Each label's id, after the aspect that was found for it or else "".
    confidence: float | None

    @property
    def labels(self) -> frozenset[int]:
        return frozenset(label for _, label in self.given)


class Comparison(dict[str, Any]):
    """The figures by name. Printing it gives them as tables."""

    def __str__(self) -> str:
        parts = [_overview(self), *([_score_table(self)] if self["labelled_rows"] else []), _label_table(self)]
        if moves := [[as_cell(m["old"]), as_cell(m["new"]), f"{m['rows']:,}"] for m in self["moves"][:MOVES_SHOWN]]:
            parts.append("Commonest changes:\n" + aligned([["From", "To", "Rows"], *moves]))
        if self["changes"]:
            keys = ["row", *["label"] * bool(self["labelled_rows"]), "old", "new", "text"]
            lines = [[as_cell(change[key]) for key in keys] for change in self["changes"]]
            order = "those that broke first" if self["labelled_rows"] else "the most confident first"
            parts.append(f"Changed rows, {order}:\n" + aligned([[key.title() for key in keys], *lines]))
        return "\n\n".join(parts)


class Differences:
    """Running counts. Beyond the `shown` changed rows, it keeps only a few numbers for each labelled row."""

    def __init__(self, shared: SharedLabels, shown: int, finds_aspects: bool = False) -> None:
        self.shared, self.names, self.shown, self.finds_aspects = shared, shared.labels.names, shown, finds_aspects
        self.rows = self.unanswered = 0
        self.outcomes, self.given = Counter[str | None](), (Counter[int](), Counter[int]())
        self.moves = Counter[tuple[frozenset[int], ...]]()
        self.texts, self.marks = array("q"), array("i")
        self.changes: dict[tuple[str, str], tuple[tuple[bool, bool, float], dict[str, Any]]] = {}

    def add(self, example: Example, old: Verdict, new: Verdict, truth: frozenset[int] | None) -> str | None:
        """Returns whether a changed answer was `FIXED`, `BROKEN` or is `STILL_WRONG`, if the row has a label."""
        self.rows += 1
        for counts, verdict in zip(self.given, (old, new), strict=True):
            counts.update(label for _, label in verdict.given)
        if truth is not None:
            sets = truth, old.labels, new.labels
            for label in truth.union(*sets):
                self.marks.extend([len(self.texts), label, *(label in labels for labels in sets)])
            # The aspects of one text are no more independent than its repeats are.
            self.texts.append(text_key(example.text, example.text_pair, example.image))
        if old.given == new.given:
            return None
        outcome = FIXED if new.labels == truth else BROKEN if old.labels == truth else STILL_WRONG
        self.outcomes[None if truth is None else outcome] += 1
        lost_and_gained = old.given - new.given, new.given - old.given
        self.moves[tuple(frozenset(label for _, label in part) for part in lost_and_gained)] += 1
        self._keep(example, old, new, truth)
        return None if truth is None else outcome

    def _keep(self, example: Example, old: Verdict, new: Verdict, truth: frozenset[int] | None) -> None:
        text = " | ".join(filter(None, [example.second, example.text]))
        photo = example.image if isinstance(example.image, str) else ""
        change = {"row": example.number, "text": text or photo, "old": self.spell(old), "new": self.spell(new)}
        change["label"] = None if truth is None else self._spell_labels(truth)
        rank = old.labels == truth, truth is not None, new.confidence or 0.0
        self.changes.setdefault((text, photo), (rank, change))
        if len(self.changes) > 2 * self.shown:
            self.changes = dict(heapq.nlargest(self.shown, self.changes.items(), lambda entry: entry[1][0]))

    def spell(self, verdict: Verdict) -> str | list[str] | None:
        if self.finds_aspects:
            return [f"{term}: {self.names[label]}" for term, label in sorted(verdict.given)]
        return self._spell_labels(verdict.labels)

    def _spell_labels(self, labels: Iterable[int]) -> str | list[str] | None:
        names = [self.names[label] for label in sorted(labels)]
        return names if self.shared.labels.is_multi_label or self.finds_aspects else next(iter(names), None)

    def result(self) -> Comparison:
        from ..estimators.paired import paired_changes  # Late, because SciPy is slow to import.

        marks, changed = np.array(self.marks).reshape(-1, 5), self.outcomes.total()
        true_rows = np.bincount(marks[:, 1], marks[:, 2], len(self.names)).astype(int).tolist()
        found = paired_changes(np.array(self.texts), marks, len(self.names)) if self.texts else None
        classes = {
            name: {"rows": true_rows[label], "given_by_old": self.given[OLD][label]}
            | {"given_by_new": self.given[NEW][label], **_entry(found and found.labels[label])}
            for label, name in enumerate(self.names)
        }
        moves = self.moves.most_common(MOVES_KEPT)
        return Comparison(
            _entry(found and found.accuracy),
            **({"micro_f1": _entry(found and found.micro_f1)} if self.shared.labels.is_multi_label else {}),
            macro_f1=_entry(found and found.macro_f1),
            rows=self.rows,
            unanswered_rows=self.unanswered,
            labelled_rows=len(self.texts),
            distinct_texts=len(np.unique(self.texts)),
            changed=changed,
            changed_share=changed / self.rows,
            fixed=self.outcomes[FIXED],
            broken=self.outcomes[BROKEN],
            only_in_old=self.shared.only_in(OLD),
            only_in_new=self.shared.only_in(NEW),
            classes=classes,
            moves=[{"old": self._spell_labels(a), "new": self._spell_labels(b), "rows": n} for (a, b), n in moves],
            changes=[change for _, change in heapq.nlargest(self.shown, self.changes.values(), lambda kept: kept[0])],
        )


def _entry(change: "Change | None") -> dict[str, Any]:
    if change is None:
        return dict.fromkeys(("old", "new", "difference", "verdict"))
    old, new, low, high = change
    verdict = "better" if low > 0 else "worse" if high < 0 else "unclear"
    return {"old": old, "new": new, "difference": {"value": new - old, "low": low, "high": high}, "verdict": verdict}


def _cells(entry: Mapping[str, Any]) -> list[str]:
    return [f"{entry['old']:.1%}", f"{entry['new']:.1%}", in_points(*entry["difference"].values()), entry["verdict"]]


def _overview(found: Comparison) -> str:
    lines = [f"The answer changed for {found['changed']:,} of {found['rows']:,} rows ({found['changed_share']:.1%})."]
    if found["unanswered_rows"]:
        lines[0] += f" {found['unanswered_rows']:,} more have nothing to read."
    if labelled := found["labelled_rows"]:
        lines.append(
            f"Of {labelled:,} labelled rows, the new model fixed {found['fixed']:,} and broke {found['broken']:,}."
        )
        if found["distinct_texts"] < labelled:
            lines[1] += f" The intervals count their {found['distinct_texts']:,} distinct texts."
    else:
        lines.append("No row has a true label, so this cannot show which model is better.")
    sides = [side for side in ("old", "new") if found[f"only_in_{side}"]]
    return "\n".join([*lines, *(f"Only the {side} model has {listed(found[f'only_in_{side}'])}." for side in sides)])


def _score_table(found: Comparison) -> str:
    several = {"Rows wholly right": found, "Micro-F1": found["micro_f1"]} if "micro_f1" in found else {}
    scores = (several or {"Accuracy": found}) | {"Macro-F1": found["macro_f1"]}
    return aligned([["", "Old", "New", "Difference in points", ""], *([n, *_cells(s)] for n, s in scores.items())])


def _label_table(found: Comparison) -> str:
    """With many labels, those that changed most."""

    def importance(entry: Mapping[str, Any]) -> tuple[bool, float]:
        if entry["difference"] is None:
            return False, abs(entry["given_by_new"] - entry["given_by_old"])
        return entry["verdict"] != "unclear", abs(entry["difference"]["value"]) * entry["rows"]

    classes = [(n, c) for n, c in found["classes"].items() if c["rows"] or c["given_by_old"] or c["given_by_new"]]
    if is_cut := len(classes) > LABELS_SHOWN:
        classes = heapq.nlargest(LABELS_SHOWN, classes, lambda entry: importance(entry[1]))
    rest = "\nThese labels changed most, and --json gives the rest." * is_cut
    if not found["labelled_rows"]:
        lines = [[name, f"{entry['given_by_old']:,}", f"{entry['given_by_new']:,}"] for name, entry in classes]
        return aligned([["Label", "Given by old", "Given by new"], *lines]) + rest
    lines = [[name, f"{entry['rows']:,}", *_cells(entry)] for name, entry in classes]
    table = aligned([["Label", "Rows", "Old F1", "New F1", "Difference in points", ""], *lines])
    return f"{table}\nRanges are 95% intervals, and those of the labels all hold together.{rest}"

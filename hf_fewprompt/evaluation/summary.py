"""Each label's share of a file of predictions: as the model counts it, or corrected by rows that were checked."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..data.predictions import Answer
from ..estimators.intervals import Sums, powered_intervals
from .text import aligned

MIN_CHECKED_ROWS = 10
GROUPS_SHOWN = 40
WIDE_TABLE_LABELS = 8
_SUMS = ("f_of_all", "y", "f", "ff", "yf")


class Tally:
    """Running sums for one group of rows, by label."""

    def __init__(self) -> None:
        self.rows = self.checked = 0
        self.sums: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, answer: Answer, predicted: Sequence[str], truth: Sequence[str] | None) -> None:
        is_scored = answer.scores and all(label in answer.scores for label in predicted)
        chances: Any = answer.scores if is_scored else dict.fromkeys(predicted, 1.0)
        self.rows += 1
        self.sums["predicted"].update(predicted)
        self.sums["f_of_all"].update(chances)
        if truth is not None:
            self.checked += 1
            self.sums["y"].update(truth)
            self.sums["f"].update(chances)
            self.sums["ff"].update({label: chance**2 for label, chance in chances.items()})  # type: ignore[misc]
            self.sums["yf"].update({label: chances.get(label, 0.0) for label in truth})

    def merge(self, other: "Tally") -> None:
        self.rows, self.checked = self.rows + other.rows, self.checked + other.checked
        for name, sums in other.sums.items():
            self.sums[name].update(sums)

    def to_dict(self, labels: Sequence[str]) -> dict[str, Any]:
        """With too few checked rows, the shares are the model's counts and have no interval."""
        counts = [self.sums["predicted"][label] for label in labels]
        shares: list[Any] = [(count / max(1, self.rows), None, None) for count in counts]
        if is_corrected := self.checked >= MIN_CHECKED_ROWS:
            arrays = {name: np.array([self.sums[name][label] for label in labels], float) for name in _SUMS}
            shares = powered_intervals(Sums(rows=self.rows, checked=self.checked, **arrays))
        entries = zip(labels, shares, counts, strict=True)
        return {
            "shares": {
                n: {"share": share, "low": low, "high": high, "predicted": count}
                for n, (share, low, high), count in entries
            },
            "rows": self.rows,
            "checked_rows": self.checked,
            "corrected": is_corrected,
        }


def _share(entry: Mapping[str, Any]) -> str:
    return f"{entry['share']:.1%}" + ("" if entry["low"] is None else f" ({entry['low']:.1%} to {entry['high']:.1%})")


def overall_table(summary: Mapping[str, Any]) -> list[list[str]]:
    shares = summary["shares"].items()
    return [
        ["Label", "Predicted rows", "Share"],
        *([n, f"{entry['predicted']:,}", _share(entry)] for n, entry in shares),
    ]


def _group_table(title: str, groups: Mapping[str, Any], labels: Iterable[str]) -> str:
    """With many labels, only the commonest get a column."""
    shown, labels = list(groups.items())[:GROUPS_SHOWN], list(labels)[:WIDE_TABLE_LABELS]
    rows = [[name, f"{group['rows']:,}", *(_share(group["shares"][n]) for n in labels)] for name, group in shown]
    is_cut = len(groups) > len(shown) or any(len(group["shares"]) > len(labels) for _, group in shown)
    return aligned([[title, "Rows", *labels], *rows]) + "\n--json gives the rest." * is_cut


def explanation(summary: Mapping[str, Any]) -> str:
    if not summary["corrected"]:
        few = f" {summary['checked_rows']} checked rows are too few." if summary["checked_rows"] else ""
        return (
            f"These are the model's counts, and its mistakes are in them.{few} For true shares with intervals, label "
            "about 200 rows from `fewprompt suggest --random`, and give them with --checked."
        )
    groups = (group for name in ("by", "aspects") for group in summary.get(name, {}).values())
    rest = f" A share with no range has under {MIN_CHECKED_ROWS} checked rows, and is the model's own count."
    return (
        f"The shares are corrected with {summary['checked_rows']:,} checked rows. Ranges are 95% intervals."
        + rest * any(not group["corrected"] for group in groups)
    )


def summary_text(summary: Mapping[str, Any]) -> str:
    unscored = f", and {summary['unanswered_rows']:,} more with no prediction" if summary["unanswered_rows"] else ""
    parts = [f"{summary['rows']:,} {summary['unit']}{unscored}.", aligned(overall_table(summary))]
    labels = list(summary["shares"])
    if len(labels) > WIDE_TABLE_LABELS:
        labels.sort(key=lambda label: -summary["shares"][label]["share"])
    for name, title in (("by", summary.get("by_column", "")), ("aspects", "Aspect")):
        if summary.get(name):
            parts.append(_group_table(title, summary[name], labels))
    return "\n\n".join([*parts, explanation(summary)])

"""Each label's share of a file of predictions: as the model counts it, or corrected by rows that were checked."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NotRequired, TypedDict

import numpy as np

from ..data.predictions import Answer
from ..estimators.intervals import Sums, powered_intervals
from .drift import Drift, drift_text
from .text import aligned

MIN_CHECKED_ROWS = 10
GROUPS_SHOWN = 40
WIDE_TABLE_LABELS = 8
_SUMS = ("f_of_all", "y", "f", "ff", "yf")


class Share(TypedDict):
    share: float
    low: float | None
    high: float | None
    predicted: int


class Shares(TypedDict):
    shares: dict[str, Share]
    rows: int
    checked_rows: int
    corrected: bool


class Summary(Shares):
    unit: str
    unanswered_rows: int
    rows_with_no_label: int
    rows_with_warnings: int
    by_column: NotRequired[str]
    by: NotRequired[dict[str, Shares]]
    aspects: NotRequired[dict[str, Shares]]
    drift: NotRequired[Drift]


class Tally:
    """Running sums for one group of rows, by label."""

    def __init__(self) -> None:
        self.rows = self.checked = 0
        self.sums: dict[str, Counter] = defaultdict(Counter)

    def add(self, answer: Answer, predicted: Sequence[str], truth: Sequence[str] | None) -> None:
        is_scored = answer.scores and all(label in answer.scores for label in predicted)
        chances = answer.scores if is_scored else dict.fromkeys(predicted, 1.0)
        self.rows += 1
        self.sums["predicted"].update(predicted)
        self.sums["f_of_all"].update(chances)
        if truth is not None:
            self.checked += 1
            self.sums["y"].update(truth)
            self.sums["f"].update(chances)
            self.sums["ff"].update({label: chance**2 for label, chance in chances.items()})
            self.sums["yf"].update({label: chances.get(label, 0.0) for label in truth})

    def merge(self, other: "Tally") -> None:
        self.rows, self.checked = self.rows + other.rows, self.checked + other.checked
        for name, sums in other.sums.items():
            self.sums[name].update(sums)

    def to_dict(self, labels: Sequence[str], is_exclusive: bool) -> Shares:
        """With too few checked rows, the shares are the model's counts and have no interval."""
        counts = self.sums["predicted"]
        shares = {
            n: Share(share=counts[n] / max(1, self.rows), low=None, high=None, predicted=counts[n]) for n in labels
        }
        if is_corrected := self.checked >= MIN_CHECKED_ROWS:
            arrays = {name: np.array([self.sums[name][label] for label in labels], float) for name in _SUMS}
            sums = Sums(rows=self.rows, checked=self.checked, is_exclusive=is_exclusive, **arrays)
            for label, (share, low, high) in zip(labels, powered_intervals(sums), strict=True):
                shares[label].update({"share": share, "low": low, "high": high})
        return Shares(shares=shares, rows=self.rows, checked_rows=self.checked, corrected=is_corrected)


def _share(entry: Share) -> str:
    return f"{entry['share']:.1%}" + ("" if entry["low"] is None else f" ({entry['low']:.1%} to {entry['high']:.1%})")


def overall_table(summary: Summary) -> list[list[str]]:
    rows = ([label, f"{entry['predicted']:,}", _share(entry)] for label, entry in summary["shares"].items())
    return [["Label", "Predicted rows", "Share"], *rows]


def _group_table(title: str, groups: Mapping[str, Shares], labels: Iterable[str]) -> str:
    """With many labels, only the commonest get a column."""
    shown, labels = list(groups.items())[:GROUPS_SHOWN], list(labels)[:WIDE_TABLE_LABELS]
    rows = [[name, f"{group['rows']:,}", *(_share(group["shares"][n]) for n in labels)] for name, group in shown]
    is_cut = len(groups) > len(shown) or any(len(group["shares"]) > len(labels) for _, group in shown)
    return aligned([[title, "Rows", *labels], *rows]) + "\n--json gives the rest." * is_cut


def explanation(summary: Summary) -> str:
    if not summary["corrected"]:
        few = f" {summary['checked_rows']} checked rows are too few." if summary["checked_rows"] else ""
        return (
            f"These are the model's counts, and its mistakes are in them.{few} For true shares with intervals, label "
            "about 200 rows from `fewprompt suggest --random`, and give them with --checked."
        )
    groups = (*summary.get("by", {}).values(), *summary.get("aspects", {}).values())
    rest = f" A share with no range has under {MIN_CHECKED_ROWS} checked rows, and is the model's own count."
    return (
        f"The shares are corrected with {summary['checked_rows']:,} checked rows. Ranges are 95% intervals."
        + rest * any(not group["corrected"] for group in groups)
    )


def summary_text(summary: Summary) -> str:
    unscored = f", and {summary['unanswered_rows']:,} more with no prediction" if summary["unanswered_rows"] else ""
    notes = {"With no label": summary["rows_with_no_label"], "With a warning": summary["rows_with_warnings"]}
    noted = "".join(f" {title}: {count:,}." for title, count in notes.items() if count)
    parts = [f"{summary['rows']:,} {summary['unit']}{unscored}.{noted}", aligned(overall_table(summary))]
    labels = list(summary["shares"])
    if len(labels) > WIDE_TABLE_LABELS:
        labels.sort(key=lambda label: -summary["shares"][label]["share"])
    for title, groups in ((summary.get("by_column", ""), summary.get("by")), ("Aspect", summary.get("aspects"))):
        if groups:
            parts.append(_group_table(title, groups, labels))
    drift = [drift_text(summary["drift"])] if "drift" in summary else []
    return "\n\n".join([*parts, explanation(summary), *drift])

"""A summary as bar charts."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..data.outputs import Output
from .drawing import as_percent, chart, drawing
from .summary import GROUPS_SHOWN, WIDE_TABLE_LABELS, Share, Summary

FILE_NAMES = ("shares.png", "shares_by_group.png", "shares_by_aspect.png")


def save_summary_plots(summary: Summary, files: Sequence[Output]) -> list[Output]:
    """Returns the files for which there was something to draw."""
    shares, saved = summary["shares"], [files[0]]
    labels = sorted(shares, key=lambda label: -shares[label]["share"])
    parts = [dict(list(part.items())[:GROUPS_SHOWN]) for part in (summary.get("by", {}), summary.get("aspects", {}))]
    with drawing([*shares, *parts[0], *parts[1]]) as shown:
        overall = {"": [shares[label] for label in labels[:GROUPS_SHOWN]]}
        _bars([shown[label] for label in labels[:GROUPS_SHOWN]], overall, summary["corrected"], files[0])
        commonest = [label for label in shares if label in labels[:WIDE_TABLE_LABELS]]
        for groups, file in zip(parts, files[1:], strict=True):
            if groups:
                series = {shown[n]: [group["shares"][n] for group in groups.values()] for n in commonest}
                names = [f"{shown[name]} ({group['rows']:,})" for name, group in groups.items()]
                _bars(names, series, summary["corrected"], file)
                saved.append(file)
    return saved


def _bars(names: Sequence[str], series: Mapping[str, Sequence[Share]], is_corrected: bool, file: Output) -> None:
    title = "Shares, with 95% intervals where rows were checked" if is_corrected else "The model's counts, not checked"
    height, bars = 0.8 / len(series), []
    with chart(file, 6.5, 1.2 + len(names) * (0.2 + 0.12 * len(series))) as axes:
        for place, entries in enumerate(series.values()):
            share, low, high = np.array([[entry["share"], entry["low"], entry["high"]] for entry in entries], float).T
            places = np.arange(len(names)) - 0.4 + (place + 0.5) * height
            bars.append(axes.barh(places, share, height, xerr=[share - low, high - share], error_kw={"linewidth": 1}))
        axes.set(yticks=range(len(names)), yticklabels=names, title=title)
        axes.invert_yaxis()
        axes.xaxis.set_major_formatter(as_percent)
        if len(series) > 1:
            axes.legend(bars, series, loc="upper left", bbox_to_anchor=(1, 1))

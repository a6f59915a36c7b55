"""A report as pictures: the confusion matrix, the calibration, and accuracy against the share of rows accepted."""

from typing import TYPE_CHECKING

import numpy as np

from ..data.outputs import Output
from .drawing import drawing, save_figure
from .metrics import reliability
from .multi_label import OUTCOMES, MultiLabelReport
from .report import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_ANNOTATED_LABELS = 25


def save_plots(report: Report, files: list[Output]) -> None:
    with drawing(report.labels) as shown:
        figures = _confusion(report, list(shown.values())), _calibration(report), _accepted(report)
        for figure, file in zip(figures, files, strict=True):
            save_figure(figure, file)


def _confusion(report: Report, names: list[str]) -> "Figure":
    from matplotlib.figure import Figure

    counts, side = report.confusion, min(20, 3 + 0.4 * len(names))
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    figure = Figure(figsize=(side, side))
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    columns = OUTCOMES if isinstance(report, MultiLabelReport) else names
    axes.set_xticks(range(len(columns)), columns, rotation=45, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Predicted", ylabel="True label", title="Confusion matrix (rows)")
    for row in range(len(names) if len(names) <= MAX_ANNOTATED_LABELS else 0):
        for column, count in enumerate(counts[row]):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour)
    return figure


def _calibration(report: Report) -> "Figure":
    from matplotlib.figure import Figure

    bands = reliability(*report.judged)
    figure = Figure(figsize=(4.5, 4.5))
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], "--", color="grey", label="Perfect calibration")
    axes.plot([band[0] for band in bands], [band[1] for band in bands], "o-", label="This model (rows in each band)")
    for confidence, accuracy, rows in bands:
        axes.annotate(str(rows), (confidence, accuracy), xytext=(4, -12), textcoords="offset points", fontsize=8)
    axes.set(
        xlabel="Confidence", ylabel="Share right", title=f"Calibration error {report.scores['calibration_error']:.1%}"
    )
    axes.legend(loc="upper left")
    return figure


def _accepted(report: Report) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    points, figure = report.accepted(np.linspace(0.05, 1, 96).tolist()), Figure(figsize=(5.5, 4))
    axes, shares = figure.subplots(), [point["share"] for point in points]
    low, high = np.array([point["accuracy_interval"] for point in points]).T
    axes.fill_between(shares, low, high, alpha=0.2, label="95% interval")
    axes.plot(shares, [point["accuracy"] for point in points], ".-" if len(points) < 20 else "-", label="Accuracy")
    axes.set(xlabel="Rows accepted, surest first", ylabel="Accuracy of the accepted rows", xlim=(0, 1.01))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.legend(loc="lower left")
    return figure

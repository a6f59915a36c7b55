"""A report as pictures: the confusion matrix, the calibration, and accuracy against the share of rows accepted."""

import numpy as np

from ..data.outputs import Output
from .drawing import as_percent, chart, drawing
from .metrics import reliability
from .multi_label import OUTCOMES, MultiLabelReport
from .report import Report

MAX_ANNOTATED_LABELS = 25


def save_plots(report: Report, files: list[Output]) -> None:
    with drawing(report.labels) as shown:
        _confusion(report, list(shown.values()), files[0])
        _calibration(report, files[1])
        _accepted(report, files[2])


def _confusion(report: Report, names: list[str], file: Output) -> None:
    counts, side = report.confusion, min(20, 3 + 0.4 * len(names))
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    columns = OUTCOMES if isinstance(report, MultiLabelReport) else names
    with chart(file, side, side) as axes:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(columns)), columns, rotation=45, ha="right")
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="Predicted", ylabel="True label", title="Confusion matrix (rows)")
        for (row, column), count in np.ndenumerate(counts) if len(names) <= MAX_ANNOTATED_LABELS else ():
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour)


def _calibration(report: Report, file: Output) -> None:
    bands, title = reliability(*report.judged), f"Calibration error {report.scores['calibration_error']:.1%}"
    with chart(file, 4.5, 4.5) as axes:
        axes.plot([0, 1], [0, 1], "--", color="grey", label="Perfect calibration")
        axes.plot(*np.array(bands).T[:2], "o-", label="This model (rows in each band)")
        for confidence, accuracy, rows in bands:
            axes.annotate(str(rows), (confidence, accuracy), xytext=(4, -12), textcoords="offset points", fontsize=8)
        axes.set(xlabel="Confidence", ylabel="Share right", title=title)
        axes.legend(loc="upper left")


def _accepted(report: Report, file: Output) -> None:
    points = report.accepted(np.linspace(0.05, 1, 96).tolist())
    shares, accuracy, low, high = np.array([[p["share"], p["accuracy"], *p["accuracy_interval"]] for p in points]).T
    with chart(file, 5.5, 4) as axes:
        axes.fill_between(shares, low, high, alpha=0.2, label="95% interval")
        axes.plot(shares, accuracy, ".-" if len(points) < 20 else "-", label="Accuracy")
        axes.set(xlabel="Rows accepted, surest first", ylabel="Accuracy of the accepted rows", xlim=(0, 1.01))
        axes.xaxis.set_major_formatter(as_percent)
        axes.yaxis.set_major_formatter(as_percent)
        axes.legend(loc="lower left")

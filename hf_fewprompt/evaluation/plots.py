"""The confusion matrix and the calibration plot, as pictures."""

import logging
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from ..data.outputs import Output
from ..model.errors import FewPromptError
from .metrics import reliability
from .multi_label import OUTCOMES, MultiLabelReport
from .report import Report, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_ANNOTATED_LABELS = 25
FILE_NAMES = ("confusion_matrix.png", "calibration.png")


def plot_files(folder: Path, overwrite: bool = False) -> list[Output]:
    """Where the plots go, checked before any long work."""
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise FewPromptError("Plots need Matplotlib: pip install matplotlib") from error
    return [Output(folder / name, overwrite) for name in FILE_NAMES]


def save_plots(report: Report, files: list[Output]) -> None:
    import matplotlib

    fonts, names = _fonts_and_names(report)
    # Without parse_math, a label such as "$5 to $10" would be typeset as a formula.
    with matplotlib.rc_context({"text.parse_math": False, "font.family": fonts}), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for figure, file in zip((_confusion(report, names), _calibration(report)), files, strict=True):
            with file.locked(), file.replacing() as path:
                figure.savefig(path, format="png", dpi=150, bbox_inches="tight")


def _fonts_and_names(report: Report) -> tuple[list[str], list[str]]:
    """An installed font that can draw the labels; failing that, the labels' numbers, so that none shows as boxes."""
    from matplotlib import font_manager

    names = [printable(label) for label in report.labels]
    needed = set(map(ord, "".join(names)))
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name != "DejaVu Sans"):
        if "Last Resort" not in font.name and needed <= font_manager.get_font(font.fname).get_charmap().keys():
            return [font.name, "DejaVu Sans"], names
    logging.getLogger(__name__).warning(
        "No installed font has the labels' letters; the plot numbers them in the table's order."
    )
    return ["DejaVu Sans"], [f"label {number}" for number in range(1, len(names) + 1)]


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

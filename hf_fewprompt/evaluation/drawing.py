"""What all plots share: their files, and a font that has the labels' letters."""

import contextlib
import logging
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..data.outputs import Output
from ..model.errors import FewPromptError
from .text import printable

REPORT_PLOTS = ("confusion_matrix.png", "calibration.png", "accepted.png")


def plot_files(
    folder: Path, names: Sequence[str], overwrite: bool = False, inputs: Sequence[Path | None] = ()
) -> list[Output]:
    """Where the plots go, checked before any long work."""
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise FewPromptError("Plots need Matplotlib: pip install matplotlib") from error
    return [Output(folder / name, overwrite, inputs) for name in names]


@contextlib.contextmanager
def drawing(texts: Sequence[str]) -> Iterator[dict[str, str]]:
    """Yields each of the user's texts as it can be drawn. If no font has its letters it is a number, and not boxes."""
    import matplotlib
    from matplotlib import font_manager

    shown = {text: printable(text) for text in texts}
    needed = set(map(ord, "".join(shown.values())))
    fonts = (
        font.name
        for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name != "DejaVu Sans")
        if "Last Resort" not in font.name and needed <= font_manager.get_font(font.fname).get_charmap().keys()
    )
    if (font := next(fonts, None)) is None:
        logging.getLogger(__name__).warning(
            "No installed font has the labels' letters; the plot numbers them in the table's order."
        )
        shown = {
            text: name if name.isascii() else f"no. {number}" for number, (text, name) in enumerate(shown.items(), 1)
        }
    # Without parse_math, a label such as "$5 to $10" would be typeset as a formula.
    settings = {"text.parse_math": False, "font.family": [font or "DejaVu Sans", "DejaVu Sans"]}
    with matplotlib.rc_context(settings), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        yield shown


@contextlib.contextmanager
def chart(file: Output, width: float, height: float) -> Iterator[Any]:
    """Yields Matplotlib's axes, and saves what is drawn on them."""
    from matplotlib.figure import Figure

    yield (figure := Figure(figsize=(width, height))).subplots()
    with file.locked(), file.replacing() as path:
        figure.savefig(path, format="png", dpi=150, bbox_inches="tight")


def as_percent(share: float, position: int) -> str:
    """A tick's label."""
    return f"{100 * share:g}%"

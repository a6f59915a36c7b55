"""Tables and users' text for a terminal."""

import unicodedata

SHOWN_CHARACTERS = 70
LABELS_SHOWN = 20


def printable(text: str, limit: int = SHOWN_CHARACTERS) -> str:
    """One short line, without the control characters that a terminal would obey."""
    line = " ".join("".join(character if character.isprintable() else " " for character in text).split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def as_cell(answer: object) -> str:
    """A label, a list of them, or `None` for no answer."""
    return "; ".join(answer) or "none" if isinstance(answer, list) else "" if answer is None else str(answer)


def in_points(change: float, low: float, high: float) -> str:
    return f"{100 * change:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


def aligned(rows: list[list[str]], limit: int = SHOWN_CHARACTERS) -> str:
    def width(cell: str) -> int:
        return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in cell)

    rows = [[printable(cell, limit) for cell in row] for row in rows]
    widths = [max(map(width, cells)) for cells in zip(*rows, strict=True)]
    padded = ([cell + " " * (room - width(cell)) for cell, room in zip(row, widths, strict=True)] for row in rows)
    return "\n".join("  ".join(row).rstrip() for row in padded)

"""Tables and users' text for a terminal."""

import unicodedata

SHOWN_CHARACTERS = 70


def printable(text: str, limit: int = SHOWN_CHARACTERS) -> str:
    """One short line, without the control characters that a terminal would obey."""
    line = " ".join("".join(character if character.isprintable() else " " for character in text).split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def aligned(rows: list[list[str]], limit: int = SHOWN_CHARACTERS) -> str:
    def width(cell: str) -> int:
        return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in cell)

    rows = [[printable(cell, limit) for cell in row] for row in rows]
    widths = [max(map(width, cells)) for cells in zip(*rows, strict=True)]
    padded = ([cell + " " * (room - width(cell)) for cell, room in zip(row, widths, strict=True)] for row in rows)
    return "\n".join("  ".join(row).rstrip() for row in padded)

"""Cuts a row that is too long for an encoder into overlapping windows. It needs no torch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

OVERLAP_SHARE = 1 / 8  # So that a sentence at a border is whole in one of the two windows.


class Windows(NamedTuple):
    """How a model's rows of token ids are cut.

    A row is a start token, a text and, from the first separator on, a tail that may hold an aspect or the second text
    of a pair. Each window has the start token and the tail.

    Args:
        room: The tokens that the template leaves for the text and the second text together.
        limit: The most tokens of a text that are read.
        aspect_room: The least and the most that an aspect takes; `None` if a second text shares the room instead.
        background: The id of the label that means nothing was found, such as "neutral".
    """

    start: int
    separator: int
    room: int
    limit: int
    aspect_room: Sequence[int] | None = None
    background: int | None = None

    @property
    def always_fits(self) -> int:
        """A row of this many tokens needs no cutting."""
        return min(self.limit, self.room - (self.aspect_room[0] if self.aspect_room else 0))

    def _parts(self, row: list[int]) -> tuple[list[int], list[int], list[int], list[int]]:
        """The start token, the text, the separators that follow it, and the second text."""
        first = int(row[:1] == [self.start])
        end = second = row.index(self.separator) if self.separator in row else len(row)
        while row[second : second + 1] == [self.separator]:
            second += 1
        return (
            row[:first],
            row[first:end],
            row[end:second],
            [token for token in row[second:] if token != self.separator],
        )

    def _second_room(self, text: int, second: int) -> int:
        """A second text may take half of the room, and whatever the first leaves."""
        if self.aspect_room:
            return min(second, self.aspect_room[1]) or self.aspect_room[0]
        return min(second, max(self.room // 2, self.room - max(1, text)))

    def unread(self, row: list[int]) -> str | None:
        """What of the row is past a limit, as a warning."""
        _, text, _, second = self._parts(row)
        kept, name = self._second_room(len(text), len(second)), "aspect" if self.aspect_room else "second text"
        cuts = [f"the text is cut at {self.limit:,} tokens"] * (len(text) > self.limit)
        return "; ".join(cuts + [f"the {name} is cut at {kept} tokens"] * (len(second) > kept)) or None

    def trimmed(self, row: list[int]) -> list[int]:
        """The row within the limits. The template itself cuts an aspect."""
        start, text, gap, second = self._parts(row)
        kept = second[: self.room if self.aspect_room else self._second_room(len(text), len(second))]
        return [*start, *text[: self.limit], *gap, *kept, *[self.separator] * bool(kept)]

    def split(self, row: list[int]) -> list[list[int]]:
        """The fewest windows that cover the trimmed row, of nearly equal length."""
        start, text, _, second = self._parts(row := self.trimmed(row))
        size, tail = self.room - self._second_room(len(text), len(second)), row[len(start) + len(text) :]
        if len(text) <= size:
            return [row]
        overlap = int(size * OVERLAP_SHARE)
        count = math.ceil((len(text) - overlap) / (size - overlap))
        borders = [(len(text) - overlap) * index // count for index in range(count + 1)]
        return [[*start, *text[borders[index] : borders[index + 1] + overlap], *tail] for index in range(count)]

"""Cuts a row that is too long for an encoder into overlapping windows, and weighs them. It needs no torch."""

import math
from dataclasses import dataclass

import numpy as np

from .task_spec import TaskSpec


@dataclass(frozen=True)
class Windows:
    """How a model's rows of token ids are cut.

    A row is a start token, a text and, from the first separator on, a tail that may hold an aspect or the second text
    of a pair. Each window has the start token and the tail.
    """

    spec: TaskSpec

    @property
    def always_fits(self) -> int:
        """A row of this many tokens needs no cutting."""
        return min(self.spec.limit, self.spec.room - (self.spec.aspect_room or [0])[0])

    def _parts(self, row: list[int]) -> tuple[list[int], list[int], list[int], list[int]]:
        """The start token, the text, the separators that follow it, and the second text."""
        first, separator = int(row[:1] == [self.spec.token_ids["start"]]), self.spec.token_ids["sep"]
        end = second = row.index(separator) if separator in row else len(row)
        while row[second : second + 1] == [separator]:
            second += 1
        return row[:first], row[first:end], row[end:second], [token for token in row[second:] if token != separator]

    def _second_room(self, text: int, second: int) -> int:
        """A second text may take half of the room, and whatever the first leaves."""
        if self.spec.aspect_room:
            return min(second, self.spec.aspect_room[1]) or self.spec.aspect_room[0]
        return min(second, max(self.spec.room // 2, self.spec.room - max(1, text)))

    def unread(self, row: list[int]) -> str | None:
        """What of the row is past a limit, as a warning."""
        _, text, _, second = self._parts(row)
        kept, name = self._second_room(len(text), len(second)), "aspect" if self.spec.aspect_room else "second text"
        cuts = [f"the text is cut at {self.spec.limit:,} tokens"] * (len(text) > self.spec.limit)
        return "; ".join(cuts + [f"the {name} is cut at {kept} tokens"] * (len(second) > kept)) or None

    def trimmed(self, row: list[int]) -> list[int]:
        """The row within the limits. The template itself cuts an aspect."""
        start, text, gap, second = self._parts(row)
        kept = second[: self.spec.room if self.spec.aspect_room else self._second_room(len(text), len(second))]
        return [*start, *text[: self.spec.limit], *gap, *kept, *[self.spec.token_ids["sep"]] * bool(kept)]

    def cover(self, length: int, size: int) -> list[slice]:
        """The fewest overlapping slices of at most `size` that cover `length` tokens, of nearly equal length."""
        if length <= size:
            return [slice(0, length)]
        overlap = int(size * self.spec.rules.window_overlap)
        count = math.ceil((length - overlap) / (size - overlap))
        borders = [(length - overlap) * index // count for index in range(count + 1)]
        return [slice(borders[index], borders[index + 1] + overlap) for index in range(count)]

    def split(self, row: list[int]) -> list[list[int]]:
        start, text, _, second = self._parts(row := self.trimmed(row))
        size, tail = self.spec.room - self._second_room(len(text), len(second)), row[len(start) + len(text) :]
        return [[*start, *text[part], *tail] for part in self.cover(len(text), size)]

    def weights(self, logits: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """`[windows, 1]`, or `[windows, labels]`. `owners` are the windows' rows, and each row's weights add up to 1.

        With several labels, each is judged by the window that shows it best. With a background label, the window with
        the highest odds against that one counts most. Otherwise the weight grows with how far the window leans.
        """
        rules = self.spec.rules
        if self.spec.is_multi_label:
            salience = rules.sharpness * logits
        elif rules.background is None:
            # Plain description leans a little too, so a verdict is measured from there, and not from zero.
            centred = logits - logits.mean(1, keepdims=True)
            typical = np.stack([np.median(centred[owners == row], 0) for row in range(owners.max() + 1)])
            plainness = (1 - np.ptp(typical, axis=1, keepdims=True) / max(rules.plain_lean, 1e-9)).clip(min=0)
            lean = (centred - (plainness * typical)[owners]).std(1, keepdims=True)
            salience = rules.lean_power * np.log(lean.clip(min=1e-9))
        else:
            best_other = np.delete(logits, rules.background, 1).max(1, keepdims=True)
            salience = rules.sharpness * (best_other - logits[:, rules.background, None])
        peaks = np.full((owners.max() + 1, salience.shape[1]), -np.inf, np.float32)
        np.maximum.at(peaks, owners, salience)
        weights = np.exp(salience - peaks[owners])
        return weights / sum_by_row(weights, owners)[owners]


def sum_by_row(values: np.ndarray, owners: np.ndarray) -> np.ndarray:
    sums = np.zeros((owners.max() + 1, values.shape[1]), np.float32)
    np.add.at(sums, owners, values)
    return sums

"""Turns cleaned rows into token ids and pixels, for checkpoints and exports alike. It needs no torch."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from .batching import Arrays
from .errors import FewPromptError
from .images import load_pixels
from .problem import PROBLEMS, Problem
from .rows import as_photo, as_text, cannot_read, roles_read, text_and_aspect
from .windows import Windows

# No token is this long on average, so cutting here only saves the tokenizer from reading a whole book.
CHARACTERS_PER_TOKEN = 32
# For files saved before windows existed, which do not say how long their template is.
TEMPLATE_ALLOWANCE, USUAL_LIMIT, USUAL_ASPECT_ROOM = 1 / 8, 8192, (1, 16)


def usual_windows(start: int, separator: int, max_length: int, reads_aspects: bool) -> Windows:
    room = int(max_length * (1 - TEMPLATE_ALLOWANCE))
    return Windows(start, separator, room, USUAL_LIMIT, USUAL_ASPECT_ROOM if reads_aspects else None)


class RowEncoder:
    """A subclass supplies the tokenizer."""

    image_settings: dict[str, Any] | None
    reads_aspects: bool
    reads_pairs: bool
    labels: list[str] | None
    problem_type: str
    windows: Windows

    @property
    def pad_id(self) -> int:
        raise NotImplementedError

    def _token_ids(self, rows: list[str | tuple[str, str]]) -> list[list[int]]:
        raise NotImplementedError

    @property
    def roles(self) -> list[str]:
        """The parts of a row that the model reads."""
        return roles_read(self.reads_aspects, self.reads_pairs, self.image_settings is not None)

    @property
    def problem(self) -> Problem:
        return PROBLEMS[self.problem_type]

    def check_rows(
        self, texts: Sequence[object], aspects: Sequence[object] | None = None, images: Sequence[object] | None = None
    ) -> None:
        """Refuses aspects or photos that do not line up with the texts, or that the model would have to drop."""
        for name, values in (("aspects", aspects), ("images", images)):
            if values is not None and (isinstance(values, str) or len(values) != len(texts)):
                raise FewPromptError(f"There are {len(texts)} texts, so {name} must be a list of {len(texts)}.")
        takes_second = self.reads_aspects or self.reads_pairs
        if aspects is not None and not takes_second and any(as_text(cell, "aspect") for cell in aspects):
            raise FewPromptError(f"Leave out the aspects: {cannot_read('aspect')}.")
        if images is not None and self.image_settings is None and any(as_photo(cell) is not None for cell in images):
            raise FewPromptError(f"Leave out the images: {cannot_read('image')}.")

    def tokenize(
        self, texts: Sequence[object], aspects: Sequence[object] | None = None, problems: dict[int, str] | None = None
    ) -> list[list[int]]:
        """Unpadded ids of the cleaned rows, in which the separator marks where the aspect or second text begins.

        A row that is cut at a limit is noted in `problems`, or else warned of.
        """
        self.check_rows(texts, aspects)
        limit = CHARACTERS_PER_TOKEN * (self.windows.limit + 1)
        pairs = list(map(text_and_aspect, texts, [None] * len(texts) if aspects is None else aspects))
        rows = [(text[:limit], aspect[:limit]) if aspect else text[:limit] for text, aspect in pairs]
        ids, cuts = self._token_ids(rows) if rows else [], {}
        for row, (text, aspect) in enumerate(pairs):
            cut = self.windows.unread(ids[row]) if aspect or len(ids[row]) > self.windows.limit else None
            if cut or len(text) > limit:
                cuts[row], ids[row] = cut or f"the text is cut at {limit:,} characters", self.windows.trimmed(ids[row])
        if problems is not None:
            problems.update(cuts)
        elif cuts:
            warnings.warn(f"In a row, {cuts[min(cuts)]}.", stacklevel=2)
        return ids

    def load_photo(self, source: object) -> np.ndarray | None:
        if (photo := as_photo(source)) is None:
            return None
        if self.image_settings is None:
            raise FewPromptError(f"the image is left out: {cannot_read('image')}")
        return load_pixels(photo, self.image_settings)

    def photo_arrays(self, photos: Sequence[np.ndarray | None]) -> Arrays:
        """`pixel_values`, blank where there is no photo, and `image_mask`."""
        if self.image_settings is None:
            return {}
        blank = np.zeros((3, *self.image_settings["size"]), dtype=np.float32)
        return {
            "pixel_values": np.stack([blank if photo is None else photo for photo in photos]),
            "image_mask": np.array([photo is not None for photo in photos], np.int64),
        }

"""Texts, aspects and photos to tensors. The model adds the template itself."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import BatchFeature, ProcessorMixin

from .batching import padded
from .configuration_fewprompt import AUTO_MAP
from .errors import FewPromptError
from .images import load_pixels
from .problem import PROBLEMS, SINGLE_LABEL, Problem
from .rows import as_photo, as_text, cannot_read, read_rows, roles_read, text_and_aspect, title_columns
from .windows import Windows

# No token is this long on average, so cutting here only saves the tokenizer from reading a whole book.
CHARACTERS_PER_TOKEN = 32
# For files saved before windows existed, which do not say how long their template is.
TEMPLATE_ALLOWANCE, USUAL_LIMIT, USUAL_ASPECT_ROOM = 1 / 8, 8192, (1, 16)


class FewPromptProcessor(ProcessorMixin):
    """Wraps the backbone's tokenizer, and prepares photos for models that read them.

    Args:
        image_settings: Size and normalisation of photos; `None` for a text model.
        max_length: The model's `max_length`.
        reads_aspects: Whether the template has an `{aspect}`.
        labels: The model's labels, in order, so that a collator can turn names into ids.
        reads_pairs, problem_type, columns: As in the model's config.
        windows: How the model cuts long rows.
    """

    tokenizer: Any

    def __init__(
        self,
        tokenizer: Any,
        image_settings: dict[str, Any] | None = None,
        max_length: int = 256,
        reads_aspects: bool = True,
        labels: list[str] | None = None,
        reads_pairs: bool = False,
        problem_type: str = SINGLE_LABEL.name,
        windows: Sequence[Any] | None = None,
        columns: dict[str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        self.image_settings = image_settings
        self.max_length = max_length
        self.reads_aspects = reads_aspects
        self.labels = labels
        self.reads_pairs = reads_pairs
        self.problem_type = problem_type
        self.columns = columns or {}
        room, aspect_room = int(max_length * (1 - TEMPLATE_ALLOWANCE)), USUAL_ASPECT_ROOM if reads_aspects else None
        self.windows = Windows(
            *windows or (tokenizer.cls_token_id, tokenizer.sep_token_id, room, USUAL_LIMIT, aspect_room)
        )
        super().__init__(tokenizer)

    def __call__(  # type: ignore[override]
        self, text: Any, aspect: Any = None, images: Any = None, return_tensors: str = "pt", **kwargs: Any
    ) -> BatchFeature:
        """Encodes one row or a batch, always padded. `images` may hold `None` for rows with no photo.

        As for a tokenizer, the second argument is `text_pair` too: an aspect, or the second text of a pair.
        """
        aspect = kwargs.pop("text_pair", aspect)
        images = kwargs.pop("image", images)
        rows = read_rows(text, aspect, images, self.roles, title_columns(self.columns))
        self.check_rows(*rows)
        batch = self.pad(self.tokenize(rows.texts, rows.aspects))
        if rows.images is not None:
            batch.update(self.stack_photos([self.load_photo(source) for source in rows.images]))
        if return_tensors == "np":
            batch = {name: tensor.numpy() for name, tensor in batch.items()}  # type: ignore[misc]
        return BatchFeature(batch)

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
        ids, cuts = self.tokenizer(rows, verbose=False)["input_ids"] if rows else [], {}
        for row, (text, aspect) in enumerate(pairs):
            cut = self.windows.unread(ids[row]) if aspect or len(ids[row]) > self.windows.limit else None
            if cut or len(text) > limit:
                cuts[row], ids[row] = cut or f"the text is cut at {limit:,} characters", self.windows.trimmed(ids[row])
        if problems is not None:
            problems.update(cuts)
        elif cuts:
            warnings.warn(f"In a row, {cuts[min(cuts)]}.", stacklevel=2)
        return ids

    def pad(self, rows: Sequence[Sequence[int]]) -> dict[str, torch.Tensor]:
        return padded(rows, self.tokenizer.pad_token_id)

    def load_photo(self, source: object) -> np.ndarray | None:
        if (photo := as_photo(source)) is None:
            return None
        if self.image_settings is None:
            raise FewPromptError(f"the image is left out: {cannot_read('image')}")
        return load_pixels(photo, self.image_settings)

    def stack_photos(self, photos: Sequence[np.ndarray | None]) -> dict[str, torch.Tensor]:
        """`pixel_values`, blank where there is no photo, and `image_mask`."""
        if self.image_settings is None:
            return {}
        blank = np.zeros((3, *self.image_settings["size"]), dtype=np.float32)
        return {
            "pixel_values": torch.from_numpy(np.stack([blank if photo is None else photo for photo in photos])),
            "image_mask": torch.tensor([int(photo is not None) for photo in photos]),
        }

    @property
    def model_input_names(self) -> list[str]:
        return ["input_ids", "attention_mask", *(["pixel_values", "image_mask"] if self.image_settings else [])]

    def to_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {**super().to_dict(*args, **kwargs), "auto_map": {"AutoProcessor": AUTO_MAP["AutoProcessor"]}}

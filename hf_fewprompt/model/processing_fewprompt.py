"""Texts, aspects and photos to tensors. The model adds the template itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import BatchFeature, ProcessorMixin

from .configuration_fewprompt import AUTO_MAP
from .errors import FewPromptError
from .images import load_pixels
from .rows import as_photo, as_text, cannot_read, read_rows, text_and_aspect

# No token is this long on average, so cutting here only saves the tokenizer from reading a whole book.
CHARACTERS_PER_TOKEN = 32


class FewPromptProcessor(ProcessorMixin):
    """Wraps the backbone's tokenizer, and prepares photos for models that read them.

    Args:
        image_settings: Size and normalisation of photos; `None` for a text model.
        max_length: The model's `max_length`.
        reads_aspects: Whether the template has an `{aspect}`.
        labels: The model's labels, in order, so that a collator can turn names into ids.
    """

    tokenizer: Any

    def __init__(
        self,
        tokenizer: Any,
        image_settings: dict[str, Any] | None = None,
        max_length: int = 256,
        reads_aspects: bool = True,
        labels: list[str] | None = None,
        **kwargs: Any,
    ) -> None:
        self.image_settings = image_settings
        self.max_length = max_length
        self.reads_aspects = reads_aspects
        self.labels = labels
        super().__init__(tokenizer)

    def __call__(  # type: ignore[override]
        self, text: Any, aspect: Any = None, images: Any = None, return_tensors: str = "pt", **kwargs: Any
    ) -> BatchFeature:
        """Encodes one row or a batch, always padded. `images` may hold `None` for rows with no photo."""
        aspect = kwargs.pop("text_pair", aspect)
        images = kwargs.pop("image", images)
        rows = read_rows(text, aspect, images, self.roles, {})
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
        return ["text", *["aspect"] * self.reads_aspects, *["image"] * (self.image_settings is not None)]

    def check_rows(
        self, texts: Sequence[object], aspects: Sequence[object] | None = None, images: Sequence[object] | None = None
    ) -> None:
        """Refuses aspects or photos that do not line up with the texts, or that the model would have to drop."""
        for name, values in (("aspects", aspects), ("images", images)):
            if values is not None and (isinstance(values, str) or len(values) != len(texts)):
                raise FewPromptError(f"There are {len(texts)} texts, so {name} must be a list of {len(texts)}.")
        if aspects is not None and not self.reads_aspects and any(as_text(cell, "aspect") for cell in aspects):
            raise FewPromptError(f"Leave out the aspects: {cannot_read('aspect')}.")
        if images is not None and self.image_settings is None and any(as_photo(cell) is not None for cell in images):
            raise FewPromptError(f"Leave out the images: {cannot_read('image')}.")

    def tokenize(self, texts: Sequence[object], aspects: Sequence[object] | None = None) -> list[list[int]]:
        """Unpadded ids of the cleaned rows, in which the separator marks where the aspect begins."""
        self.check_rows(texts, aspects)
        limit = CHARACTERS_PER_TOKEN * self.max_length
        pairs = map(text_and_aspect, texts, [None] * len(texts) if aspects is None else aspects)
        rows = [(text[:limit], aspect[:limit]) if aspect else text[:limit] for text, aspect in pairs]
        # Twice the room, so that it is the model that decides what to cut from a pair.
        return self.tokenizer(rows, truncation=True, max_length=2 * self.max_length)["input_ids"] if rows else []

    def pad(self, rows: Sequence[Sequence[int]]) -> dict[str, torch.Tensor]:
        lengths = np.array([len(row) for row in rows])
        real = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(real.shape, self.tokenizer.pad_token_id, dtype=np.int64)
        ids[real] = np.concatenate(rows)
        return {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(real).long()}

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

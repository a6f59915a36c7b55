"""Texts, aspects and photos to tensors. The model adds the template itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import BatchFeature, ProcessorMixin

from .configuration_fewprompt import AUTO_MAP
from .errors import FewPromptError
from .images import is_absent, load_pixels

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
        if isinstance(text, str):
            text = [text]
            aspect, images = (value if isinstance(value, list | None) else [value] for value in (aspect, images))
        check_lengths(text, aspect, images)
        batch = self.pad(self.tokenize(text, aspect))
        if images is not None and self.image_settings is not None:
            batch.update(self.stack_photos([self.load_photo(source) for source in images]))
        if return_tensors == "np":
            batch = {name: tensor.numpy() for name, tensor in batch.items()}  # type: ignore[misc]
        return BatchFeature(batch)

    def tokenize(self, texts: Sequence[str], aspects: Sequence[str | None] | None = None) -> list[list[int]]:
        """Unpadded ids, in which the separator marks where the aspect begins."""
        limit = CHARACTERS_PER_TOKEN * self.max_length
        if aspects is None or not self.reads_aspects:
            aspects = [None] * len(texts)
        rows = [
            (text[:limit], aspect.strip()[:limit]) if isinstance(aspect, str) and aspect.strip() else text[:limit]
            for text, aspect in zip(texts, aspects, strict=True)
        ]
        # Twice the room, so that it is the model that decides what to cut from a pair.
        return self.tokenizer(rows, truncation=True, max_length=2 * self.max_length)["input_ids"] if rows else []

    def pad(self, rows: Sequence[Sequence[int]]) -> dict[str, torch.Tensor]:
        lengths = np.array([len(row) for row in rows])
        real = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(real.shape, self.tokenizer.pad_token_id, dtype=np.int64)
        ids[real] = np.concatenate(rows)
        return {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(real).long()}

    def load_photo(self, source: Any) -> np.ndarray | None:
        if self.image_settings is None or is_absent(source):
            return None
        return load_pixels(source, self.image_settings)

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


def check_lengths(texts: Sequence[Any], aspects: Sequence[Any] | None, images: Sequence[Any] | None) -> None:
    for name, values in (("aspects", aspects), ("images", images)):
        if values is not None and (isinstance(values, str) or len(values) != len(texts)):
            raise FewPromptError(f"There are {len(texts)} texts, so {name} must be a list of {len(texts)}.")

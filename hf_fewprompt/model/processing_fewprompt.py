"""Texts, aspects and photos to tensors. The model adds the template itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import BatchFeature, ProcessorMixin

from .batching import padded
from .configuration_fewprompt import AUTO_MAP
from .encoding import RowEncoder, usual_windows
from .hardware import as_tensors
from .problem import SINGLE_LABEL
from .rows import read_rows, title_columns
from .windows import Windows


class FewPromptProcessor(RowEncoder, ProcessorMixin):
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
        usual = usual_windows(tokenizer.cls_token_id, tokenizer.sep_token_id, max_length, reads_aspects)
        self.windows = Windows(*windows or usual)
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
    def pad_id(self) -> int:
        return self.tokenizer.pad_token_id

    def _token_ids(self, rows: list[str | tuple[str, str]]) -> list[list[int]]:
        return self.tokenizer(rows, verbose=False, return_attention_mask=False)["input_ids"]

    def pad(self, rows: Sequence[Sequence[int]]) -> dict[str, torch.Tensor]:
        return as_tensors(padded(rows, self.pad_id))

    def stack_photos(self, photos: Sequence[np.ndarray | None]) -> dict[str, torch.Tensor]:
        return as_tensors(self.photo_arrays(photos))

    @property
    def model_input_names(self) -> list[str]:
        return ["input_ids", "attention_mask", *(["pixel_values", "image_mask"] if self.image_settings else [])]

    def to_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {**super().to_dict(*args, **kwargs), "auto_map": {"AutoProcessor": AUTO_MAP["AutoProcessor"]}}

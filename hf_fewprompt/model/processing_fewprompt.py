"""Texts, aspects and photos to tensors. The model adds the template itself."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from tokenizers import Encoding
from transformers import BatchFeature, PreTrainedTokenizerFast, ProcessorMixin

from .configuration_fewprompt import AUTO_MAP
from .encoding import RowEncoder, padded
from .rows import read_rows, title_columns
from .task_spec import TaskSpec


class FewPromptProcessor(RowEncoder, ProcessorMixin):
    """Cleans and tokenizes rows, and prepares photos for models that read them. A model has its own as `processor`."""

    read_rows = staticmethod(read_rows)

    def __init__(self, tokenizer: PreTrainedTokenizerFast, spec: TaskSpec | Mapping[str, Any]) -> None:
        self.spec = TaskSpec.from_dict(spec) if isinstance(spec, Mapping) else spec
        super().__init__(tokenizer)

    def __call__(  # type: ignore[override]
        self, text: object, aspect: object = None, images: object = None, return_tensors: str = "pt", **kwargs: object
    ) -> BatchFeature:
        """Encodes one row or a batch, always padded. `images` may hold `None` for rows with no photo.

        As for a tokenizer, the second argument is `text_pair` too: an aspect, or the second text of a pair.
        """
        spec = replace(self.spec, columns=title_columns(self.spec.columns))
        rows = self.read_rows(spec, text, kwargs.pop("text_pair", aspect), kwargs.pop("image", images))
        rows.check(spec)
        batch = padded(self.tokenize(rows.texts, rows.aspects), spec.token_ids["pad"])
        if rows.images is not None:
            batch.update(self.photo_arrays(list(map(self.load_photo, rows.images))))
        return BatchFeature(batch, tensor_type=return_tensors or "pt")

    def token_ids(self, texts: list[str | tuple[str, str]]) -> list[list[int]]:
        return self.tokenizer(texts, verbose=False, return_attention_mask=False)["input_ids"]

    def bare_tokens(self, texts: list[str]) -> list[Encoding]:
        return self.tokenizer(texts, add_special_tokens=False, verbose=False).encodings

    def pad(self, rows: Sequence[Sequence[int]]) -> dict[str, torch.Tensor]:
        return {name: torch.from_numpy(values) for name, values in padded(rows, self.spec.token_ids["pad"]).items()}

    def stack_photos(self, photos: Sequence[np.ndarray | None]) -> dict[str, torch.Tensor]:
        return {name: torch.from_numpy(values) for name, values in self.photo_arrays(photos).items()}

    @property
    def model_input_names(self) -> list[str]:
        return ["input_ids", "attention_mask", *["pixel_values", "image_mask"] * ("image" in self.spec.roles)]

    def to_dict(self, *args: object, **kwargs: object) -> dict[str, Any]:
        auto_map = {"AutoProcessor": AUTO_MAP["AutoProcessor"]}
        return {"processor_class": "FewPromptProcessor", "auto_map": auto_map, "spec": self.spec.to_dict()}

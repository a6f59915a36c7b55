"""Runs the readers on rows that fit in one window, and adds up what they find."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from .errors import FewPromptError
from .hardware import own_precision
from .image_backbones import pooled_features
from .layout import Layout, lay_out
from .novelty import summary_of, with_catch_all
from .pooling import Batch
from .readers import Reading


class Scored(NamedTuple):
    logits: Tensor
    mask_logits: Tensor
    features: Tensor  # The dearest text reader's.
    novelty: Tensor  # [batch, 1], above 0 for a row that is to be marked as unlike the examples.
    encoded: BaseModelOutput


class Scoring:
    def encode_images(self: Any, pixel_values: Tensor) -> Tensor:
        """The image backbone's pooled features, `[batch, features]`."""
        with own_precision(pixel_values.device, self.dtype):
            features = pooled_features(self.image_model, pixel_values.to(self.image_model.dtype))
        return features.float() if features.dtype == torch.float16 else features  # The caller's autocast may be on.

    def fill_template(
        self: Any,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        pixel_values: Tensor | None = None,
        image_mask: Tensor | None = None,
        image_features: Tensor | None = None,
    ) -> tuple[Layout, Tensor | None]:
        """The prompt reader's inputs: the layout, and the photos' features."""
        if self.photo is not None:
            pixel_values = image_features = None
        image_features, has_image = self._photos(input_ids, pixel_values, image_mask, image_features)
        return lay_out(self.config, input_ids, self._real_tokens(input_ids, attention_mask), has_image), image_features

    def _photos(
        self: Any,
        input_ids: Tensor,
        pixel_values: Tensor | None,
        image_mask: Tensor | None,
        image_features: Tensor | None,
    ) -> tuple[Tensor | None, Tensor]:
        """The photos' features, and which rows have one."""
        if image_features is None and pixel_values is not None:
            image_features = self.encode_images(pixel_values)
        has_image = torch.full_like(input_ids[:, 0], int(image_features is not None)) != 0
        return image_features, has_image if image_mask is None else has_image & (image_mask != 0)

    def _has_text(self: Any, input_ids: Tensor, real: Tensor) -> Tensor:
        tokens = self.config.token_ids
        before_separator = (real & (input_ids == tokens["sep"])).long().cumsum(1) == 0
        return (real & before_separator & (input_ids != tokens["start"])).long().sum(1) > 0

    def _real_tokens(self: Any, input_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
        return input_ids != self.config.token_ids["pad"] if attention_mask is None else attention_mask != 0

    def sentence_inputs(self: Any, input_ids: Tensor, attention_mask: Tensor | None = None) -> dict[str, Tensor]:
        """The same rows in the sentence encoder's vocabulary."""
        if self.retokenizer is None:
            raise FewPromptError("This model was built with no tokenizers, so forward needs sentence_input_ids.")
        return self.retokenizer(input_ids, self._real_tokens(input_ids, attention_mask))

    def _read_text(self: Any, name: str, batch: Batch, outputs: dict[str, bool]) -> Reading:
        tokens = batch["input_ids"], batch["attention_mask"]
        if name == "prompt":
            filled = self.fill_template(*tokens, None, batch.get("image_mask"), batch.get("image_features"))
            return self.prompt(self.language_model, *filled, **outputs)
        own = batch if "sentence_input_ids" in batch else self.sentence_inputs(*tokens)
        return self.sentence(self.sentence_model, own["sentence_input_ids"], own["sentence_attention_mask"], **outputs)

    def summaries(self: Any, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """What `novelty` reads: the cheapest reader's states, for rows that fit in one window."""
        batch = {"input_ids": input_ids, "attention_mask": attention_mask}
        reading = self._read_text(next(iter(self.encoders)), batch, {"output_hidden_states": True})
        return summary_of(reading.encoded.hidden_states, reading.attention_mask, len(input_ids))

    def _score(self: Any, batch: Batch, reader: str | None, outputs: dict[str, bool], wants_novelty: bool) -> Scored:
        config, has_image = self.config, batch["image_mask"]
        has_text = self._has_text(batch["input_ids"], batch["attention_mask"])
        measures = reader is None and (config.catch_all is not None or (wants_novelty and config.marks_unlike_rows))
        readings: list[Reading] = []
        with own_precision(has_image.device, self.dtype):
            for name in (name for name in self.encoders if reader in (None, name)):
                needed = {"output_hidden_states": True} if measures and not readings else {}
                readings.append(self._read_text(name, batch, outputs | needed))
            novelty = -torch.ones_like(has_image[:, None], dtype=torch.float)
            if measures:
                first: Any = readings[0]
                summary = summary_of(first.encoded.hidden_states, first.attention_mask, has_image.shape[0])
                novelty = torch.where(
                    has_text[:, None], self.novelty(summary) - config.novelty_threshold, -config.novelty_threshold
                )
            if self.photo is not None and reader in (None, "photo"):
                # What the text readers make of an empty text must not outvote the photo.
                is_read = (has_text | ~has_image)[:, None, None]
                readings = [reading._replace(scores=reading.scores * is_read) for reading in readings]
                readings.insert(0, self.photo(batch.get("image_features"), has_image))
        features, scores, encoded, _ = readings.pop()
        scores = sum((reading.scores for reading in readings), scores)
        takes_best = config.mask_fusion == "best" and reader in (None, "prompt")
        logits = self.calibration(scores[:, config.best_mask] if takes_best else config.problem.fuse(scores))
        if measures and config.catch_all is not None:
            logits, novelty = with_catch_all(logits, novelty, config.catch_all), -torch.ones_like(novelty)
        return Scored(logits, self.calibration(scores), features, novelty, encoded)

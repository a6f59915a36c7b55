"""Runs the readers on rows that fit in one window, and adds up what they find."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from .errors import FewPromptError
from .hardware import as_tensors, own_precision
from .image_backbones import pooled_features
from .layout import Layout, lay_out
from .long_rows import Batch
from .novelty import summary_of, with_catch_all
from .readers import Reading
from .stopping import UNMEASURED

PHOTOS_AT_A_TIME = 8  # A whole batch's activations would take more memory, and run no faster.


class Tally(NamedTuple):
    """Where a batch stands after a reader."""

    scores: Tensor  # [batch, masks, labels]: the sum so far, or for a row that has stopped an estimate of the whole.
    is_open: Tensor  # [batch]: the rows that the next reader must read.
    excess: Tensor  # [batch, 1]: how far a row is past the threshold for being unlike the examples.


class Scored(NamedTuple):
    logits: Tensor
    mask_logits: Tensor
    features: Tensor  # Of the dearest text reader that read every row.
    novelty: Tensor  # [batch, 1], above 0 for a row that is to be marked as unlike the examples.
    depth: Tensor  # [batch, 1]: how many readers read the row.
    encoded: BaseModelOutput


def _for_every_row(found: Tensor, is_read: Tensor) -> Tensor:
    """Puts the results for some rows in their places, among zeros."""
    places = (is_read.long().cumsum(0) - 1).clamp(min=0)
    return found.index_select(0, places) * is_read.view(-1, *[1] * (found.ndim - 1))


class Scoring:
    def encode_images(self: Any, pixel_values: Tensor) -> Tensor:
        """The image backbone's pooled features, `[batch, features]`."""
        with own_precision(pixel_values.device, self.dtype):
            features = pooled_features(self.image_model, pixel_values.to(self.image_model.dtype))
        return features.float() if features.dtype == torch.float16 else features  # The caller's autocast may be on.

    def _encode_some(self: Any, pixel_values: Tensor, is_read: Tensor) -> Tensor:
        photos = pixel_values.index_select(0, is_read.nonzero()[:, 0])
        groups = [photos] if torch.jit.is_tracing() else photos.split(PHOTOS_AT_A_TIME)
        return _for_every_row(torch.cat([self.encode_images(group) for group in groups]), is_read)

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
        has_image = self.has_image(input_ids, pixel_values is not None or image_features is not None, image_mask)
        if image_features is not None or pixel_values is None:
            return image_features, has_image
        if torch.jit.is_tracing() or self.training:  # Neither can leave the backbone out of one batch.
            return self.encode_images(pixel_values), has_image
        return (self._encode_some(pixel_values, has_image) if has_image.any() else None), has_image

    def has_image(self: Any, input_ids: Tensor, are_given: bool, image_mask: Tensor | None) -> Tensor:
        has_image = torch.full_like(input_ids[:, 0], int(are_given)) != 0
        return has_image if image_mask is None else has_image & (image_mask != 0)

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
        return as_tensors(self.retokenizer(input_ids, self._real_tokens(input_ids, attention_mask)), input_ids.device)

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

    def _is_photo_alone(self: Any, batch: Batch) -> Tensor:
        return batch["image_mask"] & ~self._has_text(batch["input_ids"], batch["attention_mask"])

    def _read_photos(self: Any, batch: Batch, is_read: Tensor) -> Reading:
        if "pixel_values" in batch:
            return self.photo(self._encode_some(batch["pixel_values"], is_read), is_read)
        return self.photo(batch.get("image_features"), is_read)

    def _excess(self: Any, reading: Reading, batch: Batch) -> Tensor:
        summary = summary_of(reading.encoded.hidden_states, reading.attention_mask, reading.scores.shape[0])  # type: ignore[arg-type]
        distance = self.novelty(summary)
        if self.image_model is not None:
            distance = distance * ~self._is_photo_alone(batch)[:, None]
        return distance - self.config.novelty_threshold

    def advance(
        self: Any,
        name: str,
        batch: Batch,
        tally: Tally | None,
        patience: Tensor | float | None,
        outputs: dict[str, bool],
        measures_novelty: bool,
    ) -> tuple[Tally, Reading]:
        """Lets one reader read the open rows, of which there must be some. With no `patience`, no row stops."""
        if name == "photo":
            reading = self._read_photos(batch, batch["image_mask"] if tally is None else tally.is_open)
            scores = reading.scores
        elif tally is None or patience is None:
            needed = {"output_hidden_states": True} if measures_novelty and tally is None else {}
            reading = self._read_text(name, batch, outputs | needed)
            scores = reading.scores
        else:
            rows = tally.is_open.nonzero()[:, 0]
            some = {key: tensor.index_select(0, rows) for key, tensor in batch.items() if key != "pixel_values"}
            reading = self._read_text(name, some, outputs)
            scores = _for_every_row(reading.scores, tally.is_open)
        added = self.add_scores(name, batch, tally, scores, patience)
        is_measured_here = measures_novelty and tally is None
        return (added._replace(excess=self._excess(reading, batch)) if is_measured_here else added), reading

    def add_scores(
        self: Any, name: str, batch: Batch, tally: Tally | None, scores: Tensor, patience: Tensor | float | None
    ) -> Tally:
        """Adds a reader's `[batch, places, labels]` to the open rows, and closes those that are now clear."""
        config = self.config
        if name == "photo" and config.photo_reach is not None:
            scores = (
                scores * (config.photo_reach / config.problem.swing(scores).clamp(min=1e-9)).clamp(max=1)[..., None]
            )
        elif name != "photo" and self.photo is not None:
            # What the text readers make of an empty text must not outvote the photo.
            scores = scores * ~self._is_photo_alone(batch)[:, None, None]
        if tally is None:
            ones, masks = torch.ones_like(scores[:, 0, :1]), max(1, config.parsed_template.count("mask"))
            tally = Tally(scores.expand(-1, masks, -1), ones[:, 0] > 0, -ones)
        else:
            tally = tally._replace(scores=tally.scores + scores * tally.is_open[:, None, None])
        return self._stop_clear_rows(name, batch, tally, patience)

    def _stop_clear_rows(self: Any, name: str, batch: Batch, tally: Tally, patience: Tensor | float | None) -> Tally:
        """A row with a photo stops only if its answer leads by more than the photo's reach."""
        config, later = self.config, list(self.readers)[list(self.readers).index(name) + 1 :]
        is_open = tally.is_open & batch["image_mask"] if later == ["photo"] else tally.is_open
        if patience is None or not later:
            return tally._replace(is_open=is_open)
        scores, needed = tally.scores, patience
        if "prompt" in later:
            scores = config.stop_scale * scores + scores.new_tensor(config.stop_bias or 0.0)
            needed = needed + (UNMEASURED if config.stop_margin is None else config.stop_margin)
        if self.photo is not None:
            # Several masks are fused as probabilities, which can double what a photo moves.
            reach = UNMEASURED if config.photo_reach is None else config.photo_reach
            reach *= 2 if config.parsed_template.count("mask") > 1 else 1
            needed = needed + reach * self.calibration.scale * batch["image_mask"]
        is_unclear = config.problem.margin(self._logits(scores)) < needed
        is_open = is_open & (is_unclear if self.photo is None else is_unclear | self._is_photo_alone(batch))
        return tally._replace(scores=torch.where(is_open[:, None, None], tally.scores, scores), is_open=is_open)

    def _logits(self: Any, scores: Tensor) -> Tensor:
        takes_best = self.config.mask_fusion == "best"
        return self.calibration(scores[:, self.config.best_mask] if takes_best else self.config.problem.fuse(scores))

    def conclude(self: Any, tally: Tally, uses_catch_all: bool = True) -> tuple[Tensor, Tensor]:
        """The logits and the novelty."""
        logits, catch_all = self._logits(tally.scores), self.config.catch_all
        if catch_all is None or not uses_catch_all:
            return logits, tally.excess
        return with_catch_all(logits, tally.excess, catch_all), -torch.ones_like(tally.excess)

    def _score(
        self: Any, batch: Batch, reader: str | None, patience: float | None, outputs: dict[str, bool], novelty: bool
    ) -> Scored:
        config = self.config
        measures = reader is None and (config.catch_all is not None or (novelty and config.marks_unlike_rows))
        first, *later = self.readers if reader is None else [reader]
        with own_precision(batch["input_ids"].device, self.dtype):
            tally, whole = self.advance(first, batch, None, patience, outputs, measures)
            depth = torch.ones_like(tally.excess)
            for name in later:
                if patience is not None and not tally.is_open.any():
                    break
                depth = depth + tally.is_open[:, None]
                tally, reading = self.advance(name, batch, tally, patience, outputs, measures)
                whole = reading if patience is None and name != "photo" else whole
        logits, excess = self.conclude(tally, reader is None)
        return Scored(logits, self.calibration(tally.scores), whole.features, excess, depth, whole.encoded)

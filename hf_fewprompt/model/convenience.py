"""The model's everyday methods: raw rows in; labels, probabilities or the prompt that it read out."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .adaptive_prompt import token_similarity
from .batching import DEFAULT_BATCH_SIZE
from .errors import FewPromptError
from .finding import find_aspects
from .hardware import autocast
from .labels import as_spelled
from .layout import VECTOR_SLOTS
from .prediction import Scores, score_rows
from .rows import Rows, cannot_read, read_rows

PHOTOS_AT_A_TIME = 8  # A whole batch's activations would take more memory, and run no faster.


def _warned(scores: Scores) -> Scores:
    if scores.warnings:
        row, problem = next(iter(scores.warnings.items()))
        warnings.warn(f"{len(scores.warnings)} of the rows had a problem. At index {row}, {problem}.", stacklevel=4)
    return scores


class Predicting:
    def predict(self: Any, texts: Any, aspects: Any = None, images: Any = None, **options: Any) -> list[Any]:
        """For each row its label, spelled as in training, or a list of them; `None` for a blank text.

        A model that finds aspects answers as `find_aspects` does, unless it is given them. See `predict_proba`.
        """
        rows = self._rows(texts, aspects, images, options.pop("text_pairs", None), finds=self.finder is not None)
        if self.finder is not None and rows.aspects is None:
            return self.find_aspects(rows.texts, rows.images, **options)
        labels = [as_spelled(label, self.config.label_type) for label in self.config.labels]
        scores = self._probabilities(rows, **options)
        return [None if np.isnan(row[0]) else self.config.problem.answer(row, labels) for row in scores]

    def predict_proba(
        self: Any,
        texts: Any,
        aspects: Any = None,
        images: Any = None,
        batch_size: int = DEFAULT_BATCH_SIZE,
        precision: str = "auto",
        text_pairs: Any = None,
    ) -> np.ndarray:
        """Probabilities `[rows, labels]`, in `config.id2label`'s order.

        Args:
            texts: Strings; or a Dataset, DataFrame, list of dicts or one row, with columns named as for the commands.
            aspects: An aspect for each text, or `None`.
            images: A path, PIL image or `None` for each text. One that cannot be read is left out, with a warning.
            precision: `"fp32"`, `"bf16"`, or `"auto"` for bf16 where the hardware has it.
            text_pairs: The second text of each pair.
        """
        return self._probabilities(self._rows(texts, aspects, images, text_pairs), batch_size, precision)

    def find_aspects(
        self: Any, texts: Any, images: Any = None, batch_size: int = DEFAULT_BATCH_SIZE, precision: str = "auto"
    ) -> list[list[dict[str, Any]] | None]:
        """For each text, its aspects: `{"term", "start", "end", "label", "confidence"}`. `None` for a blank text."""
        rows = self._rows(texts, None, images, None, finds=True)
        with self.evaluating(precision):
            return _warned(find_aspects(self, self.logits_of, rows.texts, rows.images, batch_size)).details["aspects"]

    def _rows(self: Any, texts: Any, aspects: Any, images: Any, text_pairs: Any, finds: bool = False) -> Rows:
        config = self.config
        if config.reads_pairs and aspects is not None:
            raise FewPromptError("This model compares two texts: give the second as text_pairs=, and no aspects.")
        if text_pairs is not None and not config.reads_pairs:
            raise FewPromptError(f"Leave out text_pairs: {cannot_read('text_pair')}.")
        second = text_pairs if config.reads_pairs else aspects
        return read_rows(texts, second, images, self.processor.roles, config.columns, finds)

    def _probabilities(
        self: Any, rows: Rows, batch_size: int = DEFAULT_BATCH_SIZE, precision: str = "auto"
    ) -> np.ndarray:
        with self.evaluating(precision):
            return _warned(score_rows(self.processor, self.logits_of, *rows, batch_size)).probabilities

    @contextlib.contextmanager
    def evaluating(self: Any, precision: str = "auto") -> Iterator[None]:
        """No dropout and no gradients inside; afterwards the model is as it was."""
        was_training = self.training
        self.eval()
        try:
            with torch.no_grad(), autocast(self.device, precision):
                yield
        finally:
            self.train(was_training)

    def logits_of(self: Any, batch: Mapping[str, Tensor]) -> Tensor:
        inputs = {name: batch[name].to(self.device) for name in ("input_ids", "attention_mask")}
        if "image_mask" in batch and batch["image_mask"].any():
            present = inputs["image_mask"] = batch["image_mask"].to(self.device) != 0
            groups = batch["pixel_values"].to(self.device)[present].split(PHOTOS_AT_A_TIME)
            found = torch.cat([self.encode_images(photos) for photos in groups])
            inputs["image_features"] = found.new_zeros(len(present), found.shape[1]).index_put((present,), found)
        return self(**inputs).logits

    def _embedded(self: Any, text: str, aspect: str | None, image: Any) -> tuple[Any, Tensor]:
        rows = read_rows(text, aspect, image, self.processor.roles, self.config.columns)
        if self.prompt is None:
            raise FewPromptError("This model has a sentence reader alone, and so no prompt.")
        if len(rows.texts) != 1:
            raise FewPromptError(f"A prompt is shown for one row, and there are {len(rows.texts)}.")
        with self.evaluating("fp32"):
            layout, photos = self.fill_template(**self.processor(*rows).to(self.device))
            embeddings = self.prompt.embed(layout, self.get_input_embeddings(), photos)
        return layout, embeddings[0]

    def nearest_tokens(
        self: Any, text: str, aspect: str | None = None, image: Any = None, slot: str = "adaptive", count: int = 3
    ) -> list[list[str]]:
        """For each vector that `slot` holds for this input, the `count` tokens with the closest embeddings."""
        layout, embeddings = self._embedded(text, aspect, image)
        if slot not in VECTOR_SLOTS or slot not in layout.positions:
            raise FewPromptError(f"The template {self.config.template!r} has no {{{slot}:n}} slot.")
        positions = layout.positions[slot][0]
        similarity = token_similarity(embeddings[positions[positions >= 0]], self.get_input_embeddings().weight)
        decode = self.processor.tokenizer.decode
        return [[decode([token]).strip() for token in row] for row in similarity.topk(count).indices.tolist()]

    def show_prompt(self: Any, text: str, aspect: str | None = None, image: Any = None) -> str:
        """The filled template as the LM reads it, for the start of a long text.

        A learned vector shows as `⟨slot: nearest tokens⟩`.
        """
        layout, _ = self._embedded(text, aspect, image)
        vectors = {}
        for slot in layout.positions.keys() & VECTOR_SLOTS:
            shown = [position for position in layout.positions[slot][0].tolist() if position >= 0]
            for position, tokens in zip(shown, self.nearest_tokens(text, aspect, image, slot), strict=True):
                vectors[position] = f"⟨{slot}: {' '.join(tokens)}⟩"
        ids, parts, start = layout.input_ids[0].tolist(), [], 0
        for position in [*sorted(vectors), len(ids)]:
            parts += [self.processor.tokenizer.decode(ids[start:position]).strip(), vectors.get(position, "")]
            start = position + 1
        return " ".join(filter(None, parts))

"""Turns rows, labels and queries into frozen vectors, which need no labels and so can be cached."""

import json
import random
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch

from ..api.building import describe_image_backbone, describe_sentence_encoder, describe_task
from ..api.image_backbones import phrase_vectors
from ..api.registration import FewPromptConfig, FewPromptModel
from ..api.tokenization import load_tokenizer
from ..data.examples import Example
from ..data.language import detect_language
from ..inference.kernel_caches import limit_kernel_caches
from ..inference.sources import rows_of
from ..inference.student import prepare_for_prediction
from ..model.checkpoints import choose_device
from ..model.encoding import Limits, batches_by_length, padded
from ..model.errors import FewPromptError
from ..model.readers import PHOTOS_AT_A_TIME
from ..model.rows import Row, Rows
from ..model.windows import Windows
from ..tasks.labels import described, pair_relations
from ..tasks.photo_phrases import photo_phrases
from ..tasks.presets import phrases_for
from .vectors import unit

VERSION = 2  # Raise it when a row's vector changes, so that caches are dropped.
ROWS_FOR_LANGUAGE = 500


class Encoder:
    """A published sentence encoder, and for photos an image-text model.

    Attributes:
        parts: The widths of a vector's blocks: the text, how a pair's two texts differ, and the photo. A block is zero
            in a row that lacks it.
        identity: The same for two encoders if and only if they give the same vectors.
    """

    def __init__(
        self,
        sentence_backbone: str | Path,
        image_backbone: str | Path | None = None,
        reads_pairs: bool = False,
        reads_photos: bool = False,
        keep_quotes: bool = False,
        device: str | None = None,
        precision: str = "auto",
        revision: str | None = None,
    ) -> None:
        limit_kernel_caches()
        place, fields = choose_device(device), describe_sentence_encoder(sentence_backbone, revision, None)
        if reads_photos:
            fields |= describe_image_backbone(image_backbone, "auto", {})
        tokenizer = load_tokenizer(fields["sentence_backbone"])
        # The labels are only there because a model needs two. Nothing but its readers' features is used.
        fields = describe_task(tokenizer, ["0", "1"], aspect=True, tuning="prompt", keep_quotes=keep_quotes, **fields)
        with torch.random.fork_rng([]):
            self._model = model = FewPromptModel.assemble(config := FewPromptConfig(**fields), tokenizer)
        prepare_for_prediction(model, filter(None, [model.sentence_model, model.image_model]), place, precision)
        self._reads_pairs, self._precision, self._lock = reads_pairs, precision, threading.Lock()
        text, *photo = (reader.verbalizer.weight.shape[1] for reader in model.readers.values())
        self.parts = (*[text] * (1 + reads_pairs), *photo)
        self.identity = json.dumps([VERSION, config.sentence_backbone, config.image_backbone, self.parts, keep_quotes])

    @classmethod
    def for_rows(
        cls,
        examples: Sequence[Example],
        sentence_backbone: str | Path | None = None,
        image_backbone: str | Path | None = None,
        device: str | None = None,
        precision: str = "auto",
        keep_quotes: bool = False,
        revision: str | None = None,
    ) -> Self:
        """One that reads all that these rows hold, by default with their language's sentence encoder."""
        if sentence_backbone is None:
            sample = random.Random(0).sample(examples, min(len(examples), ROWS_FOR_LANGUAGE))
            sentence_backbone = phrases_for(detect_language(row.text for row in sample)).sentence_backbone
        has_pairs, has_photos = any(row.text_pair for row in examples), any(row.image is not None for row in examples)
        if image_backbone is not None and not has_photos:
            raise FewPromptError("An image backbone is named, but the rows have no photos; see --image-column.")
        return cls(sentence_backbone, image_backbone, has_pairs, has_photos, keep_quotes, device, precision, revision)

    def encode(self, examples: Sequence[Example], problems: dict[int, str] | None = None) -> np.ndarray:
        """`[rows, width]`. A text that is cut, or a photo that cannot be used, is noted in `problems` by its index."""
        problems, (texts, seconds, images) = {} if problems is None else problems, rows_of(examples)
        if self._reads_pairs:
            first, second = (self._texts(Rows(side or ()), problems) for side in (texts, seconds))
            # Two equal texts must not leave their block at zero, which stands for a block that is lacking.
            blocks = [unit(first + second), abs(first - second).clip(min=np.float32(1e-6) * (first + second != 0))]
        else:
            blocks = [self._texts(Rows(texts, seconds), problems)]
        if self._model.image_model is not None:
            blocks.append(self._photos(images or (), problems))
        return np.hstack(blocks)

    def encode_labels(
        self,
        names: Sequence[str],
        descriptions: Mapping[str, str] | None = None,
        label_map: Mapping[str, str] | None = None,
    ) -> np.ndarray:
        """`[labels, width]`: vectors that point to the labels' rows. One whose name says nothing gets zeros."""
        meanings, descriptions = label_map or {}, {name: text for name, text in (descriptions or {}).items() if text}
        blocks = [self._texts(Rows([described(name, meanings, descriptions) for name in names]), {})]
        if self._reads_pairs and any(relations := [sign == 1 for sign in pair_relations(names, meanings)]):
            # Texts that agree lie closer together than those that do not.
            blocks = [0 * blocks[0], unit(np.where(relations, -1, 1)[:, None] * np.ones_like(blocks[0]))]
        elif self._reads_pairs:
            blocks.append(0 * blocks[0])
        return self._with_captions(blocks, photo_phrases(names, meanings, descriptions))

    def encode_query(self, text: str) -> np.ndarray:
        """`[width]`. Its product with a row's vector says how near they are in meaning."""
        meaning = self._texts(Rows([text]), {})
        return self._with_captions([meaning, *[0 * meaning] * self._reads_pairs], [[text]])[0]

    def _with_captions(self, blocks: list[np.ndarray], captions: Sequence[Sequence[str]]) -> np.ndarray:
        if source := self._model.config.image_backbone:
            with self._lock:
                blocks = [*blocks, phrase_vectors(source, captions).numpy()]
        return np.hstack(blocks, dtype=np.float32)

    def _texts(self, cells: Rows, problems: dict[int, str]) -> np.ndarray:
        """A long text is the mean of its windows."""
        model, spec = self._model, self._model.config.spec
        rows: list[Row] = cells.cleaned(spec)
        vectors = np.zeros((len(rows), self.parts[0]), np.float32)
        with self._lock, model.evaluating(self._precision):
            ids, cuts = model.processor.encode(rows)
            windows = [(n, part) for n, row in enumerate(rows) if row.text for part in Windows(spec).split(ids[n])]
            for batch in batches_by_length([len(part) for _, part in windows], Limits.of(None, model.device.type)):
                owners, parts = zip(*(windows[window] for window in batch), strict=True)
                reading = model.sentence(model.sentence_model, padded(parts, spec.token_ids["pad"]))
                np.add.at(vectors, list(owners), reading.features[:, 0].cpu().numpy())
        problems.update(cuts)
        return unit(vectors)

    def _photos(self, images: Sequence[object], problems: dict[int, str]) -> np.ndarray:
        model, vectors = self._model, np.zeros((len(images), self.parts[-1]), np.float32)
        for start in range(0, len(images), PHOTOS_AT_A_TIME):
            photos = {}
            for row, image in enumerate(images[start : start + PHOTOS_AT_A_TIME], start):
                try:
                    if (photo := model.processor.load_photo(image)) is not None:
                        photos[row] = photo
                except FewPromptError as error:
                    problems[row] = str(error)
            if photos:
                with model.evaluating(self._precision):
                    features = model.encode_images(torch.as_tensor(np.stack([*photos.values()]), device=model.device))
                vectors[[*photos]] = features.float().cpu().numpy()
        return unit(vectors)

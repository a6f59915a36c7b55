"""Turns rows into batches of token ids and pixels, for checkpoints and exports alike. It needs no torch."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Encoding, Tokenizer

from .errors import FewPromptError
from .images import load_pixels
from .rows import Row, Rows, as_photo, cannot_read
from .task_spec import TaskSpec
from .windows import Windows

# No token is this long on average, so cutting here only saves the tokenizer from reading a whole book.
CHARACTERS_PER_TOKEN = 32
# A CPU is fastest with a batch that fits its cache, an export shares one among the cores, and a GPU is idle with less.
BATCH_TOKENS, ACCELERATOR_TOKENS = {"cpu": 2048, "onnx": 6144}, 32768
MIN_TOKENS_PER_ROW = 8
TOKENS_PER_ROW = 64  # Where the user gives a number of rows, a batch still ends at this many tokens for each.
ROWS_WITH_PHOTOS = 32
_IDEOGRAPHS = "\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"
# Decoding WordPiece ids puts a space on each side of a Chinese character.
SPACE_BY_IDEOGRAPH = re.compile(f"(?<=[{_IDEOGRAPHS}]) | (?=[{_IDEOGRAPHS}])")

Arrays = dict[str, np.ndarray]
WindowBatch = tuple[np.ndarray, Arrays]  # The row that each window is from, and their tokens.
Tokens = Mapping[str, Any]  # `input_ids` and `attention_mask`, as arrays or tensors.


class Limits(NamedTuple):
    """The most that a batch may hold, with its padding."""

    rows: int = 32
    tokens: int = 2048

    @classmethod
    def of(cls, batch_size: int | None, runs_on: str = "cpu", has_photos: bool = False) -> "Limits":
        """`runs_on` is a type of device, or "onnx"."""
        if batch_size is None:
            tokens = BATCH_TOKENS.get(runs_on, ACCELERATOR_TOKENS)
            return cls(ROWS_WITH_PHOTOS if has_photos else tokens // MIN_TOKENS_PER_ROW, tokens)
        if batch_size < 1:
            raise FewPromptError(f"batch_size must be 1 or more, not {batch_size}.")
        return cls(batch_size, batch_size * TOKENS_PER_ROW)


def batches_by_length(lengths: Sequence[int], limits: Limits = Limits()) -> Iterator[list[int]]:  # noqa: B008
    order = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    start = 0
    while start < len(order):
        size = max(1, min(limits.rows, limits.tokens // max(1, lengths[order[start]])))
        yield order[start : start + size]
        start += size


def padded(rows: Sequence[Sequence[int]], pad_id: int) -> Arrays:
    lengths = np.array([len(row) for row in rows])
    real = np.arange(lengths.max()) < lengths[:, None]
    ids = np.full(real.shape, pad_id, dtype=np.int64)
    ids[real] = np.concatenate(rows)
    return {"input_ids": ids, "attention_mask": real.astype(np.int64)}


def unpadded(batch: Tokens) -> list[list[int]]:
    return list(map(list, map(compress, batch["input_ids"].tolist(), batch["attention_mask"].tolist())))


def window_batches(batch: Tokens, spec: TaskSpec) -> list[WindowBatch] | None:
    """`None` if every row fits as it is."""
    if batch["input_ids"].shape[1] <= (windows := Windows(spec)).always_fits:
        return None
    rows = unpadded(batch)
    for row in rows:
        if len(windows.trimmed(row)) < len(row) and (note := windows.unread(row)):
            warnings.warn(f"In a row, {note}.", stacklevel=2)
    owners, pieces = zip(*((n, piece) for n, row in enumerate(rows) for piece in windows.split(row)), strict=True)
    if list(pieces) == rows:
        return None
    groups, pad_id = batches_by_length(list(map(len, pieces))), spec.token_ids["pad"]
    return [(np.array(owners)[group], padded([pieces[n] for n in group], pad_id)) for group in groups]


class RowEncoder:
    """A subclass supplies the tokenizer."""

    spec: TaskSpec
    tokenizer: Any

    def token_ids(self, texts: list[str | tuple[str, str]]) -> list[list[int]]:
        raise NotImplementedError

    def bare_tokens(self, texts: list[str]) -> list[Encoding]:
        """With their offsets in the texts, and with no special tokens."""
        raise NotImplementedError

    def encode(self, rows: Sequence[Row]) -> tuple[list[list[int]], dict[int, str]]:
        """Unpadded ids, in which the separator marks where the second text begins, and what was cut, by row."""
        windows, most = Windows(self.spec), CHARACTERS_PER_TOKEN * (self.spec.limit + 1)
        texts = [(text[:most], second[:most]) if second else text[:most] for text, second, _ in rows]
        ids, cuts = self.token_ids(texts) if texts else [], {}
        for row, (text, second, _) in enumerate(rows):
            cut = windows.unread(ids[row]) if second or len(ids[row]) > self.spec.limit else None
            if cut or len(text) > most:
                cuts[row], ids[row] = cut or f"the text is cut at {most:,} characters", windows.trimmed(ids[row])
        return ids, cuts

    def tokenize(
        self, texts: Sequence[object], aspects: Sequence[object] | None = None, problems: dict[int, str] | None = None
    ) -> list[list[int]]:
        """Cleans the cells, and encodes them. A row that is cut is noted in `problems`, or else warned of."""
        ids, cuts = self.encode(Rows(texts, aspects).cleaned(self.spec))
        if problems is not None:
            problems.update(cuts)
        elif cuts:
            warnings.warn(f"In a row, {cuts[min(cuts)]}.", stacklevel=2)
        return ids

    def load_photo(self, source: object) -> np.ndarray | None:
        if (photo := as_photo(source)) is None:
            return None
        if self.spec.rules.image is None:
            raise FewPromptError(f"the image is left out: {cannot_read('image')}")
        return load_pixels(photo, self.spec.rules.image)

    def photo_arrays(self, photos: Sequence[np.ndarray | None]) -> Arrays:
        """`pixel_values`, blank where there is no photo, and `image_mask`."""
        if self.spec.rules.image is None:
            return {}
        blank = np.zeros((3, *self.spec.rules.image["size"]), dtype=np.float32)
        return {
            "pixel_values": np.stack([blank if photo is None else photo for photo in photos]),
            "image_mask": np.array([photo is not None for photo in photos], np.int64),
        }


class Retokenizer(NamedTuple):
    """Gives the sentence encoder its own ids. They come from the model's ids, which is all that stock callers pass.

    Attributes:
        source: The tokenizer that made the ids.
        target: The sentence encoder's tokenizer, set up to pad and to truncate.
    """

    source: Tokenizer
    target: Tokenizer
    spec: TaskSpec

    def __call__(self, batch: Tokens) -> Arrays:
        """`[batch, tokens]`, or for pairs `[batch, 2, tokens]`."""
        rows = unpadded(batch)
        encoded = self.encode([text for row in rows for text in self._texts(row)])
        return {name: array.reshape(len(rows), *[2] * self.spec.reads_pairs, -1) for name, array in encoded.items()}

    def _texts(self, ids: list[int]) -> list[str]:
        separator = self.spec.token_ids["sep"]
        end = ids.index(separator) if separator in ids else len(ids)
        text, second = (SPACE_BY_IDEOGRAPH.sub("", self.source.decode(part)).strip() for part in (ids[:end], ids[end:]))
        if self.spec.reads_pairs:
            return [text, second]
        return [f"{second}: {text}" if second and self.spec.reads_aspects else f"{text} {second}".strip()]

    def encode(self, texts: Sequence[str]) -> Arrays:
        if not self.target.encode_special_tokens:  # A copy forgets it, and it cannot be set while another thread reads.
            self.target.encode_special_tokens = True  # "[SEP]" in a text is only text.
        rows = self.target.encode_batch_fast([f"{self.spec.sentence_prefix}{text}" for text in texts])
        return {
            "sentence_input_ids": np.array([row.ids for row in rows], np.int64),
            "sentence_attention_mask": np.array([row.attention_mask for row in rows], np.int64),
        }

    def save(self, file: Path) -> None:
        file.write_text(self.target.to_str(), encoding="utf-8")

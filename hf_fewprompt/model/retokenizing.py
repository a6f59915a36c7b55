"""Gives the sentence encoder its own token ids, from those of the model's one stock tokenizer."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from .batching import Arrays, unpadded
from .safe_folder import SENTENCE_TOKENIZER

_IDEOGRAPHS = "\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"
# Decoding WordPiece ids puts a space on each side of a Chinese character.
SPACE_BY_IDEOGRAPH = re.compile(f"(?<=[{_IDEOGRAPHS}]) | (?=[{_IDEOGRAPHS}])")


class Retokenizer:
    """Decodes ids and encodes the text again. Every caller goes this way, so that all get one answer.

    Args:
        source, separator: The tokenizer that made the ids, and the id that ends a text or an aspect.
        target: The sentence encoder's tokenizer, set up to pad and to truncate.
        prefix: What the encoder expects in front of each text.
        reads_aspects: Whether the second of a pair of texts is an aspect, which then goes first.
        reads_pairs: Whether the two texts are encoded apart.
    """

    def __init__(
        self, source: Tokenizer, separator: int, target: Tokenizer, prefix: str, reads_aspects: bool, reads_pairs: bool
    ) -> None:
        self.source, self.separator, self.target = source, separator, target
        self.prefix, self.reads_aspects, self.reads_pairs = prefix, reads_aspects, reads_pairs

    def __call__(self, input_ids: Any, is_real: Any) -> Arrays:
        """`[batch, tokens]`, or for pairs `[batch, 2, tokens]`."""
        encoded = self.encode([text for row in unpadded(input_ids, is_real) for text in self._texts(row)])
        shape = (len(input_ids), *[2] * self.reads_pairs, -1)
        return {name: array.reshape(shape) for name, array in encoded.items()}

    def _texts(self, ids: list[int]) -> list[str]:
        end = ids.index(self.separator) if self.separator in ids else len(ids)
        text, second = (SPACE_BY_IDEOGRAPH.sub("", self.source.decode(part)).strip() for part in (ids[:end], ids[end:]))
        if self.reads_pairs:
            return [text, second]
        return [f"{second}: {text}" if second and self.reads_aspects else f"{text} {second}".strip()]

    def encode(self, texts: Sequence[str]) -> Arrays:
        self.target.encode_special_tokens = True  # "[SEP]" in a text is only text. A copy forgets this setting.
        rows = self.target.encode_batch_fast([self.prefix + text for text in texts])
        return {
            "sentence_input_ids": np.array([row.ids for row in rows], np.int64),
            "sentence_attention_mask": np.array([row.attention_mask for row in rows], np.int64),
        }

    def save(self, folder: Path) -> None:
        (folder / SENTENCE_TOKENIZER).write_text(self.target.to_str(), encoding="utf-8")

"""Variations on a text, made without a tokenizer."""

import random
import re

WORD_DROPOUT = 0.1
FRAGMENT_WORDS = (2, 10)
_WORD = re.compile(r"[\u3040-\u9fff]\s*|[^\s\u3040-\u9fff]+\s*")  # Chinese and Japanese go by character.


def with_words_dropped(text: str, chooser: random.Random) -> str:
    return "".join(word for word in _WORD.findall(text) if chooser.random() > WORD_DROPOUT).strip() or text


def fragment(text: str, chooser: random.Random) -> str:
    """A short run of the text's words."""
    words = _WORD.findall(text)
    length = min(len(words), chooser.randint(*FRAGMENT_WORDS))
    start = chooser.randint(0, len(words) - length)
    return "".join(words[start : start + length]).strip()

"""Tells English and Chinese, which have their own backbones and prompts, from all other languages."""

import re
from collections.abc import Iterable

import py3langid

OTHER = "multilingual"
CHARACTERS_EXAMINED = 300
# A word or two, such as "Terrible", fits dozens of languages. English has this lead, in log odds, as the likeliest.
ENGLISH_LEAD = 8.0
# With more than this share of rows clearly in other languages, a model for one language would misread too many.
# Names, slang and stray rows stay under it in all of the benchmarks' English and Chinese samples.
MAX_FOREIGN_SHARE = 0.125
# Nigerian Pidgin is told from informal English, and Wu and Cantonese from Mandarin, but they share their backbones.
_READ_AS = {"en": "en", "pcm": "en", "zh": "zh", "wuu": "zh", "yue": "zh"}
_HAN_WITHOUT_KANA = re.compile(r"(?=.*[\u4e00-\u9fff])[^\u3040-\u30ff]*")
_LATIN_NAME = re.compile(r"[a-z]+(?: [a-z]+)?")


def detect_language(texts: Iterable[str]) -> str:
    """Returns "en", "zh" or "multilingual"."""
    rows = list(dict.fromkeys(filter(None, map(_words, texts))))
    language = _language_of(" ".join(rows)) if rows else "en"
    foreign = sum(_foreignness(row, language) for row in rows)
    return OTHER if foreign > max(1, MAX_FOREIGN_SHARE * len(rows)) else language


def _foreignness(row: str, language: str) -> float:
    """Chinese is often typed with Latin words, and a row such as "iPhone Pro" or "OK" is half a sign of English."""
    if language == "zh" and _HAN_WITHOUT_KANA.fullmatch(row):
        return 0
    return 0.5 if language == "zh" and _LATIN_NAME.fullmatch(row) else _language_of(row) != language


def _words(text: str) -> str:
    """Links, handles, numbers and emoji belong to no language."""
    text = re.sub(r"https?://\S+|[@#]\w+", " ", text[:CHARACTERS_EXAMINED].lower())
    return " ".join(re.findall(r"[^\W\d_]+(?:['’][^\W\d_]+)?", text))


def _language_of(words: str) -> str:
    scores = dict(py3langid.rank(f" {words} "))
    scores["en"] += ENGLISH_LEAD * words.isascii()
    return _READ_AS.get(max(scores, key=scores.__getitem__), OTHER)

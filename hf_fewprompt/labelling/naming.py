"""Names each group of texts by the phrases that set it apart. It needs no torch."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse, special
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

from ..data.label_cells import label_key
from ..model.cleaning import as_text

PHRASES_KEPT, PHRASES_IN_NAME = 6, 3
CHARACTERS_READ = 1000  # A text's start says what it is about.
MAX_WORD_CHARACTERS = 25
# A phrase says more than the word in it, so it wins with this share of the word's evidence.
PHRASE_SHARE = 0.5
# scikit-learn's list has words that may well name a group.
_MEANINGFUL = "amount back bill call computer detail empty fire full interest move name show system top"
_STOP_WORDS = {*ENGLISH_STOP_WORDS} - {*_MEANINGFUL.split()} | {"did", "does", "just", "like", "want", "need", "said"}
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Chinese characters.
_LETTER = rf"(?:(?![{_UNSPACED}])[^\W\d_]|[\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0981-\u0dff])"  # With its marks.
_WORD = rf"{_LETTER}+(?:['’-]{_LETTER}+)*"
_RUN = re.compile(rf"([{_UNSPACED}]+)|{_WORD}(?: {_WORD})*")
_NO_WORDS = re.compile(r"https?://\S+|\S*@\S+|&?#?\w+;|\w*\d\w*(?<![^\x00-\x7f])", re.ASCII)
_PARTICLES = set("的了是在和与吗呢吧啊么很就都也还我你他她这那有个")


def _is_content(word: str) -> bool:
    return (
        1 < len(word) <= MAX_WORD_CHARACTERS
        and re.split("['’]", word)[0].removesuffix("n" * ("n't" in word)) not in _STOP_WORDS
    )


def _phrases_in(text: str) -> Iterator[str]:
    """One to three words, or in a script without spaces two to four characters, that stand together."""
    for run in _RUN.finditer(_NO_WORDS.sub(".", as_text(text[:CHARACTERS_READ]).lower())):
        if run[1]:
            pieces = (run[1][n : n + size] for size in (2, 3, 4) for n in range(len(run[1]) - size + 1))
            yield from (piece for piece in pieces if _PARTICLES.isdisjoint(piece[0] + piece[-1]))
            continue
        words = run[0].split()
        places = [n for n, word in enumerate(words) if _is_content(word)]
        yield from (" ".join(words[a : b + 1]) for n, a in enumerate(places) for b in places[n : n + 3] if b - a < 3)


def _pieces(phrase: str) -> set[str]:
    """Phrases that share one of these say the same: a stem, or a character."""
    return (
        set(phrase)
        if re.match(f"[{_UNSPACED}]", phrase)
        else {w[:5].rstrip("s") for w in phrase.split() if _is_content(w)}
    )


def distinctive_phrases(texts: Sequence[str], groups: np.ndarray, count: int) -> list[list[str]]:
    """For each of `count` groups, the phrases that tell most of whether a text is in it, by mutual information."""
    try:
        has = (counter := CountVectorizer(analyzer=_phrases_in, binary=True)).fit_transform(texts)
    except ValueError:  # There is not one word, as with photos alone.
        return [[] for _ in range(count)]
    phrases, totals = counter.get_feature_names_out(), np.ravel(has.sum(0))
    members = sparse.csr_array((np.ones(len(texts)), (groups, np.arange(len(texts)))), (count, len(texts)))
    counts, found = sparse.csr_array(members @ has), []
    for group, size in enumerate(np.bincount(groups, minlength=count)):
        own = counts[[group]]
        inside, total = own.data, totals[own.indices]
        cells = np.stack([inside, size - inside, total - inside, len(texts) - size - total + inside])
        expected = np.stack([total, len(texts) - total] * 2) * np.repeat([size, len(texts) - size], 2)[:, None]
        evidence = special.rel_entr(cells, expected / len(texts)).sum(0) + 1e-6 * inside
        evidence *= (inside * len(texts) >= total * size) & (inside >= min(2, inside.max(initial=0)))
        order = np.lexsort((own.indices, -evidence))[: 20 * PHRASES_KEPT]
        found.append(_varied({phrases[own.indices[n]]: evidence[n] for n in order if evidence[n] > 0}))
    return found


def _varied(evidence: dict[str, float]) -> list[str]:
    """The best phrases that share no word, each as long as it usually is."""
    kept: list[str] = []
    said: set[str] = set()
    for phrase, weight in evidence.items():
        longer = (other for other in evidence if phrase in other and evidence[other] >= PHRASE_SHARE * weight)
        fresh = [other for other in longer if _pieces(phrase) <= _pieces(other) and said.isdisjoint(_pieces(other))]
        if fresh and len(kept) < PHRASES_KEPT:
            kept.append(max(fresh, key=lambda other: len(_pieces(other))))
            said |= _pieces(kept[-1])
    return kept


def names_of(phrases: Sequence[Sequence[str]]) -> list[str]:
    """A different name for each group. It holds no separator, so that a cell with it is read as one label."""
    names: dict[str, str] = {}
    for number, own in enumerate(phrases, 1):
        tried = (" · ".join(own[:size]) for size in range(PHRASES_IN_NAME, PHRASES_KEPT + 1))
        name = next((name for name in tried if name and label_key(name) not in names), f"group {number}")
        names[label_key(name)] = name
    return list(names.values())

"""Names each group of texts by the phrases that set it apart. It needs no torch."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from scipy import sparse, special
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

from ..data.language import detect_language
from ..model.cleaning import without_quotes

PHRASES_KEPT, PHRASES_IN_NAME, PHRASES_COMPARED = 6, 3, 120
CHARACTERS_READ = 1000  # A text's start says what it is about.
TEXTS_FOR_LANGUAGE = 50
MAX_WORD_LETTERS, SHORT_WORD_LETTERS = 20, 3
# A phrase says more than the word in it, so it wins with this share of the word's evidence. Without spaces a longer
# run may be no word at all, and must have more.
PHRASE_SHARE, UNSPACED_SHARE = 0.5, 0.8

# scikit-learn's list has words that may well name a group, and lacks some that never do.
_MEANINGFUL = "amount back bill call computer detail empty fire full interest move name show system top"
_IDLE = "did does doing don doesn didn isn wasn won just like want need said says going got went thing know hi hello"
_STOP_WORDS = {*ENGLISH_STOP_WORDS, *_IDLE.split()} - {*_MEANINGFUL.split()}
_PARTICLES = set("了是在和与吗呢吧啊么很就都也还我你他她这那个")
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Chinese characters.
_LETTER = rf"(?:[^\W\d_{_UNSPACED}]|[\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0981-\u0dff])"  # With its marks.
_WORD = rf"{_LETTER}+(?:['’-]{_LETTER}+)*"
_RUN = re.compile(rf"([{_UNSPACED}]+)|{_WORD}(?: {_WORD})*")
# Links, addresses, markup and codes, and the commonest Chinese particle, which no word holds.
_NO_WORDS = re.compile(r"https?://[!-~]+|[\w.]*@[\w.]+|</?\w[^<>]*>|&#?\w+;|\b[a-z]*\d\w*|的", re.ASCII)


def distinctive_phrases(texts: Sequence[str], groups: np.ndarray, count: int) -> list[list[str]]:
    """For each of `count` groups, the phrases that tell most of whether a text is in it, by mutual information."""
    is_english = detect_language(texts[:TEXTS_FOR_LANGUAGE]) == "en"
    counter = CountVectorizer(analyzer=partial(_phrases_in, is_english=is_english), binary=True)
    try:
        has = counter.fit_transform(texts)
    except ValueError:  # There is not one word, as with photos alone.
        return [[] for _ in range(count)]
    phrases, totals, rows = counter.get_feature_names_out(), np.ravel(has.sum(0)), len(texts)
    members = sparse.csr_array((np.ones(rows), (groups, np.arange(rows))), (count, rows))
    counts, found = sparse.csr_array(members @ has), []
    for group, size in enumerate(np.bincount(groups, minlength=count)):
        inside, total = (own := counts[[group]]).data, totals[own.indices]
        cells = np.stack([inside, size - inside, total - inside, rows - size - total + inside])
        outside = rows - size
        expected = np.stack([size * total, size * (rows - total), outside * total, outside * (rows - total)]) / rows
        is_usual_here = (inside > expected[0]) & (inside >= min(2, inside.max(initial=0)))
        evidence = special.rel_entr(cells, expected).sum(0) * is_usual_here
        best = np.lexsort((own.indices, -evidence))[:PHRASES_COMPARED]
        found.append(_varied({phrases[own.indices[n]]: evidence[n] for n in best if evidence[n] > 0}, is_english))
    return found


def names_of(phrases: Sequence[Sequence[str]]) -> list[str]:
    """A different name for each group. The same phrases in another order would be read as several labels."""
    names: dict[frozenset[str], str] = {}
    for number, own in enumerate(phrases, 1):
        tried = (own[:size] for size in (PHRASES_IN_NAME, PHRASES_IN_NAME + 1))
        chosen = next((part for part in tried if part and frozenset(part) not in names), [f"group {number}"])
        names[frozenset(chosen)] = ", ".join(chosen)[:200]
    return list(names.values())


def _is_content(word: str, is_english: bool) -> bool:
    """There is a list of function words only for English. In other languages with an alphabet, most are short."""
    least = 2 if is_english or word == word.upper() else SHORT_WORD_LETTERS + 1
    return least <= len(word) <= MAX_WORD_LETTERS and re.split("['’]", word)[0] not in _STOP_WORDS


def _phrases_in(text: str, is_english: bool) -> Iterator[str]:
    """One to three words, or in a script without spaces two to four characters, that stand together."""
    for run in _RUN.finditer(_NO_WORDS.sub(".", without_quotes(text).lstrip()[:CHARACTERS_READ].lower())):
        if unspaced := run[1]:
            pieces = (unspaced[n : n + size] for size in (2, 3, 4) for n in range(len(unspaced) - size + 1))
            yield from (piece for piece in pieces if _PARTICLES.isdisjoint(piece[0] + piece[-1]))
        else:
            words = run[0].split()
            ends = [n for n, word in enumerate(words) if _is_content(word, is_english)]
            yield from (" ".join(words[a : b + 1]) for n, a in enumerate(ends) for b in ends[n : n + 3] if b - a < 3)


def _varied(evidence: Mapping[str, float], is_english: bool) -> list[str]:
    """The best phrases that share no stem or character, each as long as it usually is."""
    unspaced = {phrase for phrase in evidence if re.match(f"[{_UNSPACED}]", phrase)}
    stems = {p: {word[:5].rstrip("s") for word in p.split() if _is_content(word, is_english)} for p in evidence}
    stems |= {phrase: set(phrase) for phrase in unspaced}
    kept: list[str] = []
    said: set[str] = set()
    for phrase, weight in evidence.items():
        least = weight * (UNSPACED_SHARE if phrase in unspaced else PHRASE_SHARE)
        longer = (p for p in evidence if phrase in p and evidence[p] >= least and stems[phrase] <= stems[p])
        if len(kept) < PHRASES_KEPT and (fresh := [p for p in longer if said.isdisjoint(stems[p])]):
            kept.append(max(fresh, key=lambda p: (len(stems[p]), -p.count(" "))))
            said |= stems[kept[-1]]
    return kept

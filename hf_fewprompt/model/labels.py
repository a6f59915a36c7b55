"""What label names mean, and which words stand for them at the mask."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from .errors import FewPromptError, listed
from .template import tokenize_words

MAX_LABELS = 1000

# Grades run from -2 to 2. Bare numbers are absent on purpose: 1 means positive in one file and negative in the next.
_NAMES_BY_GRADE = {
    -2: "very negative|very bad|strongly negative|extremely negative|terrible|awful|very poor|"
    "非常差|非常负面|非常不满意|极差",
    -1: "negative|neg|bad|poor|somewhat negative|slightly negative|unfavorable|unfavourable|dissatisfied|unsatisfied|"
    "dislike|thumbs down|负面|负向|消极|差评|差|很差|不好|不满意|不满|负|貶義|贬义|負面|負向|消極|差評|不滿意",
    0: "neutral|neu|neut|mixed|ok|okay|average|中性|中立|中评|一般|中|中評",
    1: "positive|pos|good|somewhat positive|slightly positive|favorable|favourable|satisfied|like|thumbs up|"
    "正面|正向|积极|好评|好|很好|满意|正|褒义|褒義|積極|好評|滿意",
    2: "very positive|very good|strongly positive|extremely positive|excellent|great|非常好|非常正面|非常满意|极好",
}
_GRADES = {name: grade for grade, names in _NAMES_BY_GRADE.items() for name in names.split("|")}
_STARS = re.compile(r"([1-5]) ?(?:stars?|星)")
_PLACEHOLDER = re.compile(
    r"(?:label|class|cat|category|topic|group|type|cluster|[a-z])? ?[-+]?[\d.]* ?|true|false|yes|no"
)
_WORDS_BY_GRADE = {
    "en": {-2: ["terrible"], -1: ["bad"], 0: ["okay"], 1: ["good"], 2: ["great"]},
    "zh": {-2: ["烂"], -1: ["差"], 0: ["平"], 1: ["好"], 2: ["棒"]},
}
# With one grade on each side, the two words cover the whole range.
_WORDS_BY_POLARITY = {
    "en": {-1: ["terrible", "bad"], 0: ["okay"], 1: ["great", "good"]},
    "zh": {-1: ["差"], 0: ["平"], 1: ["好"]},
}


def plain_name(label: str) -> str:
    """The name in lower case, with "Very_Negative" and "VeryNegative" as "very negative"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[_/]|(?<=\w)-(?=\w)", " ", unicodedata.normalize("NFKC", label))
    return " ".join(spaced.casefold().split())


def meaning_of(label: str, label_map: Mapping[str, str]) -> str:
    """The label's name as words, or nothing if it is a placeholder such as "3" or "cat_7"."""
    name = plain_name(label_map.get(label, label))
    return "" if _PLACEHOLDER.fullmatch(name) else name


def check_labels(labels: Sequence[str]) -> None:
    if len(set(labels)) < 2:
        raise FewPromptError(f"A classifier needs at least two labels, and there is only {listed(labels) or 'none'}.")
    if len(set(labels)) < len(labels):
        raise FewPromptError(f"The labels repeat: {listed(labels)}.")
    if len(labels) > MAX_LABELS:
        raise FewPromptError(f"There are {len(labels):,} labels, past the limit of {MAX_LABELS:,}.")


def sentiment_grades(labels: Sequence[str], label_map: Mapping[str, str]) -> list[int] | None:
    """Each label's grade, if all are distinct grades of sentiment."""
    grades = []
    for label in labels:
        name = plain_name(label_map.get(label, label)).removesuffix(" sentiment")
        stars = _STARS.fullmatch(name)
        if not stars and name not in _GRADES:
            return None
        grades.append(int(stars[1]) - 3 if stars else _GRADES[name])
    if len(set(grades)) < len(grades):
        return None
    # Where "excellent" is the only positive label, it just means positive.
    signs = [(grade > 0) - (grade < 0) for grade in grades]
    return [sign if signs.count(sign) == 1 else grade for sign, grade in zip(signs, grades, strict=True)]


def default_label_words(
    tokenizer: Any, labels: Sequence[str], label_map: Mapping[str, str], language: str
) -> dict[str, list[str]]:
    """Sentiment words for sentiment labels, and otherwise the name itself. An unusable name gets no words."""

    def tokens(word: str) -> tuple[int, ...]:
        ids = tokenize_words(tokenizer, " " + word)
        return () if tokenizer.unk_token_id in ids else tuple(sorted(ids))

    if grades := sentiment_grades(labels, label_map):
        table = _WORDS_BY_GRADE if 2 in map(abs, grades) else _WORDS_BY_POLARITY
        words = [table.get(language, table["en"])[grade] for grade in grades]
        if all(tokens(word) for options in words for word in options):
            return {label: list(options) for label, options in zip(labels, words, strict=True)}
    names = [meaning_of(label, label_map) for label in labels]
    spellings = [tokens(name) for name in names]
    return {
        label: [name] if name and spelling and spellings.count(spelling) == 1 else []
        for label, name, spelling in zip(labels, names, spellings, strict=True)
    }


def label_type_of(labels: Sequence[Any]) -> str:
    kinds = {type(label).__name__ for label in labels}
    return kinds.pop() if len(kinds) == 1 and kinds <= {"int", "float", "bool"} else "str"


def as_spelled(label: str, label_type: str) -> Any:
    """`id2label` holds strings; a user who gave numbers gets numbers back."""
    if label_type == "bool":
        return label == "True"
    return {"int": int, "float": float, "str": str}[label_type](label)

"""What label names mean, and which words stand for them at the mask."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence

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
# In other languages: Spanish, Portuguese, French, Italian, German, Dutch, the Nordic ones, Polish, Czech, Russian,
# Ukrainian, Turkish, Indonesian, Vietnamese, Arabic, Hindi, Japanese and Korean. Accents are optional.
_FOREIGN_NAMES_BY_GRADE = {
    -2: "pésimo|péssima|horrible|pessimo|schrecklich|ужасно|berbat|最悪",
    -1: "negativo|negativa|malo|mala|mal|ruim|mau|négatif|négative|mauvais|mauvaise|cattivo|negativ|schlecht|"
    "unzufrieden|insatisfecho|insatisfeito|insatisfait|negatief|slecht|negativt|negatywny|negatywna|negatywne|negativní|"
    "негативный|негативная|негатив|отрицательный|отрицательно|плохо|негативний|olumsuz|kötü|buruk|tiêu cực|"
    "سلبي|سلبية|سيء|سيئ|नकारात्मक|ネガティブ|否定的|否定|悪い|부정|부정적|나쁨",
    0: "neutro|neutra|neutre|moyen|mittel|neutrale|neutraal|neutralt|nøytral|neutralny|neutralna|neutralne|neutrální|"
    "нейтральный|нейтральная|нейтрально|нейтральний|nötr|tarafsız|netral|trung tính|trung lập|محايد|محايدة|तटस्थ|"
    "ニュートラル|普通|중립|중립적|보통",
    1: "positivo|positiva|bueno|buena|bien|bom|boa|positif|bon|bonne|buono|buona|positiv|gut|zufrieden|satisfecho|"
    "satisfeito|satisfait|positief|goed|positivt|pozytywny|pozytywna|pozytywne|pozitivní|позитивный|позитивная|позитив|"
    "положительный|положительно|хорошо|позитивний|olumlu|pozitif|iyi|baik|tích cực|إيجابي|إيجابية|جيد|सकारात्मक|"
    "ポジティブ|肯定的|肯定|良い|긍정|긍정적|좋음",
    2: "excelente|ótimo|ottimo|eccellente|ausgezeichnet|uitstekend|отлично|mükemmel|ممتاز|最高",
}
_VERY = re.compile(
    r"(?:muy|muito|tres|molto|sehr|zeer|mycket|meget|bardzo|velmi|очень|дуже|cok|sangat|rat) (.+)|(.+) جدا"
)


def unaccented(name: str) -> str:
    return "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))


_GRADES = {
    unaccented(name): grade
    for table in (_NAMES_BY_GRADE, _FOREIGN_NAMES_BY_GRADE)
    for grade, names in table.items()
    for name in names.split("|")
}
_STARS = re.compile(
    r"([1-5]) ?(?:stars?|星|estrellas?|estrelas?|etoiles?|stell[ae]|sterne?|sterren|звезда|звезды|звезд)"
)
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
_CATCH_ALL_NAMES = (
    "other|others|none|none of these|none of the above|misc|miscellaneous|out of scope|oos|off topic|"
    "其他|其它|otro|otros|outro|outros|autre|autres|altro|sonstiges|andere|другое|прочее|その他|기타|أخرى"
)
_CATCH_ALLS = _CATCH_ALL_NAMES.split("|")
# In this order, so that "not a duplicate" is not read as "duplicate".
_RELATIONS = {
    -1: r"contradict|differ|\b(not?|non|unrelated|irrelevant|dissimilar|mismatch|false)\b|不|矛盾|无关",
    0: r"neutral|maybe|unknown|中立|中性",
    1: r"entail|same|duplicate|paraphrase|similar|match|equivalent|related|relevant|\b(yes|true)\b|"
    r"相同|相似|蕴含|一致|匹配|相关",
}
_WORDS_BY_RELATION = {"en": {-1: "No", 0: "Maybe", 1: "Yes"}, "zh": {-1: "不", 0: "或", 1: "对"}}


def plain_name(label: str) -> str:
    """The name in lower case, with "Very_Negative" and "VeryNegative" as "very negative"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[_/]|(?<=\w)-(?=\w)", " ", unicodedata.normalize("NFKC", label))
    return " ".join(spaced.casefold().split())


def meaning_of(label: str, label_map: Mapping[str, str]) -> str:
    """The label's name as words, or nothing if it is a placeholder such as "3" or "cat_7"."""
    name = plain_name(label_map.get(label, label))
    return "" if _PLACEHOLDER.fullmatch(name) else name


def _grade(label: str) -> int | None:
    name = unaccented(plain_name(label)).removesuffix(" sentiment")
    if stars := _STARS.fullmatch(name):
        return int(stars[1]) - 3
    if (very := _VERY.fullmatch(name)) and (grade := _GRADES.get(very[1] or very[2])) in (-1, 1):
        return 2 * grade
    return _GRADES.get(name)


def sentiment_grades(labels: Sequence[str], label_map: Mapping[str, str]) -> list[int] | None:
    """Each label's grade, if all are distinct grades of sentiment."""
    grades = [grade for label in labels if (grade := _grade(label_map.get(label, label))) is not None]
    if len(set(grades)) < len(labels):
        return None
    # Where "excellent" is the only positive label, it just means positive.
    signs = [(grade > 0) - (grade < 0) for grade in grades]
    return [sign if signs.count(sign) == 1 else grade for sign, grade in zip(signs, grades, strict=True)]


def catch_all_label(labels: Sequence[str], label_map: Mapping[str, str]) -> int | None:
    return next((n for n, label in enumerate(labels) if plain_name(label_map.get(label, label)) in _CATCH_ALLS), None)


def background_label(labels: Sequence[str], label_map: Mapping[str, str]) -> int | None:
    """The id of the label that says a text holds nothing of note, if there is one."""
    neutrals = (n for n, label in enumerate(labels) if _grade(label_map.get(label, label)) == 0)
    return next(neutrals, catch_all_label(labels, label_map))


def pair_relations(labels: Sequence[str], label_map: Mapping[str, str]) -> list[int | None]:
    """For each label of a pair of texts: 1 if it says that they agree, -1 if they differ, and 0 for neither."""
    names = (plain_name(label_map.get(label, label)) for label in labels)
    return [next((sign for sign, pattern in _RELATIONS.items() if re.search(pattern, name)), None) for name in names]


def described(label: str, label_map: Mapping[str, str], descriptions: Mapping[str, str]) -> str:
    """The label's name and description as one text; nothing if neither says anything."""
    return ": ".join(filter(None, [meaning_of(label, label_map), descriptions.get(label)]))


def default_label_words(
    tokens: Callable[[str], tuple[int, ...]],
    labels: Sequence[str],
    label_map: Mapping[str, str],
    language: str,
    is_pair: bool = False,
) -> dict[str, list[str]]:
    """Sentiment words for sentiment labels, and otherwise the name itself. An unusable name gets no words.

    `tokens` gives a word's sorted ids, or none if the vocabulary lacks it.
    """
    if is_pair:
        by_relation, relations = (
            _WORDS_BY_RELATION.get(language, _WORDS_BY_RELATION["en"]),
            pair_relations(labels, label_map),
        )
        found = [by_relation[sign] if sign is not None and relations.count(sign) == 1 else "" for sign in relations]
        return {label: [word] if word and tokens(word) else [] for label, word in zip(labels, found, strict=True)}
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


def label_type_of(labels: Sequence[object]) -> str:
    kinds = {type(label).__name__ for label in labels}
    return kinds.pop() if len(kinds) == 1 and kinds <= {"int", "float", "bool"} else "str"

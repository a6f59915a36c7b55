"""The captions that a label's vector starts from, in the photo reader."""

from collections.abc import Mapping, Sequence

from .labels import meaning_of, sentiment_grades

_FRAMES = ("a photo of {}", "a picture of {}", "a photo about {}", "{}")
_MOOD_FRAMES = ("{} photo", "{} picture", "{} scene")
# An image-text model knows what "sad" looks like, and not what "negative" does.
_MOODS_BY_GRADE = {
    -2: "a horrible|a tragic|a disgusting|a furious|a terrifying",
    -1: "a sad|a depressing|an angry|an ugly|a scary",
    0: "an ordinary|a plain|an everyday|a normal|an informative",
    1: "a happy|a cheerful|a lovely|a beautiful|a fun",
    2: "a wonderful|a joyful|an amazing|a stunning|a delightful",
}
_MOODS_BY_EMOTION = {
    "joy|happy|happiness|joyful|高兴|开心|快乐|喜悦": "a happy|a cheerful|a joyful|a smiling",
    "sad|sadness|sorrow|grief|悲伤|伤心|难过": "a sad|a depressing|a tearful|a lonely",
    "anger|angry|rage|愤怒|生气": "an angry|a furious|an aggressive|a shouting",
    "fear|afraid|scared|fearful|恐惧|害怕": "a scary|a frightening|a terrifying|a dangerous",
    "disgust|disgusted|厌恶|恶心": "a disgusting|a gross|a filthy|a rotten",
    "surprise|surprised|惊讶|惊奇": "a surprising|an astonishing|a shocking|an unexpected",
    "love|affection|喜爱": "a loving|a romantic|a tender|an affectionate",
    "amusement|funny|humor|humour|搞笑": "a funny|a hilarious|a silly|a playful",
    "neutral|no emotion|中性": _MOODS_BY_GRADE[0],
}
_MOODS_BY_NAME = {name: moods for names, moods in _MOODS_BY_EMOTION.items() for name in names.split("|")}


def photo_phrases(
    labels: Sequence[str], label_map: Mapping[str, str], descriptions: Mapping[str, str]
) -> list[list[str]]:
    """For each label, captions of photos that would have it. One with no name or description has none."""

    def captions(label: str, grade: int | None) -> list[str]:
        name = meaning_of(label, label_map)
        if moods := _MOODS_BY_NAME.get(name) if grade is None else _MOODS_BY_GRADE[grade]:
            usual = [frame.format(mood) for mood in moods.split("|") for frame in _MOOD_FRAMES]
        else:
            usual = [frame.format(name) for frame in _FRAMES if name]
        return usual + [frame.format(descriptions[label]) for frame in _FRAMES if label in descriptions]

    grades = dict(zip(labels, sentiment_grades(labels, label_map) or (), strict=False))
    return [captions(label, grades.get(label)) for label in labels]

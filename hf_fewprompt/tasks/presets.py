"""A method is a template and a few settings, never a branch in the model."""

from dataclasses import dataclass, field, replace
from typing import Any

from ..model.errors import require_choice

PROMPT_LEARNING_RATE = 3e-4
METHODS = ("auto", "pet", "p-tuning", "aprd", "pvlm", "hybrid")
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
PHOTO_READER_BACKBONE = "google/siglip-base-patch16-224"
IMAGE_TOKEN_BACKBONE = "timm/resnet18.a1_in1k"


@dataclass(frozen=True)
class Phrases:
    """A language's hand-written prompts. `SUBJECT` becomes the aspect, or else `whole`."""

    backbone: str
    sentence_backbone: str
    whole: str
    sentiment: str
    second_sentiment: str
    topic: str
    second_topic: str
    pair: str
    adaptive: str  # Where the adaptive vectors stand, between `PROMPT` and the text.


PHRASES = {
    "en": Phrases(
        backbone="FacebookAI/roberta-base",
        sentence_backbone="intfloat/e5-small-v2",
        whole="It",
        sentiment="SUBJECT was {mask}.",
        second_sentiment="How {mask}!",
        topic="This is about {mask}.",
        second_topic="I feel {mask}.",
        pair="{text} ? {mask}, {text_pair}",
        # The paper's order, mirrored: with the prompt first, untrained RoBERTa loses 10 points on dev data.
        adaptive="{text} {adaptive:4} PROMPT",
    ),
    "zh": Phrases(
        backbone="google-bert/bert-base-chinese",
        sentence_backbone=MULTILINGUAL_ENCODER,
        whole="总体",
        sentiment="SUBJECT很{mask}。",
        second_sentiment="真{mask}！",
        topic="这是关于{mask}的。",
        second_topic="我感到{mask}。",
        pair="{text}？{mask}，{text_pair}",
        adaptive="PROMPT {adaptive:2} {text}",
    ),
}
# Punctuation only, so that it reads the same in any language.
ANY_LANGUAGE = Phrases(
    backbone="FacebookAI/xlm-roberta-base",
    sentence_backbone=MULTILINGUAL_ENCODER,
    whole="",
    sentiment="SUBJECT {mask}!",
    second_sentiment="{mask}:",
    topic="({mask})",
    second_topic="{mask}!",
    pair="{text} ? {mask}, {text_pair}",
    adaptive="{text} {adaptive:4} PROMPT",
)


@dataclass(frozen=True)
class Preset:
    template: str
    settings: dict[str, Any] = field(default_factory=dict)


def phrases_for(language: str) -> Phrases:
    return PHRASES.get(language, ANY_LANGUAGE)


def preset(method: str, language: str, sentiment: bool, aspect: bool, image: bool, pair: bool = False) -> Preset:
    require_choice("method", method, METHODS)
    phrases = phrases_for(language)
    if sentiment:
        first = phrases.sentiment.replace("SUBJECT", "{aspect}" if aspect else phrases.whole).strip()
        second = phrases.second_sentiment
    else:
        first = ("{aspect}: " if aspect else "") + phrases.topic
        second = phrases.second_topic
    # A separator keeps the aspect from running on from a text with no final stop.
    question = f"{{text}} {{sep}} {first}" if aspect else f"{{text}} {first}"
    photo = "{image:3} {sep} " if image else ""
    if pair:  # The mask stands between the two texts, and the second takes the place of the usual prompt.
        question, first = phrases.pair, phrases.pair.removeprefix("{text}").strip()
        phrases = replace(phrases, adaptive=ANY_LANGUAGE.adaptive)
    if method == "auto":
        return Preset(("{image:1} " if image else "") + question)
    if method in ("pet", "pvlm"):  # PVLM is a hand-written prompt after image tokens.
        return Preset(photo + question)
    if method == "aprd":
        return Preset(photo + phrases.adaptive.replace("PROMPT", first), {"rdrop_alpha": 4.0})
    if method == "hybrid":
        photo = "{soft:1} {image:3} {sep} " if image else ""
        return Preset(f"{photo}{'' if pair else second + ' '}{{soft:1}} {{text}} {{soft:1}} {first} {{soft:1}}")
    plain_encoder = {"use_self_attention": False, "use_biaffine": False}
    return Preset(f"{photo}{{soft:2}} {question} {{soft:1}}", plain_encoder)

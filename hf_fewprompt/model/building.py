"""Works out a new model's config and processor from a backbone, labels and a method."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from .backbones import load_config, locate, set_dropout
from .configuration_fewprompt import FewPromptConfig
from .errors import FewPromptError, listed, refuse_arguments
from .facts import windows_for
from .image_backbones import TIMM, image_backbone_id, load_vision_config
from .images import image_settings
from .labels import check_labels, default_label_words, label_type_of, sentiment_grades
from .presets import IMAGE_TOKEN_BACKBONE, PHOTO_READER_BACKBONE, phrases_for, preset
from .problem import SINGLE_LABEL
from .processing_fewprompt import FewPromptProcessor
from .retokenizing import Retokenizer
from .sentence_backbones import reading_settings
from .template import Template, tokenize_words

DEFAULT_MAX_LENGTH = 256
DEFAULT_LORA_RANK = 8
NEUTRAL_WORD = "."
FINDER_DEPTHS = (1 / 12, 4 / 12, 7 / 12, 10 / 12)  # The low layers know the words, and the high ones their roles.


def describe_task(
    tokenizer: Any,
    text_config: Any,
    labels: Sequence[Any],
    method: str = "auto",
    language: str | None = None,
    template: str | None = None,
    label_words: Mapping[Any, str | Sequence[str]] | None = None,
    label_map: Mapping[Any, str] | None = None,
    aspect: bool = False,
    pair: bool = False,
    find_aspects: bool = False,
    tuning: str = "lora",
    **settings: Any,
) -> FewPromptConfig:
    """A config with the template tokenized and the label words chosen. `settings` override the method's.

    With no `text_config`, the model has no prompt reader.
    """
    if unknown := settings.keys() - inspect.signature(FewPromptConfig.__init__).parameters.keys() - {"problem_type"}:
        raise FewPromptError(f"Unknown settings: {listed(sorted(unknown))}.")
    names = [str(label) for label in labels]
    check_labels(names)
    meanings = {str(label): meaning for label, meaning in (label_map or {}).items()}
    language = language or language_of(tokenizer)
    vision_config = settings.get("vision_config")
    needs_tokens = vision_config is not None and (vision_config.model_type == TIMM or method != "auto")
    chosen = preset(method, language, sentiment_grades(names, meanings) is not None, aspect, needs_tokens, pair)
    if aspect and pair:
        raise FewPromptError("A row has an aspect or a second text, and not both: turn one column off with 'none'.")
    if text_config is not None:
        template = chosen.template if template is None else template
        aspect, pair = (bool(Template.parse(template).count(slot)) for slot in ("aspect", "text_pair"))
        words = {**default_label_words(tokenizer, names, meanings, language, pair), **_given_words(label_words, names)}
        if vision_config is not None and vision_config.model_type == TIMM and not has_image_slot(template):
            raise FewPromptError(f"A timm image backbone is given, but the template {template!r} has no {{image:n}}.")
    else:
        asked = {
            "template": template,
            "label_words": label_words,
            "method": method != "auto",
            "a timm image backbone": needs_tokens,
        }
        refuse_arguments("A sentence encoder with no masked LM beside it", asked)
        words = {}
    capacity = min(tokenizer.model_max_length, _capacity(text_config or settings["sentence_config"]))
    defaults = {
        "max_length": DEFAULT_MAX_LENGTH,
        "lora_rank": DEFAULT_LORA_RANK if tuning == "lora" else 0,
        "label_type": label_type_of(labels),
        "sentence_aspects": aspect and settings.get("sentence_config") is not None,
        "sentence_pairs": pair and settings.get("sentence_config") is not None,
        "problem_type": SINGLE_LABEL.name,
    }
    if find_aspects and not settings.get("finder_layers"):
        depth = (text_config or settings["sentence_config"]).num_hidden_layers
        settings["finder_layers"] = sorted({round(depth * share) for share in FINDER_DEPTHS})
    settings = {**defaults, **chosen.settings, **settings}
    settings["max_length"] = min(settings["max_length"], capacity)
    if tuning == "lora" and not settings["lora_rank"]:
        raise FewPromptError("lora_rank must be 1 or more when tuning is 'lora'.")
    config = FewPromptConfig(
        text_config=text_config,
        id2label=dict(enumerate(names)),
        label2id={name: index for index, name in enumerate(names)},
        template=template,
        template_ids=Template.parse(template).tokenize(tokenizer) if template else [],
        token_ids=_token_ids(tokenizer),
        empty_aspect_ids=tokenize_words(tokenizer, phrases_for(language).whole),
        label_words=words,
        label_map=meanings,
        method=method,
        language=language,
        tuning=tuning,
        **settings,
    )
    windows_for(config)  # It refuses a template that leaves no room.
    return config


def _capacity(encoder_config: Any) -> int:
    return getattr(encoder_config, "max_position_embeddings", 514) - 2  # RoBERTa spends two positions on padding.


def describe_sentence_encoder(
    name: str | Path, revision: str | None, dropout: float | None, **hub_options: Any
) -> dict[str, Any]:
    """The config fields of a sentence reader on this encoder."""
    source = locate(name, revision, **hub_options)
    config = load_config(source, **hub_options)
    set_dropout(config, dropout)
    return {"sentence_backbone": source, "sentence_config": config, **reading_settings(source, **hub_options)}


def has_image_slot(template: str | None) -> bool:
    return template is not None and bool(Template.parse(template).count("image"))


def describe_image_backbone(
    name: str | Path | None, method: str, settings: Mapping[str, Any], **hub_options: Any
) -> dict[str, Any]:
    """The config fields for reading photos. Unless one is named, it is a timm model only if image tokens are wanted."""
    tunes_tokens = settings.get("train_image_backbone") or settings.keys() & {"image_bottleneck", "image_probe"}
    wants_tokens = method != "auto" or tunes_tokens or has_image_slot(settings.get("template"))
    usual = IMAGE_TOKEN_BACKBONE if wants_tokens else PHOTO_READER_BACKBONE
    source = locate(image_backbone_id(name or usual), **hub_options)
    return {"image_backbone": source, "vision_config": load_vision_config(source, **hub_options)}


def language_of(tokenizer: Any) -> str:
    """Chinese for a vocabulary that is largely Chinese, and otherwise English."""
    vocabulary = tokenizer.get_vocab()
    chinese = sum("\u4e00" <= token[-1:] <= "\u9fff" for token in vocabulary)
    return "zh" if chinese > 0.3 * len(vocabulary) else "en"


def _token_ids(tokenizer: Any) -> dict[str, int]:
    return {
        "start": tokenizer.cls_token_id,
        "sep": tokenizer.sep_token_id,
        "mask": tokenizer.mask_token_id,
        "pad": tokenizer.pad_token_id,
        "neutral": tokenize_words(tokenizer, NEUTRAL_WORD)[-1],
    }


def _given_words(label_words: Mapping[Any, Any] | None, labels: Sequence[str]) -> dict[str, list[str]]:
    by_folded = {label.strip().casefold(): label for label in labels}
    given = {}
    for key, words in (label_words or {}).items():
        label = str(key) if str(key) in labels else by_folded.get(str(key).strip().casefold())
        if label is None:
            raise FewPromptError(f"label_words names {key!r}, which is not among the labels: {listed(labels)}.")
        words = [words] if isinstance(words, str) else words
        if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
            raise FewPromptError(f"label_words must give {label!r} a word or a list of words, not {words!r}.")
        given[label] = list(words)
    return given


def build_processor(config: FewPromptConfig, tokenizer: Any) -> FewPromptProcessor:
    # Otherwise `truncation=True` would cut a text at one window. A row past our limit gets our warning.
    tokenizer.model_max_length = config.max_text_length + 2 * config.max_length
    return FewPromptProcessor(
        tokenizer,
        image_settings=image_settings(config.vision_config) if config.vision_config else None,
        max_length=config.max_length,
        reads_aspects=config.reads_aspects,
        labels=config.labels,
        reads_pairs=config.reads_pairs,
        problem_type=config.problem.name,
        windows=windows_for(config),
        columns=config.columns,
    )


def build_retokenizer(config: FewPromptConfig, tokenizer: Any, sentence_tokenizer: Tokenizer) -> Retokenizer:
    # A window may take more tokens in this vocabulary than in the other.
    sentence_tokenizer.enable_truncation(min(2 * config.max_length, _capacity(config.sentence_config)))
    return Retokenizer(
        tokenizer.backend_tokenizer,
        tokenizer.sep_token_id,
        sentence_tokenizer,
        config.sentence_prefix,
        config.reads_aspects,
        config.reads_pairs,
    )

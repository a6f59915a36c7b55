"""Works out a new model's config from its backbones, its labels and a method."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from transformers import AutoConfig, PreTrainedConfig, PreTrainedTokenizerFast

from ..model.backbones import TIMM, Options, Source, capacity, loading, locate
from ..model.configuration_fewprompt import FewPromptConfig
from ..model.errors import FewPromptError, listed, refuse_arguments
from ..model.problem import SINGLE_LABEL
from ..model.task_spec import check_labels
from ..model.template import Template
from ..tasks.labels import background_label, catch_all_label, default_label_words, label_type_of, sentiment_grades
from ..tasks.presets import IMAGE_TOKEN_BACKBONE, PHOTO_READER_BACKBONE, phrases_for, preset
from .image_backbones import image_backbone_id, vision_config_of
from .sentence_backbones import is_sentence_encoder, reading_settings
from .tokenization import tokenize_words

# For backbones pre-trained with none. They are brittle: at 0.1, ALBERT's zero-shot accuracy falls from 83% to 61%.
DEFAULT_DROPOUT = 0.01
DROPOUT_FIELDS = (
    "hidden_dropout_prob attention_probs_dropout_prob dropout attention_dropout embedding_dropout mlp_dropout"
)
DEFAULT_MAX_LENGTH = 256
DEFAULT_LORA_RANK = 8
NEUTRAL_WORD = "."
FINDER_DEPTHS = (1 / 12, 4 / 12, 7 / 12, 10 / 12)  # The low layers know the words, and the high ones their roles.


def describe_task(
    tokenizer: PreTrainedTokenizerFast,
    labels: Sequence[object],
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
) -> dict[str, Any]:
    """A config's fields, with the template tokenized and the label words chosen. `settings` override the method's.

    With no `text_config`, the model has no prompt reader.
    """
    if unknown := settings.keys() - {field.name for field in dataclasses.fields(FewPromptConfig)}:
        raise FewPromptError(f"Unknown settings: {listed(sorted(unknown))}.")
    names = [str(label) for label in labels]
    check_labels(names)
    meanings = {str(label): meaning for label, meaning in (label_map or {}).items()}
    language = language or language_of(tokenizer)
    text_config, sentence_config, vision_config = map(settings.get, ("text_config", "sentence_config", "vision_config"))
    needs_tokens = vision_config is not None and (vision_config.model_type == TIMM or method != "auto")
    chosen = preset(method, language, sentiment_grades(names, meanings) is not None, aspect, needs_tokens, pair)
    if aspect and pair:
        raise FewPromptError("A row has an aspect or a second text, and not both: turn one column off with 'none'.")
    if text_config is not None:
        template = chosen.template if template is None else template
        aspect, pair = (bool(Template.parse(template).count(slot)) for slot in ("aspect", "text_pair"))
        words = {
            **default_label_words(partial(_spelling, tokenizer), names, meanings, language, pair),
            **_given_words(label_words, names),
        }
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
    encoder_config: Any = text_config or sentence_config
    defaults = {
        # A window is no longer than the texts that the sentence encoder was made for.
        "max_length": min(DEFAULT_MAX_LENGTH, getattr(sentence_config, "max_seq_length", None) or DEFAULT_MAX_LENGTH),
        "lora_rank": DEFAULT_LORA_RANK if tuning == "lora" else 0,
        "label_type": label_type_of(labels),
        "sentence_aspects": aspect and sentence_config is not None,
        "sentence_pairs": pair and sentence_config is not None,
        "problem_type": SINGLE_LABEL.name,
    }
    if find_aspects and not settings.get("finder_layers"):
        depth = encoder_config.num_hidden_layers
        settings["finder_layers"] = sorted({round(depth * share) for share in FINDER_DEPTHS})
    settings = {**defaults, **chosen.settings, **settings}
    settings["max_length"] = min(settings["max_length"], tokenizer.model_max_length, capacity(encoder_config))
    if tuning == "lora" and not settings["lora_rank"]:
        raise FewPromptError("lora_rank must be 1 or more when tuning is 'lora'.")
    rules = dict(settings.get("rules") or {})
    image = vision_config and getattr(vision_config, "image_settings", rules.get("image"))
    rules.update(background=background_label(names, meanings), catch_all=catch_all_label(names, meanings), image=image)
    runs = (segment.words for segment in Template.of(template).segments if segment.kind == "words")
    return settings | {
        "id2label": dict(enumerate(names)),
        "label2id": {name: index for index, name in enumerate(names)},
        "rules": rules,
        "template": template,
        "template_ids": [tokenize_words(tokenizer, run) for run in runs],
        "token_ids": _token_ids(tokenizer),
        "empty_aspect_ids": tokenize_words(tokenizer, phrases_for(language).whole),
        "label_words": words,
        "label_map": meanings,
        "method": method,
        "language": language,
        "tuning": tuning,
    }


def load_config(source: Source, **hub_options: object) -> PreTrainedConfig:
    with loading(source, hub_options) as options:
        return AutoConfig.from_pretrained(source["name"], trust_remote_code=False, **options)


def set_dropout(encoder_config: PreTrainedConfig, rate: float | None) -> None:
    """`None` keeps the backbone's own rates, unless all are zero, which would make R-Drop's term zero."""
    fields = [field for field in DROPOUT_FIELDS.split() if hasattr(encoder_config, field)]
    if rate is not None and not 0 <= rate < 1:
        raise FewPromptError(f"dropout must be at least 0 and under 1, not {rate}.")
    if rate is not None or not any(getattr(encoder_config, field) for field in fields):
        encoder_config.update(dict.fromkeys(fields, DEFAULT_DROPOUT if rate is None else float(rate)))


def describe_backbones(
    backbone: str | Path,
    sentence_backbone: str | Path | None,
    image_backbone: str | Path | None,
    revision: str | None,
    method: str,
    dropout: float | None,
    settings: Options,
    hub_options: Options,
) -> dict[str, Any]:
    """The user's `settings`, with the config fields of the backbones that they name."""
    source, fields = locate(backbone, revision, **hub_options), dict(settings)
    if is_sentence_encoder(source, **hub_options):
        refuse_arguments("A sentence encoder as the backbone", {"sentence_backbone": sentence_backbone})
        fields = describe_sentence_encoder(backbone, revision, dropout, **hub_options) | fields
    else:
        fields.update(backbone=source, text_config=load_config(source, **hub_options))
        set_dropout(fields["text_config"], dropout)
        if sentence_backbone is not None:
            fields = describe_sentence_encoder(sentence_backbone, None, dropout, **hub_options) | fields
    if fields.pop("image", False) or image_backbone is not None or has_image_slot(fields.get("template")):
        fields.update(describe_image_backbone(image_backbone, method, fields, **hub_options))
    return fields


def describe_sentence_encoder(
    name: str | Path, revision: str | None, dropout: float | None, **hub_options: object
) -> dict[str, Any]:
    """The config fields of a sentence reader on this encoder."""
    source = locate(name, revision, **hub_options)
    set_dropout(config := load_config(source, **hub_options), dropout)
    return {"sentence_backbone": source, "sentence_config": config, **reading_settings(source, config, **hub_options)}


def has_image_slot(template: str | None) -> bool:
    return bool(Template.of(template).count("image"))


def describe_image_backbone(
    name: str | Path | None, method: str, settings: Options, **hub_options: object
) -> dict[str, Any]:
    """The config fields for reading photos. Unless one is named, it is a timm model only if image tokens are wanted."""
    tunes_tokens = settings.get("train_image_backbone") or settings.keys() & {"image_bottleneck", "image_probe"}
    wants_tokens = method != "auto" or tunes_tokens or has_image_slot(settings.get("template"))
    usual = IMAGE_TOKEN_BACKBONE if wants_tokens else PHOTO_READER_BACKBONE
    source = locate(image_backbone_id(name or usual), None, **hub_options)
    config = vision_config_of(source, load_config(source, **hub_options), **hub_options)
    return {"image_backbone": source, "vision_config": config}


def _spelling(tokenizer: PreTrainedTokenizerFast, word: str) -> tuple[int, ...]:
    ids = tokenize_words(tokenizer, " " + word)
    return () if tokenizer.unk_token_id in ids else tuple(sorted(ids))


def language_of(tokenizer: PreTrainedTokenizerFast) -> str:
    """Chinese for a vocabulary that is largely Chinese, and otherwise English."""
    vocabulary = tokenizer.get_vocab()
    chinese = sum("\u4e00" <= token[-1:] <= "\u9fff" for token in vocabulary)
    return "zh" if chinese > 0.3 * len(vocabulary) else "en"


def _token_ids(tokenizer: PreTrainedTokenizerFast) -> dict[str, int]:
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

"""Makes a new model from published backbones."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch

from .backbones import (
    SHARED_HUB_OPTIONS,
    load_config,
    load_masked_lm,
    load_tokenizer,
    locate,
    set_dropout,
)
from .building import (
    build_processor,
    build_retokenizer,
    describe_image_backbone,
    describe_sentence_encoder,
    describe_task,
    has_image_slot,
)
from .configuration_fewprompt import FewPromptConfig
from .errors import refuse_arguments
from .hardware import as_tensors
from .image_backbones import load_image_backbone, phrase_vectors
from .labels import described, pair_relations
from .photo_phrases import photo_phrases
from .saving import frozen_checksums
from .sentence_backbones import is_sentence_encoder, load_sentence_encoder, load_sentence_tokenizer
from .verbalizer import label_vectors


class Assembling:
    @classmethod
    def from_backbone(
        cls,
        backbone: str | Path,
        labels: Sequence[Any],
        method: str = "auto",
        image_backbone: str | Path | None = None,
        dropout: float | None = None,
        revision: str | None = None,
        sentence_backbone: str | Path | None = None,
        **settings: Any,
    ) -> Self:
        """A new model on published backbones. It classifies zero-shot, and is ready to train.

        Args:
            backbone: A masked LM's Hub id or folder, or a sentence encoder's for a model with that reader alone.
            labels: The label names, in the order of the logits.
            method: `auto`, `pet`, `p-tuning`, `aprd`, `pvlm` or `hybrid`.
            image_backbone: An image-text model for a photo reader, or a timm model for image tokens. `image=True`
                takes the method's usual one.
            dropout: The encoders' dropout; by default their own, or 0.01 if they have none.
            sentence_backbone: A sentence encoder, to read beside the masked LM.
            **settings: `aspect=True` or `pair=True` for the method's template with an aspect or a second text;
                `template`, `label_words`, `label_map`, `language`, `tuning`, `problem_type` and
                any other `FewPromptConfig` field; Hub options such as `token`.
        """
        hub_options = {name: settings.pop(name) for name in SHARED_HUB_OPTIONS if name in settings}
        source = locate(backbone, revision, **hub_options)
        attention, text_config = settings.pop("attn_implementation", None), None
        if is_sentence_encoder(source, **hub_options):
            refuse_arguments("A sentence encoder as the backbone", {"sentence_backbone": sentence_backbone})
            settings = {**describe_sentence_encoder(backbone, revision, dropout, **hub_options), **settings}
        else:
            settings["backbone"], text_config = source, load_config(source, **hub_options)
            set_dropout(text_config, dropout)
            if sentence_backbone is not None:
                settings = {**describe_sentence_encoder(sentence_backbone, None, dropout, **hub_options), **settings}
        tokenizer = load_tokenizer(source, **hub_options)
        if settings.pop("image", False) or image_backbone is not None or has_image_slot(settings.get("template")):
            settings.update(describe_image_backbone(image_backbone, method, settings, **hub_options))
        config = describe_task(tokenizer, text_config, labels, method, **settings)
        for part in config.encoder_configs.values():
            part._attn_implementation = attention
        language_model = text_config and load_masked_lm(source, config.text_config, **hub_options)
        return cls.assemble(config, tokenizer, language_model, **hub_options)

    @classmethod
    def assemble(
        cls,
        config: FewPromptConfig,
        tokenizer: Any,
        language_model: Any,
        image_model: Any = None,
        sentence_model: Any = None,
        sentence_tokenizer: Any = None,
        **hub_options: Any,
    ) -> Self:
        """Puts fresh readers on a loaded LM. Any other backbone that the config needs is loaded, unless it is given."""
        if config.sentence_backbone is not None and sentence_model is None:
            sentence_model = load_sentence_encoder(config.sentence_backbone, config.sentence_config, **hub_options)
            sentence_tokenizer = load_sentence_tokenizer(config.sentence_backbone, **hub_options)
        if config.image_backbone is not None and image_model is None:
            image_model = load_image_backbone(config.image_backbone, config.vision_config, **hub_options)
        model: Any = cls(config, language_model, image_model, sentence_model)  # type: ignore[call-arg]
        model.processor = build_processor(config, tokenizer)
        model.published_checksums = frozen_checksums(model)
        if model.prompt is not None:
            model.set_label_words(config.label_words)
        if model.sentence is not None:
            model.retokenizer = build_retokenizer(config, tokenizer, sentence_tokenizer)
        if config.sentence_pairs:
            model.sentence.start_from_relations(pair_relations(config.labels, config.label_map))
        elif model.sentence is not None:
            names = [described(label, config.label_map, config.label_descriptions) for label in config.labels]
            with model.evaluating("fp32"):
                tokens = as_tensors(model.retokenizer.encode(names))
                features = model.sentence(sentence_model, *tokens.values()).features[:, 0]
            model.sentence.start_from_names(features, torch.tensor(list(map(bool, names))))
        if model.photo is not None and config.image_backbone is not None:
            captions = phrase_vectors(
                config.image_backbone,
                photo_phrases(config.labels, config.label_map, config.label_descriptions),
                **hub_options,
            )
            model.photo.start_from_names(captions, captions.any(1))
            model.photo.verbalizer.bias.data.zero_()  # Photos lie far from all captions, so their centre is no guide.
        return model.eval()

    def set_label_words(self: Any, label_words: Mapping[str, Sequence[str]]) -> None:
        """Restarts the prompt reader's vectors from these words. A label with none starts midway between the others."""
        words = {label: list(label_words.get(label, [])) for label in self.config.labels}
        weight, bias = label_vectors(self.processor.tokenizer, self.language_model.get_output_embeddings(), words)
        named = torch.tensor([bool(options) for options in words.values()])
        if named.any():
            weight[~named], bias[~named] = weight[named].mean(0), bias[named].mean()
        self.prompt.verbalizer.assign(weight, bias)
        self.config.label_words = words

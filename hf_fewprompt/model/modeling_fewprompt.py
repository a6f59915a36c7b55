"""A classifier whose readers each score a row, and whose calibration turns their sum into logits."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from huggingface_hub import CommitInfo
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForMaskedLM, PreTrainedModel
from transformers.modeling_outputs import SequenceClassifierOutput

from .adapters import NamedAdapters
from .backbones import (
    HUB_OPTIONS,
    SHARED_HUB_OPTIONS,
    image_backbone_id,
    image_feature_size,
    load_config,
    load_image_backbone,
    load_masked_lm,
    load_tokenizer,
    load_vision_config,
    locate,
    online_or_cached,
    pick,
    quiet_transformers,
    set_dropout,
)
from .building import build_processor, build_retokenizer, describe_sentence_encoder, describe_task
from .calibration import Calibration
from .card_edits import is_edited, joined, users_metadata
from .configuration_fewprompt import FewPromptConfig
from .convenience import Predicting
from .errors import FewPromptError, first_line, not_cached, refuse_arguments, require_choice
from .hardware import own_precision
from .labels import meaning_of
from .layout import Layout, lay_out
from .loading import (
    apply_arguments,
    checkpoint_card,
    checkpoint_sentence_tokenizer,
    checkpoint_tokenizer,
    load_light,
    refuse_keys,
    saved_format,
)
from .lora import add_lora, has_lora, is_lora, without_lora
from .migration import ADDED_TENSORS, RENAMED_TENSORS, migrate_tensors
from .pipeline_fewprompt import FewPromptPipeline  # noqa: F401  (Only imported files travel with a checkpoint.)
from .presets import DEFAULT_IMAGE_BACKBONE
from .prompt import PromptReader
from .publishing import check_publishable, publish
from .readers import ENCODERS, Reader, Reading
from .retokenizing import Retokenizer
from .safe_folder import whole_model_in
from .saving import frozen_checksums, light_keys, require_one_shard, write_checkpoint
from .sentence import SentenceReader
from .sentence_backbones import is_sentence_encoder, load_sentence_encoder, load_sentence_tokenizer, without_pooler
from .verbalizer import label_vectors


@dataclass
class FewPromptOutput(SequenceClassifierOutput):
    """`logits` is `[batch, labels]`. With `output_masks=True`, each mask's logits and the features behind them."""

    mask_logits: Tensor | None = None
    mask_features: Tensor | None = None


class FewPromptModel(Predicting, NamedAdapters, PreTrainedModel):  # type: ignore[misc]
    """A few-shot sequence classifier. Make one with `from_backbone` or `from_pretrained`."""

    config_class = FewPromptConfig
    config: FewPromptConfig
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    # The loss is a mean, so Trainer must divide it by the accumulation steps.
    accepts_loss_kwargs = False
    # The installed package puts here a function that knows its starters by name.
    resolve_name: ClassVar[Callable[[str | Path], str]] = str

    def __init__(
        self, config: FewPromptConfig, language_model: Any = None, image_model: Any = None, sentence_model: Any = None
    ) -> None:
        """Backbones that are not given are built from the config, with random weights."""
        requested_attention = {name: part._attn_implementation for name, part in config.encoder_configs.items()}
        super().__init__(config)
        # Otherwise an encoder would take on this model's default kernel, which not every family has.
        for name, part in config.encoder_configs.items():
            part._attn_implementation = requested_attention[name]
        if language_model is None and config.text_config is not None:
            language_model = AutoModelForMaskedLM.from_config(config.text_config)
        if image_model is None and config.vision_config is not None:
            config.vision_config._attn_implementation = None
            image_model = AutoModel.from_config(config.vision_config)
        if sentence_model is None and config.sentence_config is not None:
            sentence_model = without_pooler(AutoModel.from_config(config.sentence_config))
        self.language_model: Any = language_model
        self.image_model: Any = image_model
        self.sentence_model: Any = sentence_model
        self.prompt: Any = language_model and PromptReader(
            config,
            embedding_size=language_model.get_input_embeddings().embedding_dim,
            feature_size=language_model.get_output_embeddings().weight.shape[1],
            image_size=0 if image_model is None else image_feature_size(image_model),
        )
        self.sentence: Any = sentence_model and SentenceReader(
            len(config.labels), config.sentence_config.hidden_size, config.sentence_pooling
        )
        self.calibration = Calibration(len(config.labels))
        self.retokenizer: Retokenizer | None = None
        self.processor: Any = None
        self.fit_reports: Any = None
        self.edited_card: str | None = None
        self.card_metadata: dict[str, Any] = {}
        self.published_checksums: list[int] | None = None
        self.active_adapter, self.resting_adapters = "default", {}
        self.post_init()
        for encoder in self.encoders.values():
            if config.lora_rank and not has_lora(encoder):
                add_lora(encoder, config.lora_rank, config.lora_alpha)
        self.freeze_untrained()

    @property
    def readers(self) -> dict[str, Reader]:
        """By name, from the cheapest to the dearest."""
        return {name: getattr(self, name) for name in self.config.encoder_configs}

    @property
    def encoders(self) -> dict[str, Any]:
        """Each reader's text encoder, by the reader's name."""
        return {name: getattr(self, ENCODERS[name]) for name in self.config.encoder_configs}

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:  # type: ignore[override]
        migrate_tensors(state_dict, prefix)  # Trainer resumes from a checkpoint's tensors, without `from_pretrained`.
        super()._load_from_state_dict(state_dict, prefix, *args)

    def init_weights(self) -> None:
        """Every part is initialised where it is built; doing it again would erase loaded weights and zero starts."""

    def _init_weights(self, module: nn.Module) -> None:
        """A checkpoint with a missing tensor is refused, so there is nothing to fill in."""

    def get_input_embeddings(self) -> Any:
        return (self.language_model or self.sentence_model).get_input_embeddings()

    def freeze_untrained(self) -> None:
        """Sets `requires_grad` as `config.tuning` says."""
        tuning = self.config.tuning
        for name, encoder in self.encoders.items():
            self.readers[name].requires_grad_(True)
            for key, parameter in encoder.named_parameters():
                parameter.requires_grad_(tuning == "full" or (tuning == "lora" and is_lora(key)))
        # The verbalizer replaces the LM's last layer, and a parameter with no gradient stalls distributed training.
        for parameter in self.language_model.get_output_embeddings().parameters() if self.prompt else ():
            if parameter is not self.get_input_embeddings().weight:
                parameter.requires_grad_(False)
        if self.image_model is not None:
            self.image_model.requires_grad_(self.config.train_image_backbone)
        # Trainer reads this to tell a light checkpoint from one that lacks tensors.
        omitted = self.all_tied_weights_keys if tuning == "full" else self.state_dict().keys() - light_keys(self)
        self._keys_to_ignore_on_save = set(omitted)

    def train(self, mode: bool = True) -> "FewPromptModel":
        super().train(mode)
        if self.image_model is not None:
            self.image_model.eval()  # A few dozen photos must not move BatchNorm's statistics.
        return self

    def encode_images(self, pixel_values: Tensor) -> Tensor:
        """The image backbone's pooled features, `[batch, features]`."""
        with own_precision(pixel_values.device, self.dtype):
            features = self.image_model.timm_model(pixel_values.to(self.image_model.dtype))
        return features.float() if features.dtype == torch.float16 else features  # The caller's autocast may be on.

    def fill_template(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        pixel_values: Tensor | None = None,
        image_mask: Tensor | None = None,
        image_features: Tensor | None = None,
    ) -> tuple[Layout, Tensor | None]:
        """The prompt reader's inputs: the layout, and the photos' features."""
        if image_features is None and pixel_values is not None:
            image_features = self.encode_images(pixel_values)
        has_image = torch.full_like(input_ids[:, 0], int(image_features is not None)) != 0
        if image_mask is not None:
            has_image = has_image & (image_mask != 0)
        return lay_out(self.config, input_ids, self._real_tokens(input_ids, attention_mask), has_image), image_features

    def _real_tokens(self, input_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
        return input_ids != self.config.token_ids["pad"] if attention_mask is None else attention_mask != 0

    def sentence_inputs(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> dict[str, Tensor]:
        """The same rows in the sentence encoder's vocabulary."""
        if self.retokenizer is None:
            raise FewPromptError("This model was built with no tokenizers, so forward needs sentence_input_ids.")
        return self.retokenizer(input_ids, self._real_tokens(input_ids, attention_mask))

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        pixel_values: Tensor | None = None,
        image_mask: Tensor | None = None,
        image_features: Tensor | None = None,
        labels: Tensor | None = None,
        output_masks: bool = False,
        return_dict: bool | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        sentence_input_ids: Tensor | None = None,
        sentence_attention_mask: Tensor | None = None,
        reader: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """Scores a batch.

        Args:
            input_ids: `[batch, tokens]`: plain texts, or (text, aspect) pairs. The template is added here.
            token_type_ids: Ignored; the separator tells the aspect from the text.
            pixel_values: `[batch, 3, height, width]`.
            image_mask: `[batch]`, 0 for a row with no photo.
            image_features: `[batch, features]` from `encode_images`, in place of `pixel_values`.
            labels: `[batch]` ids. The loss is the cross-entropy, averaged over rows and masks.
            output_hidden_states, output_attentions: The dearest reader's: for the prompt reader, over the positions
                of the filled template.
            sentence_input_ids, sentence_attention_mask: The sentence encoder's ids. By default, made from `input_ids`.
            reader: `"sentence"` or `"prompt"`, for that reader's scores alone.
        """
        refuse_arguments("forward", kwargs, accepted=["num_items_in_batch"])
        if input_ids is None:
            raise FewPromptError("forward needs input_ids, around which it builds the template.")
        problem = self.config.problem
        if labels is not None:
            problem.check_targets(labels, len(input_ids))
        require_choice("reader", reader, (None, *self.readers))
        if self.image_model is None:
            photos = {"pixel_values": pixel_values, "image_features": image_features}
            refuse_arguments("A model that reads no photos", photos)
        if self.sentence is None:
            refuse_arguments("A model with no sentence reader", {"sentence_input_ids": sentence_input_ids})
        asked = {"output_hidden_states": output_hidden_states, "output_attentions": output_attentions}
        outputs = {name: getattr(self.config, name) if value is None else value for name, value in asked.items()}
        readings: list[Reading] = []
        with own_precision(input_ids.device, self.dtype):
            if self.sentence is not None and reader != "prompt":
                if sentence_input_ids is None:
                    sentence_input_ids, sentence_attention_mask = self.sentence_inputs(
                        input_ids, attention_mask
                    ).values()
                elif sentence_attention_mask is None:
                    raise FewPromptError("sentence_input_ids needs sentence_attention_mask.")
                readings.append(
                    self.sentence(self.sentence_model, sentence_input_ids, sentence_attention_mask, **outputs)
                )
            if self.prompt is not None and reader != "sentence":
                filled = self.fill_template(input_ids, attention_mask, pixel_values, image_mask, image_features)
                readings.append(self.prompt(self.language_model, *filled, **outputs))
        features, scores, encoded = readings.pop()
        scores = sum((reading.scores for reading in readings), scores)
        takes_best = self.config.mask_fusion == "best" and reader != "sentence"
        mask_logits = self.calibration(scores)
        loss = None if labels is None else problem.loss(mask_logits, labels)
        output = FewPromptOutput(
            loss=loss,  # type: ignore[arg-type]
            logits=self.calibration(scores[:, self.config.best_mask] if takes_best else problem.fuse(scores)),
            hidden_states=encoded.hidden_states,
            attentions=encoded.attentions,
            mask_logits=mask_logits if output_masks else None,
            mask_features=features if output_masks else None,
        )
        return output.to_tuple() if return_dict is False else output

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
    ) -> "FewPromptModel":
        """A new model on published backbones. It classifies zero-shot, and is ready to train.

        Args:
            backbone: A masked LM's Hub id or folder, or a sentence encoder's for a model with that reader alone.
            labels: The label names, in the order of the logits.
            method: `auto`, `pet`, `p-tuning`, `aprd`, `pvlm` or `hybrid`.
            image_backbone: A timm model. Giving one, or `image=True`, selects the method's template with photos.
            dropout: The encoders' dropout; by default their own, or 0.01 if they have none.
            sentence_backbone: A sentence encoder, to read beside the masked LM.
            **settings: `aspect=True` for the method's template with an aspect; `template`, `label_words`,
                `label_map`, `language`, `tuning` and any other `FewPromptConfig` field; Hub options such as `token`.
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
        settings.setdefault("image", image_backbone is not None)
        config = describe_task(tokenizer, text_config, labels, method, **settings)
        for part in config.encoder_configs.values():
            part._attn_implementation = attention
        language_model = text_config and load_masked_lm(source, config.text_config, **hub_options)
        return cls.assemble(config, tokenizer, language_model, image_backbone, **hub_options)

    @classmethod
    def assemble(
        cls,
        config: FewPromptConfig,
        tokenizer: Any,
        language_model: Any,
        image_backbone: str | Path | None = None,
        image_model: Any = None,
        sentence_model: Any = None,
        sentence_tokenizer: Any = None,
        **hub_options: Any,
    ) -> "FewPromptModel":
        """Puts fresh readers on a loaded LM. Any other backbone that the config needs is loaded, unless it is given."""
        if config.sentence_backbone is not None and sentence_model is None:
            sentence_model = load_sentence_encoder(config.sentence_backbone, config.sentence_config, **hub_options)
            sentence_tokenizer = load_sentence_tokenizer(config.sentence_backbone, **hub_options)
        if config.parsed_template.count("image") and image_model is None:
            config.image_backbone = locate(image_backbone_id(image_backbone or DEFAULT_IMAGE_BACKBONE), **hub_options)
            config.vision_config = load_vision_config(config.image_backbone, **hub_options)
            image_model = load_image_backbone(config.image_backbone, config.vision_config, **hub_options)
        elif image_backbone is not None:
            raise FewPromptError(
                f"An image backbone is given, but the template {config.template!r} has no {{image:n}}."
            )
        model = cls(config, language_model, image_model, sentence_model)
        model.processor = build_processor(config, tokenizer)
        model.published_checksums = frozen_checksums(model)
        if model.prompt is not None:
            model.set_label_words(config.label_words)
        if model.sentence is not None:
            model.retokenizer = build_retokenizer(config, tokenizer, sentence_tokenizer)
            names = [meaning_of(label, config.label_map) for label in config.labels]
            with model.evaluating("fp32"):
                features = model.sentence(sentence_model, *model.retokenizer.encode(names).values()).features[:, 0]
            model.sentence.start_from_names(features, torch.tensor(list(map(bool, names))))
        return model.eval()

    def set_label_words(self, label_words: Mapping[str, Sequence[str]]) -> None:
        """Restarts the prompt reader's vectors from these words. A label with none starts midway between the others."""
        words = {label: list(label_words.get(label, [])) for label in self.config.labels}
        weight, bias = label_vectors(self.processor.tokenizer, self.language_model.get_output_embeddings(), words)
        named = torch.tensor([bool(options) for options in words.values()])
        if named.any():
            weight[~named], bias[~named] = weight[named].mean(0), bias[named].mean()
        self.prompt.verbalizer.assign(weight, bias)
        self.config.label_words = words

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Loads a light or a full checkpoint, with its processor. One that is not whole is refused.

        `backbone`, `sentence_backbone` and `image_backbone` say where a light checkpoint's backbones have moved to.
        """
        if args:
            raise FewPromptError("from_pretrained takes one positional argument: the checkpoint.")
        if pretrained_model_name_or_path is None:
            raise FewPromptError("from_pretrained needs a checkpoint's folder or Hub id, and takes no state_dict.")
        location = cls.resolve_name(pretrained_model_name_or_path)
        kwargs = online_or_cached(location, kwargs)
        config = kwargs.pop("config", None)
        if (whole := whole_model_in(Path(location))) != Path(location):
            location, config = str(whole), None
        wants_report = kwargs.pop("output_loading_info", False)
        if config is None or isinstance(config, str | Path):
            config = cls.read_config(str(config or location), kwargs)
        config = copy.deepcopy(config)
        kwargs = apply_arguments(config, kwargs)
        if config.checkpoint_kind == "light":
            model = load_light(cls, location, config, kwargs)
        else:
            options = {**kwargs, "output_loading_info": True, "ignore_mismatched_sizes": True, "use_safetensors": True}
            try:
                with quiet_transformers():
                    loaded: Any = super().from_pretrained(
                        location, config=config, key_mapping=RENAMED_TENSORS, **options
                    )
            except SafetensorError as error:
                raise FewPromptError(f"The checkpoint {location!r} is damaged: {first_line(error)}") from error
            model, report = loaded
            misshapen = [entry[0] for entry in report["mismatched_keys"]]
            missing = set(report["missing_keys"])
            if missing == ADDED_TENSORS and saved_format(location, kwargs) == 1:
                model.calibration.bias.zero_()
                missing.clear()
            refuse_keys(location, missing=missing, misshapen=misshapen, unexpected=report["unexpected_keys"])
            model.freeze_untrained()
        tokenizer = checkpoint_tokenizer(location, config, kwargs)
        model.processor = None if tokenizer is None else build_processor(config, tokenizer)
        if model.sentence is not None and tokenizer is not None:
            model.retokenizer = build_retokenizer(
                config, tokenizer, checkpoint_sentence_tokenizer(location, config, kwargs)
            )
        card = checkpoint_card(location, kwargs)
        model.edited_card, model.card_metadata = card if is_edited(card) else None, users_metadata(card)
        model.config.name_or_path = model.name_or_path = str(pretrained_model_name_or_path)
        faults = ("missing_keys", "unexpected_keys", "mismatched_keys", "error_msgs")
        clean_report: dict[str, list[str]] = {fault: [] for fault in faults}
        return (model.eval(), clean_report) if wants_report else model.eval()

    @classmethod
    def read_config(cls, location: str, options: Mapping[str, Any] | None = None) -> FewPromptConfig:
        """A checkpoint's config as it was saved. Of `options`, it uses those for the Hub."""
        hub_options = online_or_cached(location, pick(options or {}, HUB_OPTIONS))
        try:
            fields, _ = FewPromptConfig.get_config_dict(location, **hub_options)
        except OSError as error:
            if hub_options.get("local_files_only") and not Path(location).exists():
                raise not_cached(location) from error
            raise
        if fields.get("model_type") != FewPromptConfig.model_type:
            raise FewPromptError(f"{location!r} is not an hf_fewprompt checkpoint.")
        return FewPromptConfig(**fields)

    def save_pretrained(  # type: ignore[override]
        self,
        save_directory: str | Path,
        is_main_process: bool = True,
        state_dict: Mapping[str, Tensor] | None = None,
        push_to_hub: bool = False,
        max_shard_size: int | str | None = None,
        **kwargs: Any,
    ) -> None:
        """Writes weights, config, code, tokenizer, processor and card: light if the backbones are unchanged.

        With `push_to_hub`, `kwargs` are that method's arguments.
        """
        if kwargs.pop("safe_serialization", True) is False:
            raise FewPromptError("safe_serialization=False is not supported: a checkpoint holds no pickle.")
        for name in ("save_peft_format", "save_original_format"):
            kwargs.pop(name, None)  # There is one format, which meets either value.
        push_arguments = inspect.signature(self.push_to_hub).parameters
        if push_to_hub:
            refuse_arguments("save_pretrained", kwargs, push_arguments)
            refuse_arguments("save_pretrained with push_to_hub", {"state_dict": state_dict})
        else:
            refuse_arguments("save_pretrained without push_to_hub", kwargs, accepted=["token"])
        if is_main_process:
            require_one_shard(self, max_shard_size)
            write_checkpoint(self, Path(save_directory), state_dict=state_dict)
            if push_to_hub:
                self.push_to_hub(kwargs.pop("repo_id", None) or Path(save_directory).resolve().name, **kwargs)

    def merge_and_unload(self, overwrite: bool = False) -> "FewPromptModel":
        """Folds LoRA into the encoders, in place. The model is then faster, and saves as a full checkpoint.

        `overwrite` spares the memory for a copy of the weights, for a backbone that no other model or adapter shares.
        """
        for name, encoder in self.encoders.items():
            setattr(self, ENCODERS[name], without_lora(encoder, merge=True, overwrite=overwrite))
        self.config.lora_rank, self.config.tuning, self.published_checksums = 0, "full", None
        self.freeze_untrained()
        return self

    def push_to_hub(  # type: ignore[override]
        self,
        repo_id: str,
        commit_message: str | None = None,
        private: bool | None = None,
        token: str | bool | None = None,
        revision: str | None = None,
        create_pr: bool = False,
        merge: bool = False,
        commit_description: str | None = None,
        tags: Sequence[str] | None = None,
        max_shard_size: int | str | None = None,
        **unsupported: object,
    ) -> CommitInfo:
        """Publishes a complete repository in one commit. `merge` publishes it as a full checkpoint."""
        refuse_arguments("push_to_hub", unsupported)
        model = self
        if merge:
            frozen = {id(tensor): tensor for tensor in self.parameters()}
            model = copy.deepcopy(self, frozen).merge_and_unload()
            self.freeze_untrained()  # The copy shares this model's tensors, and has just unfrozen them.
        check_publishable(model)
        require_one_shard(model, max_shard_size)
        metadata = joined(self.card_metadata, {"tags": self.model_tags}, {"tags": tags})
        write_files = partial(write_checkpoint, model)
        return publish(
            write_files, repo_id, commit_message, private, token, revision, create_pr, commit_description, metadata
        )

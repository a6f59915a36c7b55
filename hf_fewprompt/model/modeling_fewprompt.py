"""A classifier whose readers each score a row, and whose calibration turns their sum into logits."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForMaskedLM, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput, SequenceClassifierOutput

from .adapters import NamedAdapters
from .aspect_finder import AspectFinder
from .assembling import Assembling
from .calibration import Calibration
from .checkpointing import Checkpointing
from .configuration_fewprompt import FewPromptConfig
from .convenience import Predicting
from .errors import FewPromptError, refuse_arguments, require_choice
from .hardware import own_precision
from .image_backbones import image_feature_size, pooled_features
from .layout import Layout, lay_out, windows_for
from .lora import add_lora, has_lora, is_lora, without_lora
from .migration import migrate_tensors
from .photo import PhotoReader
from .pipeline_aspects import AspectFindingPipeline  # noqa: F401
from .pipeline_fewprompt import FewPromptPipeline  # noqa: F401  (Only imported files travel with a checkpoint.)
from .pooling import Batch, read_windows, windows_of
from .prompt import PromptReader
from .readers import ENCODERS, Reader, Reading
from .retokenizing import Retokenizer
from .saving import light_keys
from .sentence import SentenceReader
from .sentence_backbones import without_pooler


@dataclass
class FewPromptOutput(SequenceClassifierOutput):
    """`logits` is `[batch, labels]`. With `output_masks=True`, each mask's logits and the features behind them."""

    mask_logits: Tensor | None = None
    mask_features: Tensor | None = None


class FewPromptModel(Assembling, Checkpointing, Predicting, NamedAdapters, PreTrainedModel):  # type: ignore[misc]
    """A few-shot sequence classifier. Make one with `from_backbone` or `from_pretrained`."""

    config_class = FewPromptConfig
    config: FewPromptConfig
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    # The loss is a mean, so Trainer must divide it by the accumulation steps.
    accepts_loss_kwargs = False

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
        self.sentence: Any = sentence_model and SentenceReader(config)
        self.photo: Any = None
        if "photo" in config.reader_names:
            self.photo = PhotoReader(len(config.labels), image_feature_size(image_model))
        self.finder: Any = None
        if config.finder_layers:
            self.finder = AspectFinder(config.finder_layers, (config.text_config or config.sentence_config).hidden_size)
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
        return {name: getattr(self, name) for name in self.config.reader_names}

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
            for key, parameter in self.readers[name].named_parameters():
                parameter.requires_grad_(not key.startswith("finer."))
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
            features = pooled_features(self.image_model, pixel_values.to(self.image_model.dtype))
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
        if self.photo is not None:
            pixel_values = image_features = None
        image_features, has_image = self._photos(input_ids, pixel_values, image_mask, image_features)
        return lay_out(self.config, input_ids, self._real_tokens(input_ids, attention_mask), has_image), image_features

    def _photos(
        self, input_ids: Tensor, pixel_values: Tensor | None, image_mask: Tensor | None, image_features: Tensor | None
    ) -> tuple[Tensor | None, Tensor]:
        """The photos' features, and which rows have one."""
        if image_features is None and pixel_values is not None:
            image_features = self.encode_images(pixel_values)
        has_image = torch.full_like(input_ids[:, 0], int(image_features is not None)) != 0
        return image_features, has_image if image_mask is None else has_image & (image_mask != 0)

    def _has_text(self, input_ids: Tensor, real: Tensor) -> Tensor:
        tokens = self.config.token_ids
        before_separator = (real & (input_ids == tokens["sep"])).long().cumsum(1) == 0
        return (real & before_separator & (input_ids != tokens["start"])).long().sum(1) > 0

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
            input_ids: `[batch, tokens]`: plain texts, or pairs whose second is an aspect or a text. The template is
                added here, and a long text is read in windows.
            token_type_ids: Ignored; the separator tells the aspect from the text.
            pixel_values: `[batch, 3, height, width]`.
            image_mask: `[batch]`, 0 for a row with no photo.
            image_features: `[batch, features]` from `encode_images`, in place of `pixel_values`.
            labels: `[batch]` ids, or with several labels `[batch, labels]` of 0 and 1. The loss is the mean
                cross-entropy.
            output_hidden_states, output_attentions: The dearest text reader's: for the prompt reader, over the
                positions of the filled template.
            sentence_input_ids, sentence_attention_mask: The sentence encoder's ids. By default, made from `input_ids`.
            reader: `"sentence"`, `"prompt"` or `"photo"`, for that reader's scores alone.
        """
        refuse_arguments("forward", kwargs, accepted=["num_items_in_batch"])
        if input_ids is None:
            raise FewPromptError("forward needs input_ids, around which it builds the template.")
        config, problem = self.config, self.config.problem
        if labels is not None:
            problem.check_targets(labels, len(input_ids), len(config.labels))
        require_choice("reader", reader, (None, *self.readers))
        if self.image_model is None:
            photos = {"pixel_values": pixel_values, "image_features": image_features}
            refuse_arguments("A model that reads no photos", photos)
        if self.sentence is None:
            refuse_arguments("A model with no sentence reader", {"sentence_input_ids": sentence_input_ids})
        if sentence_input_ids is not None and sentence_attention_mask is None:
            raise FewPromptError("sentence_input_ids needs sentence_attention_mask.")
        asked = {"output_hidden_states": output_hidden_states, "output_attentions": output_attentions}
        outputs = {name: getattr(config, name) if value is None else value for name, value in asked.items()}
        if self.photo is not None and reader not in (None, "photo"):
            pixel_values = image_features = None
        image_features, has_image = self._photos(input_ids, pixel_values, image_mask, image_features)
        given = {
            "input_ids": input_ids,
            "attention_mask": self._real_tokens(input_ids, attention_mask),
            "image_mask": has_image,
            "image_features": image_features,
            "sentence_input_ids": sentence_input_ids,
            "sentence_attention_mask": sentence_attention_mask,
        }
        batch, windows = {name: tensor for name, tensor in given.items() if tensor is not None}, windows_for(config)
        if (by_row := windows_of(batch, windows)) is None:
            logits, mask_logits, features, encoded = self._read(batch, reader, outputs)
        else:
            refuse_arguments("A text that is read in windows", {"sentence_input_ids": sentence_input_ids, **outputs})
            logits, mask_logits, features = read_windows(
                lambda part: self._read(part, reader, outputs)[:3],
                batch,
                by_row,
                config.token_ids["pad"],
                problem,
                windows.background,
            )
            encoded = BaseModelOutput()
        output = FewPromptOutput(
            loss=None if labels is None else problem.loss(mask_logits, labels),  # type: ignore[arg-type]
            logits=logits,  # type: ignore[arg-type]
            hidden_states=encoded.hidden_states,
            attentions=encoded.attentions,
            mask_logits=mask_logits if output_masks else None,
            mask_features=features if output_masks else None,
        )
        return output.to_tuple() if return_dict is False else output

    def _read(
        self, batch: Batch, reader: str | None, outputs: dict[str, bool]
    ) -> tuple[Tensor, Tensor, Tensor, BaseModelOutput]:
        """For rows that fit: the logits, each mask's logits, and the dearest text reader's features and states."""
        tokens, has_image = (batch["input_ids"], batch["attention_mask"]), batch["image_mask"]
        readings: list[Reading] = []
        with own_precision(has_image.device, self.dtype):
            if self.sentence is not None and reader in (None, "sentence"):
                own = batch if "sentence_input_ids" in batch else self.sentence_inputs(*tokens)
                ids, real = own["sentence_input_ids"], own["sentence_attention_mask"]
                readings.append(self.sentence(self.sentence_model, ids, real, **outputs))
            if self.prompt is not None and reader in (None, "prompt"):
                filled = self.fill_template(*tokens, None, has_image, batch.get("image_features"))
                readings.append(self.prompt(self.language_model, *filled, **outputs))
            if self.photo is not None and reader in (None, "photo"):
                # What the text readers make of an empty text must not outvote the photo.
                is_read = (self._has_text(*tokens) | ~has_image)[:, None, None]
                readings = [reading._replace(scores=reading.scores * is_read) for reading in readings]
                readings.insert(0, self.photo(batch.get("image_features"), has_image))
        features, scores, encoded = readings.pop()
        scores = sum((reading.scores for reading in readings), scores)
        takes_best = self.config.mask_fusion == "best" and reader in (None, "prompt")
        fused = scores[:, self.config.best_mask] if takes_best else self.config.problem.fuse(scores)
        return self.calibration(fused), self.calibration(scores), features, encoded

    def merge_and_unload(self, overwrite: bool = False) -> "FewPromptModel":
        """Folds LoRA into the encoders, in place. The model is then faster, and saves as a full checkpoint.

        `overwrite` spares the memory for a copy of the weights, for a backbone that no other model or adapter shares.
        """
        for name, encoder in self.encoders.items():
            setattr(self, ENCODERS[name], without_lora(encoder, merge=True, overwrite=overwrite))
        self.config.lora_rank, self.config.tuning, self.published_checksums = 0, "full", None
        self.freeze_untrained()
        return self

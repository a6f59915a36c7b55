"""A classifier whose readers each score a row, and whose calibration turns their sum into logits."""

from dataclasses import dataclass
from functools import partial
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
from .errors import FewPromptError, listed, refuse_arguments, require_choice
from .facts import ENCODERS, windows_for
from .image_backbones import image_feature_size
from .long_rows import read_windows
from .lora import add_lora, has_lora, is_lora, without_lora
from .migration import migrate_tensors
from .novelty import Novelty
from .photo import PhotoReader
from .pipeline_aspects import AspectFindingPipeline  # noqa: F401
from .pipeline_fewprompt import FewPromptPipeline  # noqa: F401  (Only imported files travel with a checkpoint.)
from .pooling import window_batches
from .prompt import PromptReader
from .readers import Reader
from .retokenizing import Retokenizer
from .rows import roles_read
from .saving import light_keys
from .scoring import Scored, Scoring
from .sentence import SentenceReader
from .sentence_backbones import without_pooler
from .stopping import PATIENCE


@dataclass
class FewPromptOutput(SequenceClassifierOutput):
    """`logits` is `[batch, labels]`. With `output_masks=True`, each mask's logits and the features behind them."""

    mask_logits: Tensor | None = None
    mask_features: Tensor | None = None
    novelty: Tensor | None = None
    depth: Tensor | None = None


class FewPromptModel(Assembling, Checkpointing, Scoring, Predicting, NamedAdapters, PreTrainedModel):  # type: ignore[misc]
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
        self.novelty: Any = None
        if config.novelty_groups:
            self.novelty = Novelty(config.novelty_groups, next(iter(config.encoder_configs.values())).hidden_size)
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

    def __getstate__(self) -> dict[str, Any]:
        """transformers gathers hidden states with hooks that cannot be pickled, and adds them again when needed."""
        for module in self.modules():
            vars(module).pop("_output_capturing_hooks_installed", None)
            for key in [key for key, hook in module._forward_hooks.items() if "output_capturing_hook" in repr(hook)]:
                del module._forward_hooks[key]
        return super().__getstate__()

    def __repr__(self) -> str:
        config = self.config
        sources = {"sentence": config.sentence_backbone, "prompt": config.backbone, "photo": config.image_backbone}
        readers = (f"{name} ({sources[name]['name']})" if sources[name] else name for name in self.readers)  # type: ignore[index]
        trained = sum(parameter.numel() for parameter in self.parameters() if parameter.requires_grad)
        facts = {
            "labels": listed(config.labels, 8) + ", any number for a row" * config.is_multi_label,
            "reads": ", ".join(roles_read(config.reads_aspects, config.reads_pairs, self.image_model is not None)),
            "finds": "aspects" if self.finder is not None else None,
            "readers": ", ".join(readers),
            "template": config.template and repr(config.template),
            "parameters": f"{self.num_parameters():,}, of which {trained:,} train ({config.tuning})",
        }
        return "\n".join(
            [f"{type(self).__name__}(", *(f"  {name}: {fact}" for name, fact in facts.items() if fact), ")"]
        )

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
        output_novelty: bool = False,
        effort: str | None = None,
        output_depth: bool = False,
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
            output_novelty: Adds `novelty`, `[batch, 1]`, which is above 0 for a row that is unlike the examples.
            effort: In place of the config's. Training, and asking for masks, states or attentions, use every reader.
            output_depth: Adds `depth`, `[batch, 1]`: how many readers read each row.
        """
        refuse_arguments("forward", kwargs, accepted=["num_items_in_batch"])
        if input_ids is None:
            raise FewPromptError("forward needs input_ids, around which it builds the template.")
        config, problem = self.config, self.config.problem
        if labels is not None:
            problem.check_targets(labels, len(input_ids), len(config.labels))
        require_choice("reader", reader, (None, *self.readers))
        require_choice("effort", effort, (None, *PATIENCE))
        if self.image_model is None:
            photos = {"pixel_values": pixel_values, "image_features": image_features}
            refuse_arguments("A model that reads no photos", photos)
        if self.sentence is None:
            refuse_arguments("A model with no sentence reader", {"sentence_input_ids": sentence_input_ids})
        if sentence_input_ids is not None and sentence_attention_mask is None:
            raise FewPromptError("sentence_input_ids needs sentence_attention_mask.")
        asked = {"output_hidden_states": output_hidden_states, "output_attentions": output_attentions}
        outputs = {name: getattr(config, name) if value is None else value for name, value in asked.items()}
        reads_all = self.training or reader is not None or output_masks or any(outputs.values())
        if reads_all and effort not in (None, "high"):
            raise FewPromptError(f"effort={effort!r} cannot go with training, a reader, masks, states or attentions.")
        if self.training and torch.is_grad_enabled():
            self._forget_thresholds()
        batch = {"input_ids": input_ids, "attention_mask": self._real_tokens(input_ids, attention_mask)}
        windows = windows_for(config)
        # A traced graph reads one window.
        parts = None if torch.jit.is_tracing() else window_batches(batch, windows, config.token_ids["pad"])
        if self.photo is not None and reader not in (None, "photo"):
            pixel_values = image_features = None
        if self.photo is not None and not reads_all and parts is None and image_features is None:
            has_image = self.has_image(input_ids, pixel_values is not None, image_mask)  # Encoded only if needed.
        else:
            image_features, has_image = self._photos(input_ids, pixel_values, image_mask, image_features)
            pixel_values = None
        given = {
            "image_mask": has_image,
            "pixel_values": pixel_values,
            "image_features": image_features,
            "sentence_input_ids": sentence_input_ids,
            "sentence_attention_mask": sentence_attention_mask,
        }
        batch.update({name: tensor for name, tensor in given.items() if tensor is not None})
        patience = None if reads_all else PATIENCE[effort or config.effort]
        score = partial(self._score, reader=reader, patience=patience, outputs=outputs, novelty=output_novelty)
        if parts is None:
            scored = score(batch)
        else:
            refuse_arguments("A text that is read in windows", {"sentence_input_ids": sentence_input_ids, **outputs})
            pooled = read_windows(lambda part: score(part)[:-1], batch, parts, problem, windows.background)
            scored = Scored(*pooled, BaseModelOutput())  # type: ignore[call-arg, arg-type]
        output = FewPromptOutput(
            loss=None if labels is None else problem.loss(scored.mask_logits, labels),  # type: ignore[arg-type]
            logits=scored.logits,  # type: ignore[arg-type]
            hidden_states=scored.encoded.hidden_states if outputs["output_hidden_states"] else None,
            attentions=scored.encoded.attentions,
            mask_logits=scored.mask_logits if output_masks else None,
            mask_features=scored.features if output_masks else None,
            novelty=scored.novelty if output_novelty else None,
            depth=scored.depth if output_depth else None,
        )
        return output.to_tuple() if return_dict is False else output

    def _forget_thresholds(self) -> None:
        """Training moves the scores and the features on which they were measured."""
        self.config.stop_margin = self.config.photo_reach = None
        if self.config.tuning != "prompt":
            self.config.novelty_threshold = None

    def merge_and_unload(self, overwrite: bool = False) -> "FewPromptModel":
        """Folds LoRA into the encoders, in place. The model is then faster, and saves as a full checkpoint.

        `overwrite` spares the memory for a copy of the weights, for a backbone that no other model or adapter shares.
        """
        for name, encoder in self.encoders.items():
            setattr(self, ENCODERS[name], without_lora(encoder, merge=True, overwrite=overwrite))
        self.config.lora_rank, self.config.tuning, self.published_checksums = 0, "full", None
        self.freeze_untrained()
        return self

"""A classifier whose readers each score a row, and whose calibration turns their sum into logits."""

import contextlib
import copy
import inspect
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

import numpy as np
import torch
from huggingface_hub import CommitInfo, split_torch_state_dict_into_shards
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerFast
from transformers.modeling_outputs import BaseModelOutput, SequenceClassifierOutput

from .aspect_finder import AspectFinder, pieces_of
from .backbones import BACKBONES, HUB_OPTIONS, Options, online_or_cached, optional_file, pick, quiet_transformers
from .card_edits import CARD, is_edited, joined, read_card, replace_card, stamped, users_metadata
from .cascade import Calibration, Cascade, Scored, for_every_row, read_windows
from .checkpoints import (
    apply_arguments,
    as_saved,
    check_publishable,
    checkpoint_sentence_tokenizer,
    checkpoint_tokenizer,
    light_keys,
    load_backbones,
    load_light,
    local_backbones,
    read_weights,
    refuse_keys,
    save_tokenizer,
    write_network,
)
from .configuration_fewprompt import FewPromptConfig
from .encoding import CHARACTERS_PER_TOKEN, Arrays, Retokenizer, window_batches
from .errors import FewPromptError, not_cached, refuse_arguments, require_choice
from .lora import add_lora, has_lora, is_lora, without_lora
from .novelty import Novelty
from .pipeline_fewprompt import FewPromptPipeline  # noqa: F401  (Only imported files travel with a checkpoint.)
from .predictor import Answer, BatchScorer, Found, Predictor, Scores
from .processing_fewprompt import FewPromptProcessor
from .prompt_layout import Batch
from .publishing import publish, refuse_public_destination
from .readers import PhotoReader, PromptReader, Reader, SentenceReader, encode_images
from .rows import Rows, cannot_read, read_rows
from .safe_folder import PROCESSOR, SENTENCE_TOKENIZER, replacing_files, whole_model_in
from .task_spec import PATIENCE, Effort

READERS = (SentenceReader, PromptReader, PhotoReader)  # From the fastest to the slowest.


class ForwardOptions(TypedDict, total=False):
    """The further arguments of `FewPromptModel.forward`."""

    output_hidden_states: bool | None  # The slowest text reader's: for the prompt reader, over the filled template.
    output_attentions: bool | None
    output_masks: bool  # Adds `mask_logits` and `mask_features`, for each mask.
    output_novelty: bool  # Adds `novelty`, `[batch, 1]`, which is above 0 for a row that is out of scope.
    output_depth: bool  # Adds `depth`, `[batch, 1]`: how many readers read each row.
    return_dict: bool | None
    image_features: Tensor | None  # From `encode_images`, in place of `pixel_values`.
    sentence_input_ids: Tensor | None  # By default they are made from `input_ids`.
    sentence_attention_mask: Tensor | None
    token_type_ids: Tensor | None  # Not needed: the separator tells the aspect from the text.
    num_items_in_batch: object  # Not needed: the loss is a mean.


@dataclass
class FewPromptOutput(SequenceClassifierOutput):
    """`logits` is `[batch, labels]`. `ForwardOptions` says how to ask for the other fields."""

    mask_logits: Tensor | None = None
    mask_features: Tensor | None = None
    novelty: Tensor | None = None
    depth: Tensor | None = None


class FewPromptModel(PreTrainedModel):
    """A few-shot sequence classifier, with all that loading, predicting, training and saving need."""

    config_class = FewPromptConfig
    config: FewPromptConfig
    processor_class = FewPromptProcessor
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    # The loss is a mean, so Trainer must divide it by the accumulation steps.
    accepts_loss_kwargs = False

    language_model: Any
    sentence_model: Any
    image_model: Any
    sentence: Any
    prompt: Any
    photo: Any

    def __init__(self, config: FewPromptConfig, **backbones: PreTrainedModel | None) -> None:
        """Backbones that are not given, by their attributes, are built from the config with random weights."""
        parts = [getattr(config, kind.config_field) for kind in BACKBONES]
        requested_attention = [part and part._attn_implementation for part in parts]
        super().__init__(config)
        for kind, part, attention in zip(BACKBONES, parts, requested_attention, strict=True):
            if part is not None:
                part._attn_implementation = attention  # Not this model's default kernel, which some families lack.
            backbones[kind.attribute] = part and (backbones.get(kind.attribute) or kind.build(part))
            setattr(self, kind.attribute, backbones[kind.attribute])
        for reader in READERS:
            setattr(self, reader.name, reader(config, backbones) if reader.is_in(config) else None)
        self.finder: Any = AspectFinder(config) if config.finder_layers else None
        self.novelty: Any = Novelty(config) if config.novelty_groups else None
        self.calibration = Calibration(len(config.labels))
        self.processor: Any = None
        self.edited_card: str | None = None
        self.card_metadata: dict[str, Any] = {}
        self.published_checksums: list[int] | None = None  # type: ignore[assignment]
        self.post_init()
        for encoder in self.encoders.values():
            if config.lora_rank and not has_lora(encoder):
                add_lora(encoder, config.lora_rank, config.lora_alpha)
        self.freeze_untrained()

    @property
    def readers(self) -> dict[str, Reader]:
        """By name, from the fastest to the slowest."""
        return {kind.name: reader for kind in READERS if (reader := getattr(self, kind.name)) is not None}

    @property
    def encoders(self) -> dict[str, PreTrainedModel]:
        """The encoder of each reader of texts, by the reader's name."""
        readers = self.readers.values()
        return {reader.name: getattr(self, reader.backbone.attribute) for reader in readers if reader.reads == "text"}

    def init_weights(self) -> None:
        """Every part is initialised where it is built; doing it again would erase loaded weights and zero starts."""

    def _init_weights(self, module: nn.Module) -> None:
        """A checkpoint with a missing tensor is refused, so there is nothing to fill in."""

    def get_input_embeddings(self) -> Any:
        return (self.language_model or self.sentence_model).get_input_embeddings()

    def set_tokenizers(self, tokenizer: PreTrainedTokenizerFast, sentence_tokenizer: Tokenizer | None) -> None:
        config = self.config
        # Otherwise `truncation=True` would cut a text at one window. A row past our limit gets our warning.
        tokenizer.model_max_length = config.max_text_length + 2 * config.max_length
        self.processor = self.processor_class(tokenizer, config.spec)
        if sentence_tokenizer is not None:
            # A window may take more tokens in this vocabulary than in the other.
            sentence_tokenizer.enable_truncation(min(2 * config.max_length, capacity(config.sentence_config)))
            self.sentence.retokenizer = Retokenizer(tokenizer.backend_tokenizer, sentence_tokenizer, config.spec)

    @property
    def retokenizer(self) -> Retokenizer | None:
        return getattr(self.sentence, "retokenizer", None)

    def freeze_untrained(self) -> None:
        """Sets `requires_grad` as `config.tuning` says."""
        tuning = self.config.tuning
        for name, encoder in self.encoders.items():
            for key, parameter in self.readers[name].named_parameters():
                parameter.requires_grad_(not key.startswith("finer."))
            for key, parameter in encoder.named_parameters():
                parameter.requires_grad_(tuning == "full" or (tuning == "lora" and is_lora(key)))
        # The verbalizer replaces the LM's last layer, and a parameter with no gradient stalls distributed training.
        for parameter in self.language_model.get_output_embeddings().parameters() if self.language_model else ():
            if parameter is not self.get_input_embeddings().weight:
                parameter.requires_grad_(False)
        if self.image_model is not None:
            self.image_model.requires_grad_(self.config.train_image_backbone)
        # Trainer reads this to tell a light checkpoint from one that lacks tensors.
        omitted = self.all_tied_weights_keys if tuning == "full" else self.state_dict().keys() - light_keys(self)
        self._keys_to_ignore_on_save = set(omitted)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.image_model is not None:
            self.image_model.eval()  # A few dozen photos must not move BatchNorm's statistics.
        return self

    def merge_and_unload(self, overwrite: bool = False) -> Self:
        """Folds LoRA into the encoders, in place. The model is then faster, and saves as a full checkpoint.

        Args:
            overwrite: Spares the memory for a copy of the weights, for backbones that no other model or adapter shares.
        """
        for name, encoder in self.encoders.items():
            setattr(self, self.readers[name].backbone.attribute, without_lora(encoder, merge=True, overwrite=overwrite))
        self.config.lora_rank, self.config.tuning, self.published_checksums = 0, "full", None
        self.freeze_untrained()
        return self

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        pixel_values: Tensor | None = None,
        image_mask: Tensor | None = None,
        labels: Tensor | None = None,
        reader: str | None = None,
        effort: Effort | None = None,
        **options: Unpack[ForwardOptions],
    ) -> Any:
        """Scores a batch. The template is added here, and a long text is read in windows.

        Args:
            input_ids: `[batch, tokens]`: plain texts, or pairs whose second is an aspect or a text.
            attention_mask: `[batch, tokens]`, 0 at padding.
            pixel_values: `[batch, 3, height, width]`.
            image_mask: `[batch]`, 0 for a row with no photo.
            labels: `[batch]` ids, or with several labels `[batch, labels]` of 0 and 1, for the mean cross-entropy.
            reader: `"sentence"`, `"prompt"` or `"photo"`, for that reader's scores alone.
            effort: In place of the config's. Training, and asking for masks, states or attentions, use every reader.
            **options: Stock ones such as `output_hidden_states`, and `output_novelty` and `output_depth`.

        Returns:
            An output whose `logits` are `[batch, labels]`, calibrated, in the order of `config.labels`.
        """
        refuse_arguments("forward", options, accepted=ForwardOptions.__annotations__)
        if input_ids is None:
            raise FewPromptError("forward needs input_ids, around which it builds the template.")
        if labels is not None:
            self.config.problem.check_targets(labels, len(input_ids), len(self.config.labels))
        if self.training and torch.is_grad_enabled():
            self._forget_what_was_measured()
        cascade = self.cascade(reader, effort, **options)
        own = pick(options, ("image_features", "sentence_input_ids", "sentence_attention_mask"))
        batch = self.batch_of(input_ids, attention_mask, pixel_values, image_mask, **own)
        parts = None if torch.jit.is_tracing() else window_batches(batch, cascade.spec)  # A graph reads one window.
        # A reader of photos encodes only those of the rows that reach it, and a reader of texts has no use for them.
        if not self._has_photo_reader or (parts is not None or cascade.patience is None):
            batch = self.with_image_features(batch, is_needed=reader not in self.encoders or not self._has_photo_reader)
        with self._own_precision():
            if parts is None:
                scored = cascade(batch)
            else:
                refuse_arguments(
                    "A text that is read in windows", {**pick(own, ["sentence_input_ids"]), **cascade.outputs}
                )
                pooled: Any = read_windows(lambda part: cascade(part)[:-1], batch, parts, cascade.spec)
                scored = Scored(*pooled, BaseModelOutput())  # type: ignore[call-arg]
        output = FewPromptOutput(
            loss=None if labels is None else self.config.problem.loss(scored.mask_logits, labels),  # type: ignore[arg-type]
            logits=scored.logits,  # type: ignore[arg-type]
            hidden_states=scored.encoded.hidden_states if cascade.outputs["output_hidden_states"] else None,
            attentions=scored.encoded.attentions,
            mask_logits=scored.mask_logits if options.get("output_masks") else None,
            mask_features=scored.features if options.get("output_masks") else None,
            novelty=scored.novelty if options.get("output_novelty") else None,
            depth=scored.depth if options.get("output_depth") else None,
        )
        return output.to_tuple() if options.get("return_dict") is False else output

    def cascade(
        self, reader: str | None = None, effort: Effort | None = None, **options: Unpack[ForwardOptions]
    ) -> Cascade:
        """The pass that `forward` makes with these arguments."""
        require_choice("reader", reader, (None, *self.readers))
        require_choice("effort", effort, (None, *PATIENCE))
        config, spec = self.config, self.config.spec
        asked = ("output_hidden_states", "output_attentions")
        outputs = {name: getattr(config, name) for name in asked} | pick(options, asked)
        if outputs["output_attentions"] and {part._attn_implementation for part in config.encoder_configs} != {"eager"}:
            raise FewPromptError(
                'output_attentions needs eager attention: call model.set_attn_implementation("eager").'
            )
        reads_all = self.training or reader is not None or options.get("output_masks") or any(outputs.values())
        if reads_all and effort not in (None, "high"):
            raise FewPromptError(f"effort={effort!r} cannot go with training, a reader, masks, states or attentions.")
        readers = [part for name, part in self.readers.items() if reader in (None, name)]
        steps = [(part, getattr(self, part.backbone.attribute)) for part in readers]
        measures = (
            reader is None and spec.measures_novelty and (spec.catch_all is not None or options.get("output_novelty"))
        )
        patience = None if reads_all else PATIENCE[effort or config.effort]
        return Cascade(config, spec, steps, self.calibration, self.novelty if measures else None, patience, outputs)

    @property
    def _has_photo_reader(self) -> bool:
        return len(self.readers) > len(self.encoders)

    def batch_of(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        pixel_values: Tensor | None = None,
        image_mask: Tensor | None = None,
        **others: Tensor,
    ) -> Batch:
        """`forward`'s tensors, with the masks that tell each reader which rows it applies to."""
        photos = pick({"pixel_values": pixel_values, **others}, ("pixel_values", "image_features"))
        if self.image_model is None:
            refuse_arguments("A model that reads no photos", photos)
        if self.sentence_model is None:
            refuse_arguments("A model with no sentence reader", pick(others, ["sentence_input_ids"]))
        if "sentence_input_ids" in others and "sentence_attention_mask" not in others:
            raise FewPromptError("sentence_input_ids needs sentence_attention_mask.")
        tokens, has_image = self.config.token_ids, torch.full_like(input_ids[:, 0], int(bool(photos))) != 0
        is_real = input_ids != tokens["pad"] if attention_mask is None else attention_mask != 0
        has_image = has_image if image_mask is None else has_image & (image_mask != 0)
        in_text = is_real & ((is_real & (input_ids == tokens["sep"])).long().cumsum(1) == 0)
        is_photo_alone = has_image & ((in_text & (input_ids != tokens["start"])).long().sum(1) == 0)
        return {
            **others,
            **pick(photos, ["image_features" if "image_features" in photos else "pixel_values"]),
            "input_ids": input_ids,
            "attention_mask": is_real,
            "image_mask": has_image,
            "is_photo_alone": is_photo_alone,
            # What the readers of texts make of an empty one must not outvote a reader of the photo.
            "text_mask": ~is_photo_alone if self._has_photo_reader else has_image | ~has_image,
        }

    def with_image_features(self, batch: Batch, is_needed: bool = True) -> Batch:
        """Puts the photos' features in the place of their pixels."""
        batch, is_read = dict(batch), batch["image_mask"]
        if (pixels := batch.pop("pixel_values", None)) is None or not is_needed:
            return batch
        if torch.jit.is_tracing() or self.training:  # Neither can leave the backbone out of one batch.
            batch["image_features"] = self.encode_images(pixels)
        elif is_read.any():
            batch["image_features"] = for_every_row(self.encode_images(pixels[is_read]), is_read)
        return batch

    def encode_images(self, pixel_values: Tensor) -> Tensor:
        """The image backbone's pooled features, `[batch, features]`."""
        with self._own_precision():
            features = encode_images(self.image_model, pixel_values)
        return features.float() if features.dtype == torch.float16 else features  # The caller's autocast may be on.

    def _own_precision(self) -> contextlib.AbstractContextManager[object]:
        """Suspends autocast for float16 weights: a CPU's kernels cannot mix them with bf16 activations."""
        is_half = self.dtype == torch.float16
        return torch.autocast(self.device.type, enabled=False) if is_half else contextlib.nullcontext()

    def _forget_what_was_measured(self) -> None:
        """Training moves the scores, and the features on which the thresholds and the aspect finder were fitted."""
        config = self.config
        config.stop_margin = config.photo_reach = None
        if any(parameter.requires_grad for encoder in self.encoders.values() for parameter in encoder.parameters()):
            if self.finder is not None and not config.finder_is_stale and self.finder.weight.any():
                warnings.warn(
                    "Training changes the encoder, so the model stops finding aspects, and judges those that it is "
                    "given. To find them again, use fit(..., start_from=this model, find_aspects=True).",
                    stacklevel=2,
                )
            config.novelty_threshold, config.finder_is_stale = None, self.finder is not None

    @contextlib.contextmanager
    def evaluating(self, precision: str = "auto") -> Iterator[None]:
        """No dropout and no gradients inside; afterwards the model is as it was."""
        if was_training := self.training:
            self.eval()
        try:
            with torch.no_grad(), torch.autocast(self.device.type, torch.bfloat16, uses_bf16(self.device, precision)):
                yield
        finally:
            if was_training:
                self.train()

    def scorer(self, precision: str = "auto") -> "TorchScorer":
        return TorchScorer(self, precision)

    def predict(
        self,
        texts: object,
        aspects: object = None,
        images: object = None,
        none_label: object = None,
        *,
        text_pairs: object = None,
        batch_size: int | None = None,
        precision: str = "auto",
        effort: Effort | None = None,
    ) -> list[Any]:
        """Classifies rows. A model that finds aspects answers as `find_aspects` does, unless it is given them.

        Args:
            texts: Strings; or a Dataset, DataFrame, list of dicts or one row, with columns named as for the commands.
            aspects: An aspect for each text.
            images: A path, PIL image or `None` for each text. One that cannot be read is left out, with a warning.
            none_label: The answer for a row that is out of scope, in place of a warning.
            text_pairs: The second text of each pair.
            batch_size: The most rows in a batch. By default, as many as suit the device and their length.
            precision: `"fp32"`, `"bf16"`, or `"auto"` for bf16 where the hardware has it.
            effort: `"low"` for the fastest reader, `"auto"` to stop once a row is clear, `"high"` for every reader.

        Returns:
            For each row its label, spelled as in training, or a list of them; `None` for a blank text.
        """
        rows = self.read_rows(texts, aspects, images, text_pairs)
        answers = Predictor(self.scorer(precision), effort, batch_size).classify(rows, none_label=none_label)
        return [answer.get("prediction", answer.get("aspects")) for answer in _warned(answers)]

    def predict_proba(
        self,
        texts: object,
        aspects: object = None,
        images: object = None,
        batch_size: int | None = None,
        precision: str = "auto",
        text_pairs: object = None,
        effort: Effort | None = None,
    ) -> np.ndarray:
        """Probabilities `[rows, labels]` in the order of `config.labels`, NaN for a blank text. See `predict`."""
        predictor = Predictor(self.scorer(precision), effort, batch_size)
        scores: Scores = predictor.score(self.read_rows(texts, aspects, images, text_pairs))
        _warned(predictor.answers(scores))
        return scores.probabilities

    def find_aspects(
        self,
        texts: object,
        images: object = None,
        batch_size: int | None = None,
        precision: str = "auto",
        effort: Effort | None = None,
    ) -> list[list[Answer] | None]:
        """For each text, its aspects: `{"term", "start", "end", "label", "confidence"}`. `None` for a blank text."""
        predictor = Predictor(self.scorer(precision), effort, batch_size)
        answers = predictor.answers(predictor.find(self.read_rows(texts, None, images)))
        return [answer["aspects"] for answer in _warned(answers)]

    def read_rows(
        self, texts: object, aspects: object = None, images: object = None, text_pairs: object = None
    ) -> Rows:
        spec = self.config.spec
        if spec.reads_pairs and aspects is not None:
            raise FewPromptError("This model compares two texts: give the second as text_pairs=, and no aspects.")
        if text_pairs is not None and not spec.reads_pairs:
            raise FewPromptError(f"Leave out text_pairs: {cannot_read('text_pair')}.")
        return read_rows(spec, texts, text_pairs if spec.reads_pairs else aspects, images)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | Path, *args: object, **kwargs: Any) -> Any:  # type: ignore[override]
        """Loads a light or a full checkpoint, with its processor. One that is not whole is refused.

        `backbone`, `sentence_backbone` and `image_backbone` say where a light checkpoint's backbones have moved to.
        """
        if args:
            raise FewPromptError("from_pretrained takes one positional argument: the checkpoint.")
        if pretrained_model_name_or_path is None:
            raise FewPromptError("from_pretrained needs a checkpoint's folder or Hub id, and takes no state_dict.")
        location = str(pretrained_model_name_or_path)
        kwargs = online_or_cached(location, kwargs)
        config, wants_report = kwargs.pop("config", None), kwargs.pop("output_loading_info", False)
        if (whole := whole_model_in(Path(location))) != Path(location):
            location, config = str(whole), None
        if config is None or isinstance(config, str | Path):
            config = cls.read_config(str(config or location), kwargs)
        options = apply_arguments(config := copy.deepcopy(config), kwargs)
        state = cls.read_weights(location, config, options)
        if config.checkpoint_kind == "light":
            load_light(
                model := cls(config, **options.get("backbones") or load_backbones(config, options)),
                state,
                location,
                options,
            )
        else:
            placing = {name: value for name, value in options.items() if name not in HUB_OPTIONS} | {
                "use_kernels": False
            }
            with quiet_transformers():
                model, report = super().from_pretrained(  # type: ignore[misc]
                    None,
                    config=config,
                    state_dict=state,
                    output_loading_info=True,
                    ignore_mismatched_sizes=True,
                    **placing,
                )
            misshapen = [entry[0] for entry in report["mismatched_keys"]]
            refuse_keys(
                location, missing=report["missing_keys"], misshapen=misshapen, unexpected=report["unexpected_keys"]
            )
            model.freeze_untrained()
        model.load_tokenizers(location, options)
        card = read_card(file) if (file := optional_file(location, CARD, options)) else ""
        model.edited_card, model.card_metadata = card if is_edited(card) else None, users_metadata(card)
        model.config.name_or_path = model.name_or_path = str(pretrained_model_name_or_path)
        faults = ("missing_keys", "unexpected_keys", "mismatched_keys", "error_msgs")
        return (model.eval(), {fault: [] for fault in faults}) if wants_report else model.eval()

    @classmethod
    def read_config(cls, location: str, options: Options | None = None) -> FewPromptConfig:
        """A checkpoint's config as it was saved. Of `options`, it uses those for the Hub."""
        hub_options = online_or_cached(location, pick(options or {}, HUB_OPTIONS))
        try:
            fields, _ = cls.config_class.get_config_dict(location, **hub_options)
        except OSError as error:
            if hub_options.get("local_files_only") and not Path(location).exists():
                raise not_cached(location) from error
            raise
        if fields.get("model_type") != cls.config_class.model_type:
            raise FewPromptError(f"{location!r} is not an hf_fewprompt checkpoint.")
        return cls.config_class(**fields)

    @classmethod
    def read_weights(cls, location: str, config: FewPromptConfig, options: Options) -> dict[str, Tensor]:
        return read_weights(location, options)

    def load_tokenizers(self, location: str, options: Options) -> None:
        if (tokenizer := checkpoint_tokenizer(location, self.config, options)) is not None:
            self.set_tokenizers(tokenizer, checkpoint_sentence_tokenizer(location, self.config, options))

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
        if push_to_hub:
            refuse_arguments("save_pretrained", kwargs, inspect.signature(self.push_to_hub).parameters)
            refuse_arguments("save_pretrained with push_to_hub", {"state_dict": state_dict})
        else:
            refuse_arguments("save_pretrained without push_to_hub", kwargs, accepted=["token"])
        if is_main_process:
            self._require_one_shard(max_shard_size)
            self._write(folder := Path(save_directory), folder.resolve().name, state_dict)
            if push_to_hub:
                self.push_to_hub(kwargs.pop("repo_id", None) or folder.resolve().name, **kwargs)
            refuse_public_destination()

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
            model = copy.deepcopy(self, {id(tensor): tensor for tensor in self.parameters()}).merge_and_unload()
            self.freeze_untrained()  # The copy shares this model's tensors, and has just unfrozen them.
        check_publishable(model)
        model._require_one_shard(max_shard_size)
        metadata = joined(self.card_metadata, {"tags": self.model_tags}, {"tags": tags})
        return publish(
            model._write, repo_id, commit_message, private, token, revision, create_pr, commit_description, metadata
        )

    def _require_one_shard(self, limit: int | str | None) -> None:
        if limit is not None and split_torch_state_dict_into_shards(as_saved(self)[1], max_shard_size=limit).is_sharded:
            raise FewPromptError(f"The weights are saved as one file, which is larger than max_shard_size={limit}.")

    def _write(self, folder: Path, model_id: str, state_dict: Mapping[str, Tensor] | None = None) -> None:
        config, state = as_saved(self, state_dict)
        with replacing_files(folder, reads=local_backbones(self.config).values()) as staging:
            write_network(config, state, staging)
            if self.processor is not None:
                save_tokenizer(self.processor.tokenizer, staging)
                self.processor.spec = config.spec
                self.processor.to_json_file(staging / PROCESSOR)
            if self.retokenizer is not None and config.checkpoint_kind == "full":
                self.retokenizer.save(staging / SENTENCE_TOKENIZER)
            card = self.edited_card or self.generated_card(config, model_id)
            replace_card(card, folder, staging, joined(self.card_metadata, {"tags": self.model_tags}))

    def generated_card(self, config: FewPromptConfig, model_id: str) -> str:
        """A short one. The installed package writes one with the method, the labels and the scores."""
        return stamped(
            "---\nlibrary_name: transformers\npipeline_tag: text-classification\ntags:\n- hf_fewprompt\n---\n\n"
            f"A few-shot classifier with {len(config.labels)} labels, made with hf_fewprompt. Load it with "
            f"`trust_remote_code=True`.\n\n{config.training_summary.get('data_notes') or ''}\n"
        )

    def __getstate__(self) -> dict[str, Any]:
        """transformers gathers hidden states with hooks that cannot be pickled, and adds them again when needed."""
        for module in self.modules():
            vars(module).pop("_output_capturing_hooks_installed", None)
            for key in [key for key, hook in module._forward_hooks.items() if "output_capturing_hook" in repr(hook)]:
                del module._forward_hooks[key]
        return super().__getstate__()


class TorchScorer(BatchScorer):
    """A model in memory, as a `Scorer`."""

    def __init__(self, model: FewPromptModel, precision: str = "auto") -> None:
        super().__init__(model.config.spec, model.processor, model.device.type)
        self.model, self.precision, self.device = model, precision, model.device
        uses_bf16(self.device, precision)

    def read(self, batch: Arrays, effort: Effort | None) -> list[np.ndarray]:
        with self.model.evaluating(self.precision):
            output = self.model(**as_tensors(batch, self.device), effort=effort, output_novelty=True)
        return [values.float().cpu().numpy() for values in (output.logits, output.novelty)]

    def find_spans(self, texts: Sequence[str]) -> Found:
        model, most = self.model, CHARACTERS_PER_TOKEN * self.spec.limit
        pieces = pieces_of([text[:most] for text in texts], model.processor.tokenizer, model.config)
        with model.evaluating(self.precision):
            spans = model.finder(list(model.encoders.values())[-1], pieces)
        return spans, self.encoder.encode(Rows(texts).cleaned(self.spec))[1]


def _warned(answers: list[Answer]) -> list[Answer]:
    if rows := [row for row, answer in enumerate(answers) if "warning" in answer]:
        first = f"At index {rows[0]}, {answers[rows[0]]['warning']}."
        warnings.warn(f"{len(rows)} of the rows had a problem. {first}", stacklevel=3)
    return answers


def capacity(encoder_config: object) -> int:
    return getattr(encoder_config, "max_position_embeddings", 514) - 2  # RoBERTa spends two positions on padding.


def as_tensors(batch: Mapping[str, np.ndarray | Tensor], device: torch.device | None = None) -> dict[str, Tensor]:
    return {name: torch.as_tensor(values, device=device) for name, values in batch.items()}


def uses_bf16(device: torch.device, precision: str = "auto") -> bool:
    """`auto` wants bf16 in hardware: emulated, it is several times slower than fp32."""
    require_choice("precision", precision, ("auto", "fp32", "bf16"))
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())

"""Loading and saving. A light checkpoint holds what was trained and names its backbones; a full one holds it all."""

import copy
import inspect
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from huggingface_hub import CommitInfo, split_torch_state_dict_into_shards
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from .backbones import (
    BACKBONES,
    HUB_OPTIONS,
    IMAGE_MODEL,
    SHARED_HUB_OPTIONS,
    Options,
    capacity,
    checksum,
    is_local,
    load_sentence_tokenizer,
    online_or_cached,
    optional_file,
    pick,
    quiet_transformers,
    read_tokenizer,
    required_file,
)
from .card_edits import is_edited, joined, read_card, replace_card, stamped, users_metadata
from .configuration_fewprompt import FewPromptConfig
from .encoding import Retokenizer
from .errors import FewPromptError, first_line, listed, not_cached, refuse_arguments
from .lora import has_lora, is_lora, without_lora
from .processing_fewprompt import FewPromptProcessor
from .publishing import publish, refuse_public_destination
from .safe_folder import (
    CARD,
    CONFIG,
    PROCESSOR,
    SENTENCE_TOKENIZER,
    TOKENIZER,
    WEIGHTS,
    code_files,
    replacing_files,
    whole_model_in,
)

_COMMON_OPTIONS = (*HUB_OPTIONS, "dtype", "torch_dtype", "device_map")
_OPTIONS_BY_KIND = {
    "light": (*_COMMON_OPTIONS, "backbones", "unread_tensors"),
    "full": (*_COMMON_OPTIONS, "max_memory", "offload_folder", "offload_buffers", "disable_mmap", "tqdm_class"),
}
# The Auto classes have acted on the first three, and loading always meets the others.
_SETTLED = "trust_remote_code code_revision adapter_kwargs use_safetensors weights_only low_cpu_mem_usage"


class FewPromptPreTrainedModel(PreTrainedModel):
    """Holds the backbones and their tokenizers, knows which tensors train, and loads, saves and publishes."""

    config_class: type[FewPromptConfig] = FewPromptConfig
    config: FewPromptConfig
    processor_class = FewPromptProcessor
    supports_gradient_checkpointing = _supports_sdpa = True
    language_model: Any
    sentence_model: Any
    image_model: Any
    sentence: Any

    def __init__(self, config: FewPromptConfig, **backbones: PreTrainedModel | None) -> None:
        """Backbones that are not given, by their attributes, are built from the config with random weights."""
        parts = [getattr(config, kind.config_field) for kind in BACKBONES]
        requested_attention = [part and part._attn_implementation for part in parts]
        super().__init__(config)
        for kind, part, attention in zip(BACKBONES, parts, requested_attention, strict=True):
            if part is not None:
                part._attn_implementation = attention  # Not this model's default kernel, which some families lack.
            setattr(self, kind.attribute, part and (backbones.get(kind.attribute) or kind.build(part)))
        self.processor: Any = None
        self.edited_card: str | None = None
        self.card_metadata: dict[str, Any] = {}
        self.published_checksums: list[int] | None = None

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
        if sentence_tokenizer is not None:  # A window may take more tokens in this vocabulary than in the other.
            sentence_tokenizer.enable_truncation(min(2 * config.max_length, capacity(config.sentence_config)))
            self.sentence.retokenizer = Retokenizer(tokenizer.backend_tokenizer, sentence_tokenizer, config.spec)

    @property
    def retokenizer(self) -> Retokenizer | None:
        return getattr(self.sentence, "retokenizer", None)

    def _named_backbones(self) -> list[str]:
        """The attributes of those that a light checkpoint names and does not hold."""
        kinds = (kind for kind in BACKBONES if kind is not IMAGE_MODEL or not self.config.train_image_backbone)
        return [kind.attribute for kind in kinds if getattr(self, kind.attribute) is not None]

    def backbone_checksums(self) -> list[int]:
        return [checksum(getattr(self, name).base_model) for name in self._named_backbones()]

    def light_keys(self) -> set[str]:
        named = tuple(f"{name}." for name in self._named_backbones())
        return {key for key in self.state_dict() if not key.startswith(named) or is_lora(key)}

    def can_be_light(self) -> bool:
        """Whether the backbones are still the published ones, whoever may have trained or merged them since."""
        trained = {name for name, parameter in self.named_parameters() if parameter.requires_grad}
        is_possible = self.config.tuning != "full" and self.published_checksums and trained <= self.light_keys()
        return bool(is_possible) and self.backbone_checksums() == self.published_checksums

    def freeze_untrained(self) -> None:
        """Sets `requires_grad` as `config.tuning` says."""
        tuning, light = self.config.tuning, self.light_keys()
        for key, parameter in self.named_parameters():
            trains = tuning == "full" or (key in light and (tuning == "lora" or not is_lora(key)))
            parameter.requires_grad_(trains and ".finer." not in key)
        # The verbalizer replaces the LM's last layer, and a parameter with no gradient stalls distributed training.
        for parameter in self.language_model.get_output_embeddings().parameters() if self.language_model else ():
            parameter.requires_grad_(parameter.requires_grad and parameter is self.get_input_embeddings().weight)
        if self.image_model is not None:
            self.image_model.requires_grad_(self.config.train_image_backbone)
        # Trainer reads this to tell a light checkpoint from one that lacks tensors.
        omitted = self.all_tied_weights_keys if tuning == "full" else self.state_dict().keys() - light
        self._keys_to_ignore_on_save = set(omitted)

    def merge_and_unload(self, overwrite: bool = False) -> Self:
        """Folds LoRA into the encoders, in place. The model is then faster, and saves as a full checkpoint.

        `overwrite` spares the memory for a copy of the weights, for backbones that no other model or adapter shares.
        """
        for name in self._named_backbones():
            setattr(self, name, without_lora(getattr(self, name), merge=True, overwrite=overwrite))
        self.config.lora_rank, self.config.tuning, self.published_checksums = 0, "full", None
        self.freeze_untrained()
        return self

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | Path, *args: object, **kwargs: Any) -> Any:  # type: ignore[override]
        """Loads a light or a full checkpoint, with its processor. One that is not whole is refused."""
        if args or pretrained_model_name_or_path is None:
            raise FewPromptError(
                "from_pretrained takes one positional argument, a folder or Hub id, and no state_dict."
            )
        kwargs = online_or_cached(location := str(pretrained_model_name_or_path), kwargs)
        config, wants_report = kwargs.pop("config", None), kwargs.pop("output_loading_info", False)
        if (whole := whole_model_in(Path(location))) != Path(location):
            location, config = str(whole), None
        if config is None or isinstance(config, str | Path):
            config = cls.read_config(str(config or location), kwargs)
        options = apply_arguments(config := copy.deepcopy(config), kwargs)
        load = cls._load_light if config.checkpoint_kind == "light" else cls._load_full
        model = load(location, config, cls.read_weights(location, config, options), options)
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
        try:
            state = load_file(required_file(location, WEIGHTS, options))
        except SafetensorError as error:
            raise FewPromptError(f"The checkpoint {location!r} is damaged: {first_line(error)}") from error
        if sys.platform == "win32" or options.get("disable_mmap"):  # Windows cannot save over a mapped file.
            state = {key: tensor.clone() for key, tensor in state.items()}
        return {key: tensor for key, tensor in state.items() if not key.startswith(options.get("unread_tensors", ()))}

    @classmethod
    def _load_full(cls, location: str, config: FewPromptConfig, state: dict[str, Tensor], options: Options) -> Self:
        options = {name: value for name, value in options.items() if name not in HUB_OPTIONS}
        options.update(output_loading_info=True, ignore_mismatched_sizes=True, use_kernels=False)
        with quiet_transformers():
            loaded: Any = super().from_pretrained(None, config=config, state_dict=state, **options)
        model, report = loaded
        misshapen = [entry[0] for entry in report["mismatched_keys"]]
        _refuse(location, missing=report["missing_keys"], misshapen=misshapen, unexpected=report["unexpected_keys"])
        model.freeze_untrained()
        return model

    @classmethod
    def _load_light(cls, location: str, config: FewPromptConfig, state: dict[str, Tensor], options: Options) -> Self:
        shared, named = pick(options, SHARED_HUB_OPTIONS), (k for k in BACKBONES if getattr(config, k.source_field))
        model: Any = cls(config, **options.get("backbones") or {k.attribute: k.load(config, **shared) for k in named})
        expected, keys = model.state_dict(), model.light_keys()
        misshapen = (key for key in keys & state.keys() if state[key].shape != expected[key].shape)
        _refuse(location, missing=keys - state.keys(), unexpected=state.keys() - keys, misshapen=misshapen)
        model.load_state_dict(state, strict=False)
        dtype = options.get("dtype") or options.get("torch_dtype") or "auto"
        dtype = config.dtype or torch.float32 if dtype == "auto" else dtype
        config.dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
        model.published_checksums = model.to(config.dtype).backbone_checksums()
        if not isinstance(place := options.get("device_map") or "cpu", dict):
            # A base-size model fits one device, so every automatic strategy comes to the same.
            return model.to(choose_device(None if place in ("balanced", "balanced_low_0", "sequential") else place))
        try:
            from accelerate import dispatch_model
        except ImportError as error:
            raise FewPromptError("A device_map by module needs accelerate: pip install accelerate") from error
        return dispatch_model(model, place)

    def load_tokenizers(self, location: str, options: Options) -> None:
        if optional_file(location, TOKENIZER[1], options):
            tokenizer = read_tokenizer(location, config=self.config.encoder_configs[-1], **pick(options, HUB_OPTIONS))
            self.set_tokenizers(tokenizer, self.sentence_model and self.read_sentence_tokenizer(location, options))

    def read_sentence_tokenizer(self, location: str, options: Options) -> Tokenizer:
        """A light checkpoint takes its sentence encoder's, which may be larger than all that was trained."""
        if self.config.checkpoint_kind == "light":
            return load_sentence_tokenizer(self.config, **pick(options, SHARED_HUB_OPTIONS))
        if (file := optional_file(location, SENTENCE_TOKENIZER, options)) is None:
            raise FewPromptError(f"The checkpoint {location!r} is damaged: it lacks {SENTENCE_TOKENIZER}.")
        return Tokenizer.from_file(str(file))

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
        accepted = inspect.signature(self.push_to_hub).parameters if push_to_hub else ["token", "state_dict"]
        name = f"save_pretrained {'with' if push_to_hub else 'without'} push_to_hub"
        refuse_arguments(name, {**kwargs, "state_dict": state_dict}, accepted)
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

    def _stored(self, is_light: bool, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        keys = self.light_keys() if is_light else self.state_dict().keys() - self.all_tied_weights_keys.keys()
        if missing := sorted(keys - state.keys()):
            raise FewPromptError(f"state_dict lacks {listed(missing, 3)}, without which the model would not load.")
        return {key: state[key].contiguous() for key in keys}

    def _require_one_shard(self, limit: int | str | None) -> None:
        state = self._stored(self.can_be_light(), self.state_dict()) if limit is not None else {}
        if limit is not None and split_torch_state_dict_into_shards(state, max_shard_size=limit).is_sharded:
            raise FewPromptError(f"The weights are saved as one file, which is larger than max_shard_size={limit}.")

    def _write(self, folder: Path, model_id: str, state_dict: Mapping[str, Tensor] | None = None) -> None:
        config, is_light, local = copy.deepcopy(self.config), self.can_be_light(), local_backbones(self.config)
        state = self._stored(is_light, self.state_dict() if state_dict is None else state_dict)
        config.update(
            {"architectures": ["FewPromptModel"], "dtype": self.dtype, **({} if is_light else dict.fromkeys(local))}
        )
        config.checkpoint_kind, config.lora_rank = "light" if is_light else "full", config.lora_rank * has_lora(self)
        config.code_files = [file.name for file in code_files()]  # So that a later save knows them from the user's.
        with replacing_files(folder, reads=local.values()) as staging:
            save_file(state, staging / WEIGHTS, metadata={"format": "pt"})
            config.to_json_file(staging / CONFIG)
            for file in code_files():
                shutil.copyfile(file, staging / file.name)
            if self.processor is not None:
                save_tokenizer(self.processor.tokenizer, staging)
                self.processor_class(self.processor.tokenizer, config.spec).to_json_file(staging / PROCESSOR)
            if self.retokenizer is not None and not is_light:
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


def apply_arguments(config: FewPromptConfig, arguments: Options) -> dict[str, Any]:
    """Sets those of `from_pretrained`'s arguments that are settings, returns the loader's, and refuses the rest."""
    supported, rest = _OPTIONS_BY_KIND[config.checkpoint_kind], {}
    for name, value in config.checked_overrides(arguments).items():
        if name == "attn_implementation":
            config._attn_implementation = value
        elif name not in supported and not name.startswith("_") and hasattr(config, name):
            setattr(config, name, value)
        else:
            rest[name] = value
    if config.output_attentions and config._attn_implementation is None:
        config._attn_implementation = "eager"
    if config.vision_config is not None:
        config.vision_config._attn_implementation = None  # It chooses its own.
    config.check_settings()
    if rest.get("use_safetensors") is False:
        raise FewPromptError("use_safetensors=False is not supported: a checkpoint holds no other weights.")
    refuse_arguments(f"from_pretrained on a {config.checkpoint_kind} checkpoint", rest, (*supported, *_SETTLED.split()))
    return pick(rest, supported)


def _refuse(location: str, **faults: Iterable[str]) -> None:
    for fault, keys in faults.items():
        if keys := sorted(keys):
            raise FewPromptError(f"The checkpoint {location!r} is damaged: {fault} tensors {listed(keys, 3)}.")


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else a GPU when there is one."""
    if name in (None, "auto"):
        accelerator = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
        return accelerator or torch.device("cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise FewPromptError(f"The device {str(name)!r} cannot be used: {first_line(error)}") from error


def local_backbones(config: FewPromptConfig) -> dict[str, str]:
    """Their folders, by the config's field."""
    sources = {kind.source_field: getattr(config, kind.source_field) for kind in BACKBONES}
    return {field: source["name"] for field, source in sources.items() if is_local(source)}


def check_publishable(model: FewPromptPreTrainedModel) -> None:
    if local_backbones(model.config) and model.can_be_light():
        raise FewPromptError(
            "This light checkpoint's backbone is a local folder, which others cannot download. "
            "Push it with --merge (in Python, merge=True) to publish a full checkpoint."
        )


def save_tokenizer(tokenizer: PreTrainedTokenizerFast, folder: Path) -> None:
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.backend_tokenizer.no_truncation()  # The last call's would otherwise be saved as the tokenizer's own.
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.init_kwargs = {
        n: value for n, value in tokenizer.init_kwargs.items() if not n.endswith(("_file", "_or_path"))
    }
    tokenizer.save_pretrained(folder)

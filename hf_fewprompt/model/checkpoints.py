"""The two kinds of checkpoint. A light one holds what was trained and names its backbones; a full one holds all."""

import copy
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from .backbones import (
    BACKBONES,
    HUB_OPTIONS,
    IMAGE_MODEL,
    SHARED_HUB_OPTIONS,
    Options,
    checksum,
    is_local,
    load_sentence_tokenizer,
    locate,
    optional_file,
    pick,
    read_tokenizer,
    required_file,
)
from .configuration_fewprompt import FewPromptConfig
from .errors import FewPromptError, first_line, listed, refuse_arguments
from .lora import has_lora, is_lora
from .safe_folder import CONFIG, SENTENCE_TOKENIZER, TOKENIZER, WEIGHTS, code_files

_COMMON_OPTIONS = (*HUB_OPTIONS, "dtype", "torch_dtype", "device_map")
_OPTIONS_BY_KIND = {
    "light": (*_COMMON_OPTIONS, "backbones", "unread_tensors"),
    "full": (*_COMMON_OPTIONS, "max_memory", "offload_folder", "offload_buffers", "disable_mmap", "tqdm_class"),
}
# The Auto classes have acted on the first three, and loading always meets the others.
_SETTLED = "trust_remote_code code_revision adapter_kwargs use_safetensors weights_only low_cpu_mem_usage"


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


def read_weights(location: str, options: Options) -> dict[str, Tensor]:
    try:
        state = load_file(required_file(location, WEIGHTS, options))
    except SafetensorError as error:
        raise FewPromptError(f"The checkpoint {location!r} is damaged: {first_line(error)}") from error
    # Windows cannot save over a file while its tensors are mapped into memory.
    is_copied = os.name == "nt" or options.get("disable_mmap")
    unread = options.get("unread_tensors", ())
    return {key: tensor.clone() if is_copied else tensor for key, tensor in state.items() if not key.startswith(unread)}


def refuse_keys(location: str, **faults: Iterable[str]) -> None:
    for fault, keys in faults.items():
        if keys := sorted(keys):
            raise FewPromptError(f"The checkpoint {location!r} is damaged: {fault} tensors {listed(keys, 3)}.")


def load_backbones(config: FewPromptConfig, options: Options) -> dict[str, PreTrainedModel]:
    """Those that a light checkpoint names, by the model's attribute for each."""
    shared, named = (
        pick(options, SHARED_HUB_OPTIONS),
        [kind for kind in BACKBONES if getattr(config, kind.source_field)],
    )
    for field in (kind.source_field for kind in named):
        if is_local(source := getattr(config, field)):
            if Path(source["name"]).is_absolute() and not Path(source["name"]).is_dir():
                raise FewPromptError(
                    f"The {field} folder {source['name']!r} is missing. If it has moved, load the model with "
                    f'from_pretrained(..., {field}="its new path"), and save it again.'
                )
            source.update(locate(source["name"], **shared))
    return {kind.attribute: kind.load(config, **shared) for kind in named}


def load_light(model: PreTrainedModel, state: Mapping[str, Tensor], location: str, options: Options) -> None:
    """Puts the trained tensors into a model on its published backbones, and places it as `options` ask."""
    expected, keys, config = model.state_dict(), light_keys(model), model.config
    misshapen = (key for key in keys & state.keys() if state[key].shape != expected[key].shape)
    refuse_keys(location, missing=keys - state.keys(), unexpected=state.keys() - keys, misshapen=misshapen)
    model.load_state_dict(state, strict=False)
    dtype = options.get("dtype") or options.get("torch_dtype") or "auto"
    dtype = config.dtype or torch.float32 if dtype == "auto" else dtype
    config.dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
    model.to(config.dtype)  # type: ignore[arg-type]
    model.published_checksums = frozen_checksums(model)  # type: ignore[assignment]
    if isinstance(device_map := options.get("device_map"), dict):
        try:
            from accelerate import dispatch_model
        except ImportError as error:
            raise FewPromptError("A device_map by module needs accelerate: pip install accelerate") from error
        dispatch_model(model, device_map)
    elif device_map is not None:  # A base-size model fits one device, so every automatic strategy comes to the same.
        is_automatic = device_map in ("auto", "balanced", "balanced_low_0", "sequential")
        model.to(choose_device(None if is_automatic else device_map))  # type: ignore[arg-type]


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else a GPU when there is one."""
    if name in (None, "auto"):
        accelerator = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
        return accelerator or torch.device("cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise FewPromptError(f"The device {str(name)!r} cannot be used: {first_line(error)}") from error


def checkpoint_tokenizer(location: str, config: FewPromptConfig, options: Options) -> PreTrainedTokenizerFast | None:
    if optional_file(location, TOKENIZER[1], options) is None:
        return None
    return read_tokenizer(location, config=config.encoder_configs[-1], **pick(options, HUB_OPTIONS))


def checkpoint_sentence_tokenizer(location: str, config: FewPromptConfig, options: Options) -> Tokenizer | None:
    """A light checkpoint takes its sentence encoder's, which may be larger than all that was trained."""
    if config.sentence_config is None:
        return None
    if config.checkpoint_kind == "light" and (source := config.sentence_backbone):
        return load_sentence_tokenizer(source, config.sentence_config, **pick(options, SHARED_HUB_OPTIONS))
    if (file := optional_file(location, SENTENCE_TOKENIZER, options)) is None:
        raise FewPromptError(f"The checkpoint {location!r} is damaged: it lacks {SENTENCE_TOKENIZER}.")
    return Tokenizer.from_file(str(file))


def _frozen_backbones(config: FewPromptConfig) -> list[str]:
    """The attributes of those that a light checkpoint names and does not hold."""
    kinds = (kind for kind in BACKBONES if kind is not IMAGE_MODEL or not config.train_image_backbone)
    return [kind.attribute for kind in kinds if getattr(config, kind.config_field) is not None]


def frozen_checksums(model: PreTrainedModel) -> list[int]:
    return [checksum(getattr(model, name).base_model) for name in _frozen_backbones(model.config)]  # type: ignore[arg-type]


def light_keys(model: PreTrainedModel) -> set[str]:
    frozen = tuple(f"{name}." for name in _frozen_backbones(model.config))  # type: ignore[arg-type]
    return {key for key in model.state_dict() if not key.startswith(frozen) or is_lora(key)}


def can_be_light(model: PreTrainedModel) -> bool:
    """Whether the backbones are still the published ones, whoever may have trained or merged them since."""
    if model.config.tuning == "full" or model.published_checksums is None:
        return False
    kept = light_keys(model)
    if any(parameter.requires_grad and name not in kept for name, parameter in model.named_parameters()):
        return False
    return frozen_checksums(model) == model.published_checksums


def local_backbones(config: FewPromptConfig) -> dict[str, str]:
    """Their folders, by the config's field."""
    sources = {kind.source_field: getattr(config, kind.source_field) for kind in BACKBONES}
    return {field: source["name"] for field, source in sources.items() if is_local(source)}


def check_publishable(model: PreTrainedModel) -> None:
    if local_backbones(model.config) and can_be_light(model):  # type: ignore[arg-type]
        raise FewPromptError(
            "This light checkpoint's backbone is a local folder, which others cannot download. "
            "Push it with --merge (in Python, merge=True) to publish a full checkpoint."
        )


def as_saved(
    model: PreTrainedModel, state_dict: Mapping[str, Tensor] | None = None
) -> tuple[FewPromptConfig, dict[str, Tensor]]:
    """The config and the tensors that the model's checkpoint holds."""
    config: Any = copy.deepcopy(model.config)
    is_light = can_be_light(model)
    config.architectures, config.dtype = ["FewPromptModel"], model.dtype
    config.checkpoint_kind, config.lora_rank = "light" if is_light else "full", config.lora_rank * has_lora(model)
    config.code_files = [file.name for file in code_files()]  # So that a later save knows them from the user's.
    config.update({} if is_light else dict.fromkeys(local_backbones(config)))
    state = model.state_dict() if state_dict is None else state_dict
    keys = light_keys(model) if is_light else model.state_dict().keys() - model.all_tied_weights_keys.keys()
    if missing := keys - state.keys():
        raise FewPromptError(f"state_dict lacks {listed(sorted(missing), 3)}, without which the model would not load.")
    return config, {key: state[key].contiguous() for key in keys}


def write_network(config: FewPromptConfig, state: dict[str, Tensor], folder: Path) -> None:
    """The weights, the config, and the code that reads them."""
    save_file(state, folder / WEIGHTS, metadata={"format": "pt"})
    config.to_json_file(folder / CONFIG)
    for file in code_files():
        shutil.copyfile(file, folder / file.name)


def save_tokenizer(tokenizer: PreTrainedTokenizerFast, folder: Path) -> None:
    tokenizer = copy.deepcopy(tokenizer)
    # The last call's truncation would otherwise be saved as the tokenizer's own.
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    for name in [name for name in tokenizer.init_kwargs if name.endswith(("_file", "_or_path"))]:
        del tokenizer.init_kwargs[name]
    tokenizer.save_pretrained(folder)

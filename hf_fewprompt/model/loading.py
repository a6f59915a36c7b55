"""The parts of `from_pretrained` that transformers does not supply: light checkpoints, and strict checks."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from tokenizers import Tokenizer
from transformers.utils import cached_file

from .backbones import (
    HUB_OPTIONS,
    SHARED_HUB_OPTIONS,
    is_local,
    load_masked_lm,
    load_tokenizer,
    locate,
    optional_file,
    pick,
    read_tokenizer,
)
from .card_edits import CARD, read_card
from .configuration_fewprompt import BACKBONE_FIELDS, FewPromptConfig, checked_overrides
from .errors import FewPromptError, first_line, listed, refuse_arguments
from .hardware import choose_device
from .image_backbones import load_image_backbone
from .migration import migrate_tensors
from .safe_folder import SENTENCE_TOKENIZER, WEIGHTS
from .saving import frozen_checksums, light_keys
from .sentence_backbones import load_sentence_encoder, load_sentence_tokenizer

_COMMON_OPTIONS = (*HUB_OPTIONS, "dtype", "torch_dtype", "device_map")
_OPTIONS_BY_KIND = {
    "light": (*_COMMON_OPTIONS, "backbones", "unread_tensors"),
    "full": (*_COMMON_OPTIONS, "max_memory", "offload_folder", "offload_buffers", "disable_mmap", "tqdm_class"),
}
# The Auto classes have acted on the first three, and loading always meets the others.
_SETTLED = (
    "trust_remote_code",
    "code_revision",
    "adapter_kwargs",
    "use_safetensors",
    "weights_only",
    "low_cpu_mem_usage",
)


def apply_arguments(config: FewPromptConfig, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Sets those of `from_pretrained`'s arguments that are settings, returns the loader's, and refuses the rest."""
    supported, rest = _OPTIONS_BY_KIND[config.checkpoint_kind], {}
    for name, value in checked_overrides(vars(config), arguments).items():
        if name == "attn_implementation":
            config._attn_implementation = value
        elif name not in supported and not name.startswith("_") and hasattr(config, name):
            setattr(config, name, value)
        else:
            rest[name] = value
    if config.output_attentions and config._attn_implementation is None:
        config._attn_implementation = "eager"
    config.check_settings()
    if rest.get("use_safetensors") is False:
        raise FewPromptError("use_safetensors=False is not supported: a checkpoint holds no other weights.")
    refuse_arguments(f"from_pretrained on a {config.checkpoint_kind} checkpoint", rest, (*supported, *_SETTLED))
    return pick(rest, supported)


def saved_format(location: str, options: Mapping[str, Any]) -> int:
    return FewPromptConfig.get_config_dict(location, **pick(options, HUB_OPTIONS))[0]["format_version"]


def refuse_keys(location: str, **faults: Iterable[str]) -> None:
    for fault, keys in faults.items():
        if keys := sorted(keys):
            raise FewPromptError(f"The checkpoint {location!r} is damaged: {fault} tensors {listed(keys, 3)}.")


def load_light(model_class: Any, location: str, config: Any, options: dict[str, Any]) -> Any:
    try:
        state = load_file(str(cached_file(location, WEIGHTS, **pick(options, HUB_OPTIONS))))
    except SafetensorError as error:
        raise FewPromptError(f"The checkpoint {location!r} is damaged: {first_line(error)}") from error
    migrate_tensors(state)
    state = {key: tensor for key, tensor in state.items() if not key.startswith(options.get("unread_tensors", ()))}
    model = model_class(config, *(options.get("backbones") or _load_backbones(config, options)))
    expected, keys = model.state_dict(), light_keys(model)
    refuse_keys(
        location,
        missing=keys - state.keys(),
        unexpected=state.keys() - keys,
        misshapen=(key for key in keys & state.keys() if state[key].shape != expected[key].shape),
    )
    model.load_state_dict(state, strict=False)
    dtype = options.get("dtype") or options.get("torch_dtype") or "auto"
    dtype = config.dtype or torch.float32 if dtype == "auto" else dtype
    config.dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
    model.to(config.dtype)
    model.published_checksums = frozen_checksums(model)
    return _place(model, options.get("device_map"))


def _load_backbones(config: Any, options: dict[str, Any]) -> tuple[Any, Any, Any]:
    shared = pick(options, SHARED_HUB_OPTIONS)
    for field in BACKBONE_FIELDS:
        if is_local(source := getattr(config, field)):
            if Path(source["name"]).is_absolute() and not Path(source["name"]).is_dir():
                raise FewPromptError(
                    f"The {field} folder {source['name']!r} is missing. If it has moved, load the model with "
                    f'from_pretrained(..., {field}="its new path"), and save it again.'
                )
            source.update(locate(source["name"], **shared))
    return (
        config.backbone and load_masked_lm(config.backbone, config.text_config, **shared),
        config.image_backbone and load_image_backbone(config.image_backbone, config.vision_config, **shared),
        config.sentence_backbone and load_sentence_encoder(config.sentence_backbone, config.sentence_config, **shared),
    )


def _place(model: Any, device_map: Any) -> Any:
    if device_map is None:
        return model
    if not isinstance(device_map, dict):
        # A base-size model fits one device, so every automatic strategy comes to the same.
        automatic = device_map in ("auto", "balanced", "balanced_low_0", "sequential")
        return model.to(choose_device(None if automatic else device_map))
    try:
        from accelerate import dispatch_model
    except ImportError as error:
        raise FewPromptError("A device_map by module needs accelerate: pip install accelerate") from error
    return dispatch_model(model, device_map)


def checkpoint_tokenizer(location: str, config: Any, options: dict[str, Any]) -> Any:
    """The checkpoint's own tokenizer. Starters ship without one, and take their backbone's."""
    if optional_file(location, "tokenizer_config.json", options):
        return read_tokenizer(
            location, config=config.text_config or config.sentence_config, **pick(options, HUB_OPTIONS)
        )
    return config.backbone and load_tokenizer(config.backbone, **pick(options, SHARED_HUB_OPTIONS))


def checkpoint_sentence_tokenizer(location: str, config: Any, options: dict[str, Any]) -> Tokenizer:
    """A light checkpoint takes its sentence encoder's, which may be larger than all that was trained."""
    if config.checkpoint_kind == "light":
        return load_sentence_tokenizer(config.sentence_backbone, **pick(options, SHARED_HUB_OPTIONS))
    if (file := optional_file(location, SENTENCE_TOKENIZER, options)) is None:
        raise FewPromptError(f"The checkpoint {location!r} is damaged: it lacks {SENTENCE_TOKENIZER}.")
    return Tokenizer.from_file(str(file))


def checkpoint_card(location: str, options: dict[str, Any]) -> str:
    file = optional_file(location, CARD, options)
    return read_card(file) if file else ""

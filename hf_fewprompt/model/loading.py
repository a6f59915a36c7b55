"""The parts of `from_pretrained` that transformers does not supply: light checkpoints, and strict checks."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers import AutoTokenizer
from transformers.utils import cached_file

from .backbones import load_image_backbone, load_masked_lm, load_tokenizer
from .card import CARD, is_edited
from .errors import FewPromptError, first_line, listed
from .hardware import choose_device
from .safe_folder import WEIGHTS
from .saving import frozen_checksums, light_keys

# `revision` and `subfolder` are not among them: the backbones have their own.
SHARED_HUB_OPTIONS = ("token", "cache_dir", "local_files_only", "force_download", "proxies")
HUB_OPTIONS = (*SHARED_HUB_OPTIONS, "revision", "subfolder")


def pick(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options[name] for name in names if options.get(name) is not None}


def optional_file(location: str, name: str, options: dict[str, Any]) -> Path | None:
    found = cached_file(
        location,
        name,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
        **pick(options, HUB_OPTIONS),
    )
    return Path(found) if found else None


def refuse_keys(location: str, **faults: Iterable[str]) -> None:
    for fault, keys in faults.items():
        if keys := sorted(keys):
            raise FewPromptError(f"The checkpoint {location!r} is damaged: {fault} tensors {listed(keys, 3)}.")


def load_light(model_class: Any, location: str, config: Any, options: dict[str, Any]) -> Any:
    try:
        state = load_file(str(cached_file(location, WEIGHTS, **pick(options, HUB_OPTIONS))))
    except SafetensorError as error:
        raise FewPromptError(f"The checkpoint {location!r} is damaged: {first_line(error)}") from error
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


def _load_backbones(config: Any, options: dict[str, Any]) -> tuple[Any, Any]:
    shared = pick(options, SHARED_HUB_OPTIONS)
    return (
        load_masked_lm(config.backbone, config.text_config, **shared, **pick(options, ["attn_implementation"])),
        config.image_backbone and load_image_backbone(config.image_backbone, config.vision_config, **shared),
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
        return AutoTokenizer.from_pretrained(location, config=config.text_config, **pick(options, HUB_OPTIONS))
    return config.backbone and load_tokenizer(config.backbone, **pick(options, SHARED_HUB_OPTIONS))


def edited_card(location: str, options: dict[str, Any]) -> bytes | None:
    file = optional_file(location, CARD, options)
    return file.read_bytes() if file and is_edited(file.read_bytes()) else None

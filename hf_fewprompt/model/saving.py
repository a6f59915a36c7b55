"""Writes light and full checkpoints."""

import copy
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import split_torch_state_dict_into_shards
from safetensors.torch import save_file
from torch import Tensor

from .backbones import checksum, is_local
from .card import write_card
from .card_edits import joined, replace_card
from .configuration_fewprompt import BACKBONE_FIELDS
from .errors import FewPromptError, listed
from .lora import has_lora, is_lora
from .safe_folder import CONFIG, PROCESSOR, WEIGHTS, code_files, replacing_files


def frozen_checksums(model: Any) -> list[int]:
    """Checksums of the backbones that a light checkpoint names and does not hold."""
    frozen_image = model.image_model is not None and not model.config.train_image_backbone
    frozen = [encoder.base_model for encoder in model.encoders.values()] + [model.image_model] * frozen_image
    return list(map(checksum, frozen))


def light_keys(model: Any) -> set[str]:
    trained = (
        *(f"{name}." for name in model.readers),
        "calibration.",
        "finder.",
        "novelty.",
        *["image_model."] * model.config.train_image_backbone,
    )
    return {key for key in model.state_dict() if key.startswith(trained) or is_lora(key)}


def can_be_light(model: Any) -> bool:
    """Whether the backbones are still the published ones, whoever may have trained or merged them since."""
    if model.config.tuning == "full" or model.published_checksums is None:
        return False
    kept = light_keys(model)
    if any(parameter.requires_grad and name not in kept for name, parameter in model.named_parameters()):
        return False
    return frozen_checksums(model) == model.published_checksums


def check_publishable(model: Any) -> None:
    if can_be_light(model) and any(is_local(getattr(model.config, field)) for field in BACKBONE_FIELDS):
        raise FewPromptError(
            "This light checkpoint's backbone is a local folder, which others cannot download. "
            "Push it with --merge (in Python, merge=True) to publish a full checkpoint."
        )


def stored_keys(model: Any, light: bool) -> set[str]:
    return light_keys(model) if light else model.state_dict().keys() - model.all_tied_weights_keys.keys()


def require_one_shard(model: Any, max_shard_size: int | str | None) -> None:
    if max_shard_size is None:
        return
    state = model.state_dict()
    stored = {key: state[key] for key in stored_keys(model, can_be_light(model))}
    if split_torch_state_dict_into_shards(stored, max_shard_size=max_shard_size).is_sharded:
        raise FewPromptError(
            f"The weights are saved as one file, which is larger than max_shard_size={max_shard_size}."
        )


def write_checkpoint(
    model: Any, folder: Path, model_id: str | None = None, state_dict: Mapping[str, Tensor] | None = None
) -> None:
    """`model_id` is the name by which the card's example loads the model."""
    config = copy.deepcopy(model.config)
    config.architectures = ["FewPromptModel"]
    config.dtype = model.dtype
    config.checkpoint_kind = "light" if can_be_light(model) else "full"
    config.lora_rank = config.lora_rank if has_lora(model) else 0
    config.code_files = [file.name for file in code_files()]  # So that a later save knows them from the user's.
    state = model.state_dict() if state_dict is None else state_dict
    keys = stored_keys(model, config.checkpoint_kind == "light")
    if missing := keys - state.keys():
        raise FewPromptError(f"state_dict lacks {listed(sorted(missing), 3)}, without which the model would not load.")
    reads = [source["name"] for field in BACKBONE_FIELDS if is_local(source := getattr(config, field))]
    for field in BACKBONE_FIELDS:
        if config.checkpoint_kind == "full" and is_local(getattr(config, field)):
            setattr(config, field, None)
    with replacing_files(folder, reads) as staging:
        save_file({key: state[key].contiguous() for key in keys}, staging / WEIGHTS, metadata={"format": "pt"})
        config.to_json_file(staging / CONFIG)
        if model.processor is not None:
            save_tokenizer(model.processor.tokenizer, staging)
            model.processor.to_json_file(staging / PROCESSOR)
        if model.retokenizer is not None and config.checkpoint_kind == "full":
            model.retokenizer.save(staging)
        for file in code_files():
            shutil.copyfile(file, staging / file.name)
        card = model.edited_card or write_card(config, model_id or folder.resolve().name)
        replace_card(card, folder, staging, joined(model.card_metadata, {"tags": model.model_tags}))


def save_tokenizer(tokenizer: Any, folder: Path) -> None:
    tokenizer = copy.deepcopy(tokenizer)
    # The last call's truncation would otherwise be saved as the tokenizer's own.
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    for name in [name for name in tokenizer.init_kwargs if name.endswith(("_file", "_or_path"))]:
        del tokenizer.init_kwargs[name]
    tokenizer.save_pretrained(folder)

"""Writes light and full checkpoints."""

import copy
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor
from transformers.dynamic_module_utils import get_relative_import_files

from .backbones import checksum, is_local
from .card import CARD, holds_edited_card, write_card
from .lora import has_lora, is_lora
from .safe_folder import WEIGHTS, replacing_files


def code_files() -> list[Path]:
    entry = Path(__file__).with_name("modeling_fewprompt.py")
    return sorted({entry, *map(Path, get_relative_import_files(entry))})


def frozen_checksums(model: Any) -> list[int]:
    """Checksums of the backbones that a light checkpoint names and does not hold."""
    frozen_image = model.image_model is not None and not model.config.train_image_backbone
    return [checksum(model.language_model.base_model), *([checksum(model.image_model)] if frozen_image else [])]


def light_keys(model: Any) -> set[str]:
    trained = ("prompt.", "image_model.") if model.config.train_image_backbone else ("prompt.",)
    return {key for key in model.state_dict() if key.startswith(trained) or is_lora(key)}


def can_be_light(model: Any) -> bool:
    """Whether the backbones are still the published ones, whoever may have trained or merged them since."""
    if model.config.tuning == "full" or model.published_checksums is None:
        return False
    kept = light_keys(model)
    if any(parameter.requires_grad and name not in kept for name, parameter in model.named_parameters()):
        return False
    return frozen_checksums(model) == model.published_checksums


def write_checkpoint(
    model: Any, folder: Path, model_id: str | None = None, state_dict: Mapping[str, Tensor] | None = None
) -> None:
    """`model_id` is the name by which the card's example loads the model."""
    config = copy.deepcopy(model.config)
    config.architectures = ["FewPromptModel"]
    config.dtype = model.dtype
    config.checkpoint_kind = "light" if can_be_light(model) else "full"
    config.lora_rank = config.lora_rank if has_lora(model) else 0
    state = model.state_dict() if state_dict is None else state_dict
    if config.checkpoint_kind == "light":
        keys = light_keys(model)
    else:
        keys = state.keys() - model.all_tied_weights_keys.keys()
        config.backbone = None if is_local(config.backbone) else config.backbone
        config.image_backbone = None if is_local(config.image_backbone) else config.image_backbone
    with replacing_files(folder) as staging:
        save_file({key: state[key].contiguous() for key in keys}, staging / WEIGHTS, metadata={"format": "pt"})
        config.to_json_file(staging / "config.json")
        shutil.copymode(staging / "config.json", staging / WEIGHTS)  # safetensors writes it for the owner alone.
        if model.processor is not None:
            save_tokenizer(model.processor.tokenizer, staging)
            model.processor.to_json_file(staging / "processor_config.json")
        for file in code_files():
            shutil.copyfile(file, staging / file.name)
        if not holds_edited_card(folder):
            card = model.edited_card or write_card(config, model_id or folder.resolve().name).encode()
            (staging / CARD).write_bytes(card)


def save_tokenizer(tokenizer: Any, folder: Path) -> None:
    tokenizer = copy.deepcopy(tokenizer)
    # The last call's truncation would otherwise be saved as the tokenizer's own.
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    for name in [name for name in tokenizer.init_kwargs if name.endswith(("_file", "_or_path"))]:
        del tokenizer.init_kwargs[name]
    tokenizer.save_pretrained(folder)

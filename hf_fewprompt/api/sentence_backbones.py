"""Reads how an encoder that was saved by sentence-transformers makes its vectors."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn
from transformers import PreTrainedConfig

from ..model.backbones import Options, Source, loading, optional_file, required_file
from ..model.errors import FewPromptError, listed

POOLINGS = {"mean": "mean", "mean_tokens": "mean", "cls": "cls", "cls_token": "cls", "max": "max", "max_tokens": "max"}


def _read(source: Source, name: str, hub_options: Options, is_required: bool = False) -> Any:
    with loading(source, hub_options) as options:
        file = (required_file if is_required else optional_file)(source["name"], name, options)
        return json.loads(file.read_bytes()) if file else {}


def is_sentence_encoder(source: Source, **hub_options: object) -> bool:
    return bool(_read(source, "modules.json", hub_options))


def reading_settings(source: Source, config: PreTrainedConfig, **hub_options: object) -> dict[str, str]:
    """The model's `sentence_pooling` and `sentence_prefix`. The rest is noted in the encoder's own `config`."""
    name, pooling, later = source["name"], "mean", []
    prompts = _read(source, "config_sentence_transformers.json", hub_options)
    prefix = (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name"), "")
    for module in _read(source, "modules.json", hub_options):
        kind, path = module.get("type", module["path"]).rpartition(".")[2].rpartition("_")[2], module["path"]
        if kind == "Pooling":
            pooling = _pooling(name, _read(source, f"{path}/config.json", hub_options, is_required=True), prefix)
        elif kind == "Dense":
            later.append(_dense(name, path, _read(source, f"{path}/config.json", hub_options, is_required=True)))
        elif kind == "Normalize":
            later.append({"kind": kind})
        elif kind not in ("Transformer", "") or path:
            raise FewPromptError(f"The encoder {name!r} has a {kind} module in {path!r}, which cannot be used here.")
    while later and later[-1]["kind"] == "Normalize":  # The reader ends with one of its own.
        later.pop()
    own = _read(source, "sentence_bert_config.json", hub_options)
    length = own.get("max_seq_length") or _read(source, "tokenizer_config.json", hub_options).get("model_max_length")
    config.update({"sentence_modules": later, "max_seq_length": length, "lower_case_texts": own.get("do_lower_case")})
    # E5 models were trained with a prefix that none of their files records.
    is_e5 = re.search(r"\be5\b", Path(name).name.lower())
    return {"sentence_pooling": pooling, "sentence_prefix": prefix or ("query: " if is_e5 else "")}


def _pooling(name: str, settings: Mapping[str, Any], prefix: str) -> str:
    older = [key.removeprefix("pooling_mode_") for key, is_on in settings.items() if "_mode_" in key and is_on]
    given = older or settings.get("pooling_mode")
    modes = given if isinstance(given, list) else [given]
    if len(modes) != 1 or modes[0] not in POOLINGS:
        raise FewPromptError(f"The encoder {name!r} pools by {listed(modes)}, and not by the mean, CLS or the maximum.")
    if prefix and not settings.get("include_prompt", True):
        raise FewPromptError(f"The encoder {name!r} pools without its prompt, which cannot be done here.")
    return POOLINGS[modes[0]]


def _dense(name: str, path: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    module, _, activation = (settings.get("activation_function") or "torch.nn.Identity").rpartition(".")
    if not module.startswith("torch.nn") or not hasattr(nn, activation) or settings.get("use_residual"):
        raise FewPromptError(f"The encoder {name!r} has a Dense module in {path!r} that is no plain layer of torch's.")
    sizes = {key: settings[key] for key in ("in_features", "out_features")}
    return {"kind": "Dense", "path": path, "bias": settings.get("bias", True), "activation": activation, **sizes}

"""Recognises and loads sentence encoders that were saved by sentence-transformers."""

import json
import re
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers import MODEL_MAPPING, PreTrainedModel

from .backbones import load_weights, loading, optional_file, read_tokenizer
from .errors import FewPromptError, listed

POOLINGS = ("mean", "cls")


def _settings(source: dict[str, Any], name: str, hub_options: dict[str, Any]) -> Any:
    with loading(source["name"], {**hub_options, "revision": source["revision"]}) as options:
        file = optional_file(source["name"], name, options)
        return file and json.loads(file.read_bytes())


def is_sentence_encoder(source: dict[str, Any], **hub_options: Any) -> bool:
    return _settings(source, "modules.json", hub_options) is not None


def reading_settings(source: dict[str, Any], **hub_options: Any) -> dict[str, str]:
    """The config's `sentence_pooling` and `sentence_prefix` for this encoder."""
    pooling = _settings(source, "1_Pooling/config.json", hub_options) or {"pooling_mode": "mean"}
    older = [name.split("_")[2] for name, is_on in pooling.items() if name.startswith("pooling_mode_") and is_on]
    modes = older or [pooling.get("pooling_mode")]
    if len(modes) != 1 or modes[0] not in POOLINGS:
        raise FewPromptError(f"The encoder {source['name']!r} pools by {listed(modes)}, and not by one of {POOLINGS}.")
    # E5 models were trained with a prefix that none of their files records.
    is_e5 = re.search(r"\be5\b", Path(source["name"]).name.lower())
    return {"sentence_pooling": modes[0], "sentence_prefix": "query: " if is_e5 else ""}


def without_pooler(encoder: PreTrainedModel) -> PreTrainedModel:
    """BERT's pooler is never read, and a parameter with no gradient stalls distributed training."""
    if hasattr(encoder, "pooler"):
        encoder.pooler = None  # type: ignore[assignment]
    return encoder


def load_sentence_encoder(source: dict[str, Any], config: Any, **options: Any) -> PreTrainedModel:
    """Checks the weights against `source["checksum"]`, or records it there."""
    if getattr(config, "is_encoder_decoder", False):
        raise FewPromptError(f"The backbone {source['name']!r} is not a sentence encoder of BERT's kind.")
    return load_weights(MODEL_MAPPING, source, config, without_pooler, **options)


def load_sentence_tokenizer(source: dict[str, Any], **hub_options: Any) -> Tokenizer:
    with loading(source["name"], hub_options) as options:
        tokenizer: Any = read_tokenizer(source["name"], revision=source["revision"], **options)
    tokenizer.backend_tokenizer.enable_padding(pad_id=tokenizer.pad_token_id or 0, pad_token=tokenizer.pad_token or "")
    return tokenizer.backend_tokenizer

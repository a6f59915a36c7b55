"""Describes what reads photos: a timm model, or the vision tower of an image-text model such as SigLIP or CLIP."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import MODEL_MAPPING, AutoConfig, AutoImageProcessor, PreTrainedConfig

from ..model.backbones import TIMM, Source, loading, read_tokenizer
from ..model.errors import FewPromptError, listed

IMAGE_TEXT_MODELS = ("siglip", "clip")
PHRASES_AT_A_TIME = 32
RESAMPLING = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # By Pillow's numbers.


def image_backbone_id(name: str | Path) -> str:
    """Takes timm's own names, such as "resnet50", as well as Hub ids and folders."""
    if Path(name).is_dir() or "/" in str(name):
        return str(name)
    import timm  # Late, because it is slow to import.

    try:
        pretrained = timm.models.get_pretrained_cfg(str(name))
    except RuntimeError:
        pretrained = None
    if pretrained is None or not pretrained.hf_hub_id:
        raise FewPromptError(f"timm has no pretrained image backbone named {str(name)!r}.")
    return pretrained.hf_hub_id


def vision_config_of(source: Source, config: PreTrainedConfig, **hub_options: object) -> PreTrainedConfig:
    """It gains `image_settings`, which say how the backbone's own processor prepares a photo."""
    if config.model_type == TIMM:
        own = config.pretrained_cfg
        config.num_labels = 0  # ImageNet's thousand names would fill the config.
        config.image_settings = {
            "size": list(own["input_size"][1:]),
            "crop_pct": own.get("crop_pct") or 0.875,
            "crop_mode": own.get("crop_mode") or "center",
            "interpolation": own.get("interpolation", "bicubic"),
            **{name: list(own[name]) for name in ("mean", "std")},
        }
        return config
    if config.model_type not in IMAGE_TEXT_MODELS:
        raise FewPromptError(
            f"The image backbone {source['name']!r} is neither a timm model nor one of {listed(IMAGE_TEXT_MODELS)}."
        )
    with loading(source, hub_options) as options:
        processor = AutoImageProcessor.from_pretrained(source["name"], trust_remote_code=False, **options).to_dict()
    side, short_edge = config.vision_config.image_size, dict(processor["size"]).get("shortest_edge")
    config.vision_config.image_settings = {
        "size": [side, side],
        "crop_pct": side / (short_edge or side),
        "crop_mode": "center" if short_edge else "squash",
        "interpolation": RESAMPLING[int(processor["resample"])],
        **{name: list(processor[f"image_{name}"]) for name in ("mean", "std")},
    }
    return config.vision_config


def phrase_vectors(source: Source, phrases: Sequence[Sequence[str]], **hub_options: object) -> Tensor:
    """For each list of captions, their mean direction among the vision tower's features; zero if it reads none.

    Only this needs the text tower, which is therefore in no checkpoint.
    """
    return _phrase_vectors(json.dumps([source, phrases, hub_options], default=str))


@functools.lru_cache(maxsize=1)  # Each fold of a cross-validation asks for the same.
@torch.no_grad()
def _phrase_vectors(request: str) -> Tensor:
    source, groups, hub_options = json.loads(request)
    with loading(source, hub_options) as options:
        config = AutoConfig.from_pretrained(source["name"], trust_remote_code=False, **options)
        tokenizer: Any = read_tokenizer(source["name"], split_special_tokens=True, **options)
        model_class: Any = MODEL_MAPPING[type(config)]
        model = model_class.from_pretrained(source["name"], dtype=torch.float32, use_kernels=False, **options)
    # CLIP's unknown token is also its end of text, and it has a token for every byte.
    unknown = tokenizer.unk_token_id if tokenizer.unk_token_id != tokenizer.eos_token_id else None
    length = config.text_config.max_position_embeddings
    # SigLIP reads the state at its last position, so every caption is padded to the full length. SigLIP 2 was
    # trained on lower case, which its tokenizer does not make.
    encode = functools.partial(tokenizer, padding="max_length", truncation=True, max_length=length)
    rows = [
        (n, ids)
        for n, group in enumerate(groups)
        for text in group
        if unknown not in (ids := encode(text.lower())["input_ids"])
    ]
    vectors = torch.zeros(len(groups), config.vision_config.hidden_size)
    for start in range(0, len(rows), PHRASES_AT_A_TIME):
        owners, ids = zip(*rows[start : start + PHRASES_AT_A_TIME], strict=True)
        found = functional.normalize(model.get_text_features(input_ids=torch.tensor(ids)).pooler_output)
        if hasattr(model, "visual_projection"):
            found = found @ model.visual_projection.weight
        vectors.index_add_(0, torch.tensor(owners), found)
    return functional.normalize(vectors)

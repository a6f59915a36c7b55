"""Loads what reads photos: a timm model, or the vision tower of an image-text model such as SigLIP or CLIP."""

import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import MODEL_MAPPING, AutoImageProcessor

from .backbones import load_config, load_weights, loading, read_tokenizer
from .errors import FewPromptError, listed

TIMM = "timm_wrapper"
IMAGE_TEXT_MODELS = ("siglip", "clip")
PHRASES_AT_A_TIME = 32
RESAMPLING = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # By Pillow's numbers.


def _timm() -> Any:
    try:
        import timm
    except ImportError as error:
        raise FewPromptError("This image backbone needs timm: pip install timm") from error
    return timm


def image_backbone_id(name: str | Path) -> str:
    """Takes timm's own names, such as "resnet50", as well as Hub ids and folders."""
    if Path(name).is_dir() or "/" in str(name):
        return str(name)
    try:
        pretrained = _timm().models.get_pretrained_cfg(str(name))
    except RuntimeError:
        pretrained = None
    if pretrained is None or not pretrained.hf_hub_id:
        raise FewPromptError(f"timm has no pretrained image backbone named {str(name)!r}.")
    return pretrained.hf_hub_id


def load_vision_config(source: dict[str, Any], **hub_options: Any) -> Any:
    """A vision tower's config gains `image_settings`, which say how its own processor prepares a photo."""
    config = load_config(source, **hub_options)
    if config.model_type == TIMM:
        config.num_labels = 0  # ImageNet's thousand names would fill the config.
        return config
    if config.model_type not in IMAGE_TEXT_MODELS:
        raise FewPromptError(
            f"The image backbone {source['name']!r} is neither a timm model nor one of {listed(IMAGE_TEXT_MODELS)}."
        )
    with loading(source["name"], {**hub_options, "revision": source["revision"]}) as options:
        processor = AutoImageProcessor.from_pretrained(source["name"], trust_remote_code=False, **options).to_dict()
    side, short_edge = config.vision_config.image_size, dict(processor["size"]).get("shortest_edge")
    config.vision_config.image_settings = {
        "size": [side, side],
        "crop_pct": side / (short_edge or side),
        "crop_mode": "center" if short_edge else "squash",
        "interpolation": RESAMPLING[int(processor["resample"])],
        "mean": list(processor["image_mean"]),
        "std": list(processor["image_std"]),
    }
    return config.vision_config


def load_image_backbone(source: dict[str, Any], config: Any, **options: Any) -> Any:
    if config.model_type == TIMM:
        _timm()
    config._attn_implementation = None  # It chooses its own.
    backbone = load_weights(MODEL_MAPPING, source, config, **options)
    for layer in backbone.modules():
        if isinstance(layer, nn.MultiheadAttention) and layer.batch_first:
            layer.register_forward_pre_hook(_keys_by_position)
    return backbone


def _keys_by_position(layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Lays the keys out as the layer transposes them. Otherwise torch copies its frozen weights for every patch."""
    if len(inputs) != 3 or inputs[1] is not inputs[2] or inputs[0] is inputs[1]:
        return inputs
    keys = inputs[1].transpose(0, 1).contiguous().transpose(0, 1)
    return inputs[0], keys, keys


def image_feature_size(image_backbone: Any) -> int:
    if image_backbone.config.model_type != TIMM:
        return image_backbone.config.hidden_size
    network = image_backbone.timm_model
    return getattr(network, "head_hidden_size", network.num_features)


def pooled_features(image_backbone: Any, pixel_values: Tensor) -> Tensor:
    if image_backbone.config.model_type == TIMM:
        return image_backbone.timm_model(pixel_values)
    return image_backbone(pixel_values=pixel_values).pooler_output


def phrase_vectors(source: Mapping[str, Any], phrases: Sequence[Sequence[str]], **hub_options: Any) -> Tensor:
    """For each list of captions, their mean direction among the vision tower's features; zero if it reads none.

    Only this needs the text tower, which is therefore in no checkpoint.
    """
    return _phrase_vectors(json.dumps([source, phrases, hub_options], default=str))


@functools.lru_cache(maxsize=1)  # Each fold of a cross-validation asks for the same.
@torch.no_grad()
def _phrase_vectors(request: str) -> Tensor:
    source, groups, hub_options = json.loads(request)
    config = load_config(source, **hub_options)
    with loading(source["name"], {**hub_options, "revision": source["revision"]}) as options:
        tokenizer: Any = read_tokenizer(source["name"], split_special_tokens=True, **options)
        model_class: Any = MODEL_MAPPING[type(config)]
        model = model_class.from_pretrained(source["name"], dtype=torch.float32, **options)
    # CLIP's unknown token is also its end of text, and it has a token for every byte.
    unknown = tokenizer.unk_token_id if tokenizer.unk_token_id != tokenizer.eos_token_id else None
    length = config.text_config.max_position_embeddings
    # SigLIP reads the state at its last position, so every caption is padded to the full length.
    encode = functools.partial(tokenizer, padding="max_length", truncation=True, max_length=length)
    rows = [
        (n, ids)
        for n, group in enumerate(groups)
        for text in group
        if unknown not in (ids := encode(text)["input_ids"])
    ]
    vectors = torch.zeros(len(groups), config.vision_config.hidden_size)
    for start in range(0, len(rows), PHRASES_AT_A_TIME):
        owners, ids = zip(*rows[start : start + PHRASES_AT_A_TIME], strict=True)
        found = functional.normalize(model.get_text_features(input_ids=torch.tensor(ids)).pooler_output)
        if hasattr(model, "visual_projection"):
            found = found @ model.visual_projection.weight
        vectors.index_add_(0, torch.tensor(owners), found)
    return functional.normalize(vectors)

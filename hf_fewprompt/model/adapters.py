"""Several named prompt adapters on one backbone in memory, with PEFT's verbs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from .backbones import HUB_OPTIONS, SHARED_HUB_OPTIONS, load_masked_lm, pick
from .errors import FewPromptError, listed, refuse_arguments
from .image_backbones import load_image_backbone
from .loading import apply_arguments
from .lora import without_lora
from .saving import can_be_light
from .sentence_backbones import load_sentence_encoder

# An adapter is these attributes. Its encoders have their own LoRA layers, around shared tensors.
_PARTS = (
    "config",
    "language_model",
    "image_model",
    "sentence_model",
    "prompt",
    "sentence",
    "photo",
    "finder",
    "novelty",
    "calibration",
    "processor",
    "retokenizer",
    "edited_card",
    "card_metadata",
    "published_checksums",
)


class NamedAdapters:
    """The model's own prompt is the adapter "default". Only the active adapter predicts, trains and is saved."""

    active_adapter: Any
    resting_adapters: dict[str, dict[str, Any]]

    @property
    def adapter_names(self) -> list[str]:
        return sorted([self.active_adapter, *self.resting_adapters])

    def active_adapters(self) -> list[str]:
        return [self.active_adapter]

    def load_adapter(self: Any, checkpoint: str | Path, adapter_name: str, **options: Any) -> None:
        """Adds a light checkpoint of the same backbone, without making it active."""
        if adapter_name in self.adapter_names:
            raise FewPromptError(f"There is already an adapter named {adapter_name!r}.")
        if not can_be_light(self):
            raise FewPromptError("Adapters share an unchanged backbone, and this model is a full checkpoint.")
        # An adapter takes its place and precision from the model.
        refuse_arguments("load_adapter", pick(options, ("dtype", "torch_dtype", "device_map", "attn_implementation")))
        config = self.read_config(self.resolve_name(checkpoint), options)
        apply_arguments(config, options)
        if config.checkpoint_kind != "light":
            raise FewPromptError(f"{str(checkpoint)!r} is a full checkpoint, and only light ones are adapters.")
        if config.backbone and self.config.backbone and config.backbone["checksum"] != self.config.backbone["checksum"]:
            raise FewPromptError(
                f"{str(checkpoint)!r} was trained on {config.backbone['name']!r}, which does not match "
                f"this model's backbone, {self.config.backbone['name']!r}."
            )
        backbones = self._backbones_for(config, pick(options, SHARED_HUB_OPTIONS))
        adapter = type(self).from_pretrained(
            checkpoint, config=config, dtype=self.dtype, backbones=backbones, **pick(options, HUB_OPTIONS)
        )
        self.resting_adapters[adapter_name] = {part: getattr(adapter, part) for part in _PARTS}

    def _backbones_for(self: Any, config: Any, options: dict[str, Any]) -> list[Any]:
        """The backbones that `config` names. Those that an adapter already holds are shared."""
        adapters = ({part: getattr(self, part) for part in _PARTS}, *self.resting_adapters.values())

        def backbone(part: str, field: str, load: Callable[..., Any], own_config: Any) -> Any:
            if (source := getattr(config, field)) is None:
                return None
            for held in adapters:
                trains = part == "image_model" and (config.train_image_backbone or held["config"].train_image_backbone)
                if not trains and (getattr(held["config"], field) or {}).get("checksum") == source["checksum"]:
                    return held[part] if part == "image_model" else without_lora(held[part], merge=False)
            return load(source, own_config, **options)

        return [
            backbone("language_model", "backbone", load_masked_lm, config.text_config),
            backbone("image_model", "image_backbone", load_image_backbone, config.vision_config),
            backbone("sentence_model", "sentence_backbone", load_sentence_encoder, config.sentence_config),
        ]

    def set_adapter(self: Any, adapter_name: str) -> None:
        self._require_adapter(adapter_name)
        if adapter_name == self.active_adapter:
            return
        device, dtype, training = self.device, self.dtype, self.training
        self.resting_adapters[self.active_adapter] = {part: getattr(self, part) for part in _PARTS}
        for part, value in self.resting_adapters.pop(adapter_name).items():
            setattr(self, part, value)
        self.active_adapter = adapter_name
        self.to(device, dtype).train(training)
        self.freeze_untrained()

    def delete_adapter(self, adapter_name: str) -> None:
        """Removes an adapter. If it was active, the first of the others becomes so."""
        self._require_adapter(adapter_name)
        if not self.resting_adapters:
            raise FewPromptError(f"{adapter_name!r} is the only adapter, and the model needs one.")
        if adapter_name == self.active_adapter:
            self.set_adapter(next(iter(self.resting_adapters)))
        del self.resting_adapters[adapter_name]

    def _require_adapter(self, adapter_name: str) -> None:
        if adapter_name not in self.adapter_names:
            raise FewPromptError(f"There is no adapter {adapter_name!r}; there are {listed(self.adapter_names)}.")

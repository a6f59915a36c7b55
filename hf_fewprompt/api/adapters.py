"""Several named adapters on one backbone in memory, with PEFT's verbs."""

from pathlib import Path
from typing import Any

from transformers import PreTrainedModel

from ..hub.locating import resolve_checkpoint
from ..model.backbones import BACKBONES, HUB_OPTIONS, IMAGE_MODEL, SHARED_HUB_OPTIONS, Backbone, Options, pick
from ..model.checkpoints import apply_arguments
from ..model.configuration_fewprompt import FewPromptConfig
from ..model.errors import FewPromptError, listed, refuse_arguments
from ..model.lora import without_lora
from ..model.modeling_fewprompt import READERS, FewPromptModel

# An adapter is these attributes. Its encoders have their own LoRA layers, around shared tensors.
_PARTS = (
    *(kind.attribute for kind in BACKBONES),
    *(reader.name for reader in READERS),
    *("config", "finder", "novelty", "calibration", "processor", "edited_card", "card_metadata", "published_checksums"),
)


class ModelWithAdapters(FewPromptModel):
    """The model's own weights are the adapter "default". Only the active adapter predicts, trains and is saved."""

    active_adapter: Any = "default"

    def __init__(self, config: FewPromptConfig, **backbones: PreTrainedModel | None) -> None:
        super().__init__(config, **backbones)
        self.resting_adapters: dict[str, dict[str, Any]] = {}

    @property
    def adapter_names(self) -> list[str]:
        """The names of all that are loaded."""
        return sorted([self.active_adapter, *self.resting_adapters])

    def active_adapters(self) -> list[str]:
        return [self.active_adapter]

    def load_adapter(self, checkpoint: str | Path, adapter_name: str, **options: object) -> None:  # type: ignore[override]
        """Adds a light checkpoint of the same backbone, without making it active."""
        if adapter_name in self.adapter_names:
            raise FewPromptError(f"There is already an adapter named {adapter_name!r}.")
        if not self.can_be_light():
            raise FewPromptError("Adapters share an unchanged backbone, and this model is a full checkpoint.")
        # An adapter takes its place and precision from the model.
        refuse_arguments("load_adapter", pick(options, ("dtype", "torch_dtype", "device_map", "attn_implementation")))
        config = self.read_config(resolve_checkpoint(checkpoint), options)
        apply_arguments(config, options)
        if config.checkpoint_kind != "light":
            raise FewPromptError(f"{str(checkpoint)!r} is a full checkpoint, and only light ones are adapters.")
        if config.backbone and self.config.backbone and config.backbone["checksum"] != self.config.backbone["checksum"]:
            raise FewPromptError(
                f"{str(checkpoint)!r} was trained on {config.backbone['name']!r}, which does not match "
                f"this model's backbone, {self.config.backbone['name']!r}."
            )
        named = (kind for kind in BACKBONES if getattr(config, kind.source_field))
        backbones = {kind.attribute: self._shared(kind, config, options) for kind in named}
        adapter = type(self).from_pretrained(
            checkpoint, config=config, dtype=self.dtype, backbones=backbones, **pick(options, HUB_OPTIONS)
        )
        self.resting_adapters[adapter_name] = _parts_of(adapter)

    def _shared(self, kind: Backbone, config: FewPromptConfig, options: Options) -> PreTrainedModel:
        """The backbone that `config` names, from an adapter that holds it already if there is one."""
        checksum = getattr(config, kind.source_field)["checksum"]
        for held in (_parts_of(self), *self.resting_adapters.values()):
            trains = kind is IMAGE_MODEL and (config.train_image_backbone or held["config"].train_image_backbone)
            if not trains and (getattr(held["config"], kind.source_field) or {}).get("checksum") == checksum:
                return without_lora(held[kind.attribute], merge=False)
        return kind.load(config, **pick(options, SHARED_HUB_OPTIONS))

    def set_adapter(self, adapter_name: str) -> None:  # type: ignore[override]
        """Makes an adapter the active one."""
        self._require_adapter(adapter_name)
        if adapter_name == self.active_adapter:
            return
        device, dtype, training = self.device, self.dtype, self.training
        self.resting_adapters[self.active_adapter] = _parts_of(self)
        for part, value in self.resting_adapters.pop(adapter_name).items():
            setattr(self, part, value)
        self.active_adapter = adapter_name
        self.to(device, dtype).train(training)  # type: ignore[call-arg, arg-type]
        self.freeze_untrained()

    def delete_adapter(self, adapter_name: str) -> None:  # type: ignore[override]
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


def _parts_of(model: FewPromptModel) -> dict[str, Any]:
    return {part: getattr(model, part) for part in _PARTS}

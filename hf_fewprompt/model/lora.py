"""LoRA on the encoder's linear layers, through peft."""

import copy
import functools

import torch
from torch import nn
from transformers import PreTrainedModel

from .errors import FewPromptError

# Not "default", which `peft.get_peft_model` may add on top.
ADAPTER_NAME = "fewprompt"
_NEEDS_PEFT = "This model uses LoRA, which needs peft: pip install peft"


def is_lora(parameter_name: str) -> bool:
    return ".lora_" in parameter_name


def has_lora(module: nn.Module) -> bool:
    return any(is_lora(name) for name, _ in module.named_parameters())


@functools.cache
def _always_active_linear() -> type:
    try:
        from peft.tuners.lora import Linear
    except ImportError as error:
        raise FewPromptError(_NEEDS_PEFT) from error

    class AlwaysActiveLinear(Linear):
        """`get_peft_model` activates its own adapter alone, which would switch off what the model has learned."""

        @property
        def active_adapters(self) -> list[str]:
            return list(dict.fromkeys([ADAPTER_NAME, *super().active_adapters]))

    AlwaysActiveLinear.__qualname__ = AlwaysActiveLinear.__name__
    return AlwaysActiveLinear


def __getattr__(name: str) -> type:
    """Lets pickle find the class, which is made late because peft is optional and slow to import."""
    if name != "AlwaysActiveLinear":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _always_active_linear()


def add_lora(backbone: PreTrainedModel, rank: int, alpha: int) -> None:
    try:
        from peft import LoraConfig, inject_adapter_in_model
    except ImportError as error:
        raise FewPromptError(_NEEDS_PEFT) from error

    encoder = backbone.base_model
    targets = [name for name, layer in encoder.named_modules() if isinstance(layer, nn.Linear)]
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=alpha, target_modules=targets), encoder, ADAPTER_NAME)
    for name in targets:
        encoder.get_submodule(name).__class__ = _always_active_linear()


def without_lora(backbone: PreTrainedModel, merge: bool, overwrite: bool = False) -> PreTrainedModel:
    """A copy with plain layers. It shares each tensor that it does not change, or with `overwrite`, every tensor."""
    shared = {id(tensor): tensor for tensor in (*backbone.parameters(), *backbone.buffers())}
    plain = copy.deepcopy(backbone, shared)
    for name, layer in list(plain.named_modules()):
        if not hasattr(layer, "base_layer"):
            continue
        linear = layer.get_submodule("base_layer")
        if merge:
            with torch.no_grad():
                weight = linear.weight if overwrite else linear.weight.clone()
                up, down = (part[ADAPTER_NAME].weight.to(weight.dtype) for part in (layer.lora_B, layer.lora_A))
                merged = weight.addmm_(up, down, alpha=layer.scaling[ADAPTER_NAME])
            linear.weight = nn.Parameter(merged, requires_grad=False)
        plain.set_submodule(name, linear)
    vars(plain.base_model).pop("peft_config", None)
    return plain

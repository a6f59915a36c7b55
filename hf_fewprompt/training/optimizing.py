"""Which parameters train, and at what rate."""

import contextlib
import warnings
from collections.abc import Iterator

from torch import nn

from ..inference.student import frozen_linear_layers
from ..model.image_prompt import ImagePrompt
from ..model.modeling_fewprompt import FewPromptModel
from ..model.prompt_layout import PromptModule
from ..model.readers import Verbalizer
from .arguments import LEARNING_RATES, FewPromptTrainingArguments


def learning_rates(model: FewPromptModel, args: FewPromptTrainingArguments, rate: float) -> dict[nn.Parameter, float]:
    """For each parameter that trains. `rate` is the text encoders'."""
    own: dict[nn.Parameter, float] = {}
    for kind, its_rate in ((Verbalizer, args.label_learning_rate), (PromptModule, args.prompt_learning_rate)):
        own |= {p: its_rate for part in model.modules() if isinstance(part, kind) for p in part.parameters()}
    own |= dict.fromkeys(model.image_model.parameters() if model.image_model else (), LEARNING_RATES["full"])
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if rate and all(parameter in own for parameter in trained):
        advice = "Set prompt_learning_rate and label_learning_rate."
        warnings.warn(f"learning_rate is the language model's, of which nothing trains here. {advice}", stacklevel=3)
    return {parameter: own.get(parameter, rate) for parameter in trained}


@contextlib.contextmanager
def only_reader(model: FewPromptModel | None, name: str | None) -> Iterator[None]:
    """Freezes the other readers: a parameter that could train and gets no gradient stalls distributed training."""
    with contextlib.ExitStack() as thawing:
        if model is not None and name is not None:  # A search has no model between trials.
            reader = model.readers[name]
            photos = [model.image_model] * any(isinstance(part, ImagePrompt) for part in reader.modules())
            used = set(nn.ModuleList([reader, getattr(model, reader.backbone.attribute), *photos]).parameters())
            for parameter in {p for p in model.parameters() if p.requires_grad} - used:
                thawing.callback(parameter.requires_grad_(False).requires_grad_)
        yield


@contextlib.contextmanager
def frozen_layers_in_bf16(encoder: nn.Module, is_wanted: bool) -> Iterator[None]:
    """Afterwards they have their own weights back, unrounded."""
    with contextlib.ExitStack() as restoring:
        for layer in frozen_linear_layers([encoder]) if is_wanted else ():
            for parameter in layer.parameters():
                restoring.callback(setattr, parameter, "data", parameter.data)
            layer.bfloat16()
        yield


def scale_lora(encoder: nn.Module, share: float) -> None:
    """Keeps a share of the change that LoRA makes to the encoder's weights."""
    for name, parameter in encoder.named_parameters():
        if ".lora_B." in name:
            parameter.data *= share

"""`TrainingArguments` with defaults for a few dozen rows on a CPU."""

import contextlib
import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import torch
from accelerate.state import AcceleratorState, GradientState, PartialState
from transformers import TrainingArguments

from ..model.checkpoints import choose_device
from ..model.configuration_fewprompt import FewPromptConfig
from ..model.errors import FewPromptError, refuse_arguments, require_choice
from ..model.modeling_fewprompt import READERS, uses_bf16
from ..tasks.presets import PROMPT_LEARNING_RATE
from .seeding import own_generators

LEARNING_RATES = {"prompt": 0.0, "lora": 8e-4, "full": 1e-5}
# Saving and the LM's head need whole tensors in one process, and Liger has no kernels for an encoder.
UNSUPPORTED = ("fsdp", "deepspeed", "parallelism_config", "use_liger_kernel")


def default_learning_rate(config: FewPromptConfig, reader: str | None = None) -> float:
    """ALBERT runs one layer many times, so a step on its LoRA goes that much further."""
    own = {kind.name: getattr(config, kind.backbone.config_field) for kind in READERS if kind.reads == "text"}
    text = own.get(reader or "") or config.encoder_configs[-1]
    reuse = text.num_hidden_layers / getattr(text, "num_hidden_groups", text.num_hidden_layers)
    return LEARNING_RATES[config.tuning] / (math.sqrt(reuse) if config.tuning == "lora" else 1)


def _option(default: object, description: str) -> Any:
    return field(default=default, metadata={"help": description})


@dataclass
class FewPromptTrainingArguments(TrainingArguments):
    """`TrainingArguments`, with a rate for each part of the model, R-Drop, and defaults for a few dozen rows."""

    learning_rate: float | None = _option(None, "The encoders' rate. Default: 8e-4 for LoRA, else 1e-5.")  # type: ignore[assignment]
    prompt_learning_rate: float = _option(PROMPT_LEARNING_RATE, "Rate for soft, adaptive and image modules.")
    label_learning_rate: float = _option(3e-5, "Rate for the verbalizer's label vectors.")
    rdrop_alpha: float | None = _option(None, "Weight of the R-Drop term; 0 for one pass. Default: the method's.")
    reader: str | None = _option(None, "'sentence', 'prompt' or 'photo', to train it alone. Default: their sum.")
    balance_labels: bool = _option(True, "Add the log of each label's share to its logit in the loss.")
    sort_by_length: bool = _option(True, "Batch rows of like length together.")
    bf16: bool | None = _option(None, "Mixed precision. Default: on where the hardware has bf16.")  # type: ignore[assignment]
    num_train_epochs: float = _option(8.0, "Passes over the training rows.")
    warmup_steps: float = _option(0.1, "Warm-up steps; under 1, a share of all steps.")
    remove_unused_columns: bool = _option(False, "Off: the collator reads the raw columns.")

    def __post_init__(self) -> None:
        for name in ("learning_rate", "prompt_learning_rate", "label_learning_rate", "rdrop_alpha"):
            if getattr(self, name) is not None and not getattr(self, name) >= 0:
                raise FewPromptError(f"{name} must be 0 or more, not {getattr(self, name)}.")
        self.refuse_unsupported()
        device = torch.device("cpu") if self.use_cpu else choose_device()
        if device.type == "cpu":
            self.use_cpu, self.dataloader_pin_memory = True, False
        if self.bf16 is None:
            self.bf16 = not self.fp16 and uses_bf16(device)
        super().__post_init__()

    def refuse_unsupported(self) -> None:
        refuse_arguments("FewPromptTrainer", {name: getattr(self, name) or None for name in UNSUPPORTED})
        require_choice("label_names", self.label_names, (None, ["labels"]))

    @property
    def rows_per_step(self) -> int:
        return self.train_batch_size * self.gradient_accumulation_steps * self.world_size


def with_prompt_arguments(args: TrainingArguments | None) -> FewPromptTrainingArguments:
    """Stock `TrainingArguments` work too: the prompt's own arguments take their defaults."""
    if args is None:
        return FewPromptTrainingArguments(output_dir="trainer_output")
    if not isinstance(args, FewPromptTrainingArguments):
        stock, args = args, object.__new__(FewPromptTrainingArguments)
        vars(args).update(vars(stock))
    args.refuse_unsupported()
    return args


class _OneDeviceArguments(FewPromptTrainingArguments):
    @property
    def n_gpu(self) -> int:
        return min(super().n_gpu, 1)  # DataParallel would multiply the batch, and gain nothing.


@contextlib.contextmanager
def passing_arguments(device: torch.device, precision: str, **settings: object) -> Iterator[FewPromptTrainingArguments]:
    """Arguments for a run that leaves nothing behind: no log, no folder and no change to global state."""
    with tempfile.TemporaryDirectory() as folder, own_generators(device), contextlib.ExitStack() as restoring:
        # Left as a run sets them, they would fix the device and precision of the caller's own `Accelerator`.
        for singleton in (PartialState, AcceleratorState, GradientState):
            restoring.enter_context(patch.dict(singleton._shared_state, clear=True))
        hardware = {"use_cpu": device.type == "cpu", "bf16": uses_bf16(device, precision)}
        yield _OneDeviceArguments(folder, save_strategy="no", logging_strategy="no", **hardware, **settings)  # type: ignore[arg-type]

"""What the scripts that train starters share: each reader trains alone, in a stage that can be taken up again."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import nn
from transformers import Trainer
from transformers.trainer_utils import get_last_checkpoint

from hf_fewprompt.model.safe_folder import WEIGHTS
from hf_fewprompt.training.optimizing import frozen_layers_in_bf16


@dataclass
class StarterArguments:
    recipe: Path = field(metadata={"help": "The recipe, a JSON file."})
    data_dir: Path = field(metadata={"help": "The folder that the recipe's paths are relative to."})


def without_dropout(model: Any) -> Any:
    """It buys nothing in a single pass over the rows."""
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    return model


def train_stage(model: Any, reader: str, make_trainer: Callable[[Any], Trainer], arguments: Any, folder: Path) -> None:
    """Trains one reader, or takes up what an earlier run left in `folder`."""
    if (folder / WEIGHTS).exists():
        others = [name for name in model.readers if name != reader]
        foreign = tuple(f"{part}." for name in others for part in (name, model.readers[name].backbone.attribute))
        saved = {name: tensor for name, tensor in load_file(folder / WEIGHTS).items() if not name.startswith(foreign)}
        model.load_state_dict(saved, strict=False)
        return
    arguments = copy.copy(arguments)
    vars(arguments).update(reader=reader, output_dir=str(folder))
    trainer = make_trainer(arguments)
    with frozen_layers_in_bf16(model.encoders[reader].base_model, arguments.bf16):
        trainer.train(resume_from_checkpoint=get_last_checkpoint(folder) if folder.is_dir() else None)
    trainer.save_model()

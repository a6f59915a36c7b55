"""What `FewPromptTrainer` tells the model's card."""

from collections.abc import Sized
from dataclasses import dataclass
from typing import Any

from transformers import TrainerCallback

from ..model.card_edits import joined
from ..model.errors import refuse_arguments
from ..model.modeling_fewprompt import FewPromptModel
from .arguments import FewPromptTrainingArguments

_METADATA = {"language": "language", "license": "license", "finetuned_from": "base_model", "dataset_tags": "datasets"}
_SETTINGS = {"dataset": "data set", "dataset_args": "data set arguments"}


@dataclass(eq=False)
class RecordsSettings(TrainerCallback):
    """Runs when training begins, by when a search has made its model and chosen its arguments."""

    has_own_loss: bool

    def on_train_begin(self, args: FewPromptTrainingArguments, *unused: object, **parts: Any) -> None:  # type: ignore[override]
        config, rows = parts["model"].config, parts["train_dataloader"].dataset
        if args.rdrop_alpha is not None:
            config.rdrop_alpha = args.rdrop_alpha
        for fact in ("scores", "recipe", "weights"):  # They were the earlier weights'.
            config.training_summary.pop(fact, None)
        config.training_summary["rows"] = len(rows) if isinstance(rows, Sized) else None
        config.training_summary["settings"] = {
            **({"steps": args.max_steps} if args.max_steps > 0 else {"epochs": args.num_train_epochs}),
            "batch size": args.rows_per_step,
            "learning rate": args.learning_rate,
            "prompt learning rate": args.prompt_learning_rate,
            "seed": args.seed,
            **({"loss": "compute_loss_func", "R-Drop weight": 0} if self.has_own_loss else {}),
        }


def add_to_card(model: FewPromptModel, **given: object) -> None:
    """Takes the arguments of `Trainer.create_model_card`. The title is always the folder's or repository's name."""
    refuse_arguments("create_model_card", given, accepted=[*_METADATA, *_SETTINGS, "tags", "tasks"])
    fields = {field: given.get(name) for name, field in _METADATA.items()}
    tags = ({"tags": given.get(name)} for name in ("tags", "tasks"))
    model.card_metadata.update(joined(model.card_metadata, fields, *tags))
    for name, title in _SETTINGS.items():
        if given.get(name) is not None:
            model.config.training_summary.setdefault("settings", {})[title] = given[name]

"""What `FewPromptTrainer` tells the model's card."""

from typing import Any

from transformers import TrainerCallback
from transformers.trainer_utils import has_length

from ..model.card_edits import joined
from ..model.errors import refuse_arguments


class RecordsSettings(TrainerCallback):
    """Runs when training begins, by when a search has made its model and chosen its arguments."""

    def __init__(self, has_own_loss: bool) -> None:
        self.has_own_loss = has_own_loss

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        config, rows = kwargs["model"].config, kwargs["train_dataloader"].dataset
        if args.rdrop_alpha is not None:
            config.rdrop_alpha = args.rdrop_alpha
        for fact in ("scores", "recipe", "weights"):  # They were the earlier weights'.
            config.training_summary.pop(fact, None)
        config.training_summary["rows"] = len(rows) if has_length(rows) else None
        config.training_summary["settings"] = {
            **({"steps": args.max_steps} if args.max_steps > 0 else {"epochs": args.num_train_epochs}),
            "batch size": args.rows_per_step,
            "learning rate": args.learning_rate,
            "prompt learning rate": args.prompt_learning_rate,
            "seed": args.seed,
            **({"loss": "compute_loss_func", "R-Drop weight": 0} if self.has_own_loss else {}),
        }


def add_to_card(
    model: Any,
    language: str | list[str] | None = None,
    license: str | None = None,
    tags: str | list[str] | None = None,
    model_name: str | None = None,
    finetuned_from: str | None = None,
    tasks: str | list[str] | None = None,
    dataset_tags: str | list[str] | None = None,
    dataset: str | list[str] | None = None,
    dataset_args: str | list[str] | None = None,
    **unsupported: object,
) -> None:
    """Takes the arguments of `Trainer.create_model_card`. The title is always the folder's or repository's name."""
    refuse_arguments("create_model_card", {"model_name": model_name, **unsupported})
    fields = {"language": language, "license": license, "base_model": finetuned_from, "datasets": dataset_tags}
    model.card_metadata.update(joined(model.card_metadata, fields, {"tags": tags}, {"tags": tasks}))
    for name, value in (("data set", dataset), ("data set arguments", dataset_args)):
        if value is not None:
            model.config.training_summary.setdefault("settings", {})[name] = value

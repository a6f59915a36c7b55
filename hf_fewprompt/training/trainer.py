"""`Trainer`, with R-Drop, separate learning rates, length-sorted batches and photos encoded once."""

import contextlib
import copy
from pathlib import Path
from typing import Any

import torch
from datasets import ClassLabel, Dataset
from torch import Tensor, nn
from transformers import Trainer

from ..evaluation.metrics import compute_metrics as default_metrics
from ..model.hardware import leave_process_group_at_exit
from ..model.images import is_absent
from ..model.publishing import check_publishable
from .arguments import LEARNING_RATES, FewPromptTrainingArguments, default_learning_rate
from .collator import FewPromptCollator, label_ids
from .losses import negative_log_likelihood, rdrop_loss
from .photos import chances_of_showing, check_photos, undecoded, with_image_features
from .sampler import SimilarLengthSampler, pieces_by_length

CPU_TOKENS_PER_PIECE = 640
_SCORES = ("accuracy", "macro_f1", "weighted_f1")


class FewPromptTrainer(Trainer):
    """Trains a `FewPromptModel` on raw rows (`text`, `label`, and perhaps `aspect` and `image`) or tokenized ones.

    The collator and the metrics have defaults. Every other argument is `Trainer`'s.
    """

    args: FewPromptTrainingArguments
    model: Any
    train_dataset: Any
    eval_dataset: Any
    share_of_batch = 1.0

    def __init__(self, model: Any = None, args: Any = None, *more: Any, **kwargs: Any) -> None:
        super().__init__(model, _with_prompt_arguments(args), *more, **kwargs)
        if (more[0] if more else kwargs.get("data_collator")) is None:
            self.data_collator = FewPromptCollator(self.model.processor)
        self.compute_metrics = self.compute_metrics or default_metrics
        self.model_accepts_loss_kwargs = False  # Also when a PEFT wrapper hides the model's own flag.
        if self.args.world_size > 1:
            leave_process_group_at_exit()
        if self.args.push_to_hub:
            check_publishable(self.model)
        if self.args.learning_rate is None:
            self.args = copy.copy(self.args)
            self.args.learning_rate = default_learning_rate(self.model.config)
        self.train_dataset = self._prepared(self.train_dataset)
        self.eval_dataset = self._prepared(self.eval_dataset)
        self.log_prior = torch.zeros(self.model.config.num_labels)
        self.photo_chances = torch.full_like(self.log_prior, 1 - self.model.config.image_dropout)
        if self.train_dataset is not None and hasattr(self.train_dataset, "__len__"):
            self._study(self.train_dataset)

    def _prepared(self, rows: Any) -> Any:
        """Gives our collator label ids, and a frozen backbone's features in place of photos."""
        if isinstance(rows, dict):
            return {name: self._prepared(part) for name, part in rows.items()}
        if not isinstance(rows, Dataset) or not isinstance(self.data_collator, FewPromptCollator):
            return rows
        rows = undecoded(rows.with_format(None))
        if "label" in rows.column_names and "labels" not in rows.column_names:
            rows = rows.add_column("labels", self._label_ids(rows))
        if self.model.image_model is None or "image" not in rows.column_names:
            return rows
        if "image_features" not in rows.column_names:
            check_photos(rows["image"])
        if self.model.config.train_image_backbone:
            return rows.remove_columns([name for name in ("image_features",) if name in rows.column_names])
        return with_image_features(self.model, rows)

    def _label_ids(self, rows: Any) -> list[int]:
        labels = self.model.config.labels
        if not isinstance(rows, Dataset):
            return [int(row["labels"]) if "labels" in row else label_ids([row["label"]], labels)[0] for row in rows]
        if "labels" in rows.column_names:
            return [int(label) for label in rows["labels"]]
        feature, values = rows.features["label"], list(rows.with_format(None)["label"])
        by_name = isinstance(feature, ClassLabel) and set(feature.names) <= set(labels)
        return label_ids(feature.int2str(values) if by_name else values, labels)

    def _study(self, rows: Any) -> None:
        """Measures how the labels and the photos are spread over the training rows."""
        labels, config = torch.tensor(self._label_ids(rows)), self.model.config
        if self.args.balance_labels:
            # Logit adjustment (Menon et al., "Long-tail learning via logit adjustment"): the skew is learned here
            # and not by the model.
            counts = torch.bincount(labels, minlength=config.num_labels).clamp(min=1)
            self.log_prior = (counts / counts.max()).log()
        if self.model.image_model is not None:
            has_photo = torch.tensor([_has_photo(row) for row in rows])
            self.photo_chances = chances_of_showing(has_photo, labels, config.num_labels, config.image_dropout)

    @property
    def rdrop_alpha(self) -> float:
        return self.model.config.rdrop_alpha if self.args.rdrop_alpha is None else self.args.rdrop_alpha

    @property
    def rows_per_step(self) -> int:
        return self.args.train_batch_size * self.args.gradient_accumulation_steps * self.args.world_size

    def training_step(self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Tensor:
        """On a CPU, a batch of long texts runs in pieces: the gradient is the same, in a fraction of the memory."""
        if self.args.device.type != "cpu" or "attention_mask" not in inputs:
            return super().training_step(model, inputs, num_items_in_batch)
        real = inputs["attention_mask"].bool()
        lengths = real.sum(1).clamp(max=self.model.config.max_length).tolist()
        pieces = pieces_by_length(lengths, CPU_TOKENS_PER_PIECE // (2 if self.rdrop_alpha else 1))
        if len(pieces) == 1:
            return super().training_step(model, inputs, num_items_in_batch)
        total = torch.zeros(())
        for rows in pieces:
            piece = {name: tensor[rows] for name, tensor in inputs.items()}
            piece.update({name: piece[name][:, real[rows].any(0)] for name in ("input_ids", "attention_mask")})
            self.share_of_batch = len(rows) / len(lengths)
            # Processes have different numbers of pieces, so they exchange gradients after the last one only.
            with contextlib.nullcontext() if rows is pieces[-1] else self.accelerator.no_sync(model):
                total += super().training_step(model, piece, num_items_in_batch)
        self.share_of_batch = 1.0
        return total

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """Eq. 21, with both dropout passes in one doubled batch; the plain NLL when the R-Drop weight is 0."""
        inputs = dict(inputs)
        labels: Tensor = inputs.pop("labels")
        alpha = self.rdrop_alpha
        if return_outputs and not model.training:
            outputs = model(**inputs, labels=labels)
            return outputs.loss, outputs
        if model.training and inputs.keys() & {"pixel_values", "image_features"}:
            shown = torch.rand(len(labels)) < self.photo_chances[labels.cpu()]
            inputs["image_mask"] = inputs.get("image_mask", 1) * shown.to(labels.device).long()
        if alpha:
            inputs = {name: torch.cat([tensor, tensor]) for name, tensor in inputs.items()}
        outputs = model(**inputs, output_masks=True)
        logits = outputs.mask_logits + self.log_prior.to(labels.device)
        first, second = logits[: len(labels)], logits[len(labels) :]
        loss = rdrop_loss(first, second, labels, alpha) if alpha else negative_log_likelihood(first, labels)
        loss = loss * self.share_of_batch
        return (loss, outputs) if return_outputs else loss

    def create_optimizer(self, model: Any = None) -> Any:
        if self.optimizer is None:
            model = self.model if model is None else model
            decayed = set(self.get_decay_parameter_names(model))
            groups: dict[tuple[float, float], list[nn.Parameter]] = {}
            for name, parameter in model.named_parameters():
                if parameter.requires_grad:
                    decay = self.args.weight_decay if name in decayed else 0.0
                    groups.setdefault((self._learning_rate(name), decay), []).append(parameter)
            optimizer_class, options = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(
                self.args, model
            )
            self.optimizer = optimizer_class(
                [{"params": group, "lr": rate, "weight_decay": decay} for (rate, decay), group in groups.items()],
                **options,
            )
        return self.optimizer

    def _learning_rate(self, parameter_name: str) -> Any:
        path = parameter_name.split(".")
        if "verbalizer" in path:
            return self.args.label_learning_rate
        if "image_model" in path:
            return LEARNING_RATES["full"]
        return self.args.prompt_learning_rate if "prompt" in path else self.args.learning_rate

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        rows = self.train_dataset if train_dataset is None else train_dataset
        if not self.args.sort_by_length or not isinstance(rows, Dataset):
            return super()._get_train_sampler(train_dataset)
        ids = rows["input_ids"] if "input_ids" in rows.column_names else self.model.processor.tokenize(rows["text"])
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        # By the whole step's rows, so that accumulation and more processes leave the order as it is.
        return SimilarLengthSampler([len(row) for row in ids], self.rows_per_step, seed)

    def evaluate(self, eval_dataset: Any = None, *args: Any, **kwargs: Any) -> dict[str, float]:
        """As `Trainer.evaluate`. The scores on the trainer's own `eval_dataset` go into the model card."""
        metrics = super().evaluate(self._prepared(eval_dataset), *args, **kwargs)
        if eval_dataset is None and all(f"eval_{name}" in metrics for name in _SCORES):
            scores = {name: round(metrics[f"eval_{name}"], 4) for name in _SCORES}
            rows = len(self.eval_dataset) if hasattr(self.eval_dataset, "__len__") else None
            self.model.config.training_summary["scores"] = [{"data": "validation", "rows": rows, **scores}]
        return metrics

    def predict(self, test_dataset: Any, *args: Any, **kwargs: Any) -> Any:
        return super().predict(self._prepared(test_dataset), *args, **kwargs)

    def train(self, *args: Any, **kwargs: Any) -> Any:
        summary = self.model.config.training_summary
        summary.pop("scores", None)  # They were the earlier weights'.
        summary["rows"] = len(self.train_dataset) if hasattr(self.train_dataset, "__len__") else None
        summary["settings"] = {
            "epochs": self.args.num_train_epochs,
            "batch size": self.rows_per_step,
            "learning rate": self.args.learning_rate,
            "prompt learning rate": self.args.prompt_learning_rate,
            "seed": self.args.seed,
        }
        if self.args.rdrop_alpha is not None:
            self.model.config.rdrop_alpha = self.args.rdrop_alpha
        result = super().train(*args, **kwargs)
        # Otherwise accelerate's mixed precision would stay wrapped around `forward` for good.
        self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)
        if self.args.load_best_model_at_end and self.eval_dataset is not None:
            self.evaluate()  # The card must give the best model's scores and not the last one's.
        return result

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        """The model saves its own processor and card. Trainer would add its arguments as a pickle."""
        folder = output_dir or self.args.output_dir
        self.model.save_pretrained(folder, is_main_process=self.args.should_save, state_dict=state_dict)

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        """The card is written with the model."""
        self.save_model(_internal_call=True)

    def push_to_hub(  # type: ignore[override]
        self, commit_message: str | None = "End of training", token: str | None = None, **kwargs: Any
    ) -> Any:
        """Saves to `output_dir`, and publishes the model alone: not the folder, with whatever else it holds."""
        self.save_model(_internal_call=True)
        return self._publish(commit_message, token, kwargs.get("revision"))

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self.args.hub_strategy != "end":
            self._publish(f"Training in progress, step {self.state.global_step}")

    def _publish(self, commit_message: str | None, token: str | None = None, revision: str | None = None) -> Any:
        if not self.is_world_process_zero():
            return None
        return self.model.push_to_hub(
            self.args.hub_model_id or Path(str(self.args.output_dir)).resolve().name,
            commit_message=commit_message,
            private=self.args.hub_private_repo,
            token=token or self.args.hub_token,
            revision=revision or self.args.hub_revision,
        )

    def init_hf_repo(self, *args: Any, **kwargs: Any) -> None:
        """The repository is created by the first push, after the model has been checked."""
        self.push_in_progress = None


def _has_photo(row: dict[str, Any]) -> bool:
    return bool(row["image_mask"]) if "image_mask" in row else "pixel_values" in row or not is_absent(row.get("image"))


def _with_prompt_arguments(args: Any) -> FewPromptTrainingArguments:
    """Stock `TrainingArguments` work too: the prompt's own arguments take their defaults."""
    if args is None:
        return FewPromptTrainingArguments(output_dir="trainer_output")
    if not isinstance(args, FewPromptTrainingArguments):
        args = copy.copy(args)
        args.__class__, args.remove_unused_columns = FewPromptTrainingArguments, False
    return args

"""`Trainer`, with R-Drop, separate learning rates, length-sorted batches and photos encoded once."""

import copy
import dataclasses
from collections.abc import Callable, Sized
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from huggingface_hub import CommitInfo
from torch import Tensor, nn
from transformers import TrainingArguments

from ..evaluation.metrics import compute_metrics as default_metrics
from ..inference.processes import leave_process_group_at_exit
from ..model.checkpoints import check_publishable
from ..model.errors import FewPromptError, refuse_arguments, require_choice
from ..model.modeling_fewprompt import FewPromptModel
from ..model.publishing import open_repository, upload_subfolder
from .arguments import FewPromptTrainingArguments, default_learning_rate, with_prompt_arguments
from .card_notes import RecordsSettings, add_to_card
from .collator import FewPromptCollator
from .losses import rdrop_loss
from .optimizing import learning_rates, only_reader
from .photos import chances_of_showing
from .piecewise import Count, PiecewiseTrainer
from .sampler import SimilarLengthSampler
from .trainer_rows import has_photo, prepared_rows, targets_of, token_counts

_OWN_GROUPS = {"params", "model", "optimizer_dict"}
_SCORES = ("accuracy", "macro_f1", "weighted_f1", "micro_f1")  # The last is only for several labels a row.


class FewPromptTrainer(PiecewiseTrainer):
    """Trains a `FewPromptModel` on raw rows (`text`, `label`, and perhaps `aspect` and `image`) or tokenized ones.

    The collator and the metrics have defaults. Every other argument is `Trainer`'s.
    """

    args: FewPromptTrainingArguments
    model: Any
    train_dataset: Any
    eval_dataset: Any
    data_collator: Any
    hub_model_id: Any

    def __init__(
        self,
        model: FewPromptModel | None = None,
        args: TrainingArguments | None = None,
        data_collator: Callable[..., dict[str, Tensor]] | None = None,
        *more: object,
        **kwargs: object,
    ) -> None:
        # By attribute: what the user gave, and what was made of it for the present model.
        self._derived: dict[str, tuple[Any, Any]] = {}
        super().__init__(model, with_prompt_arguments(args), data_collator, *more, **kwargs)  # type: ignore[arg-type]
        self.data_collator = data_collator
        gathers_logits = self.args.eval_do_concat_batches and not self.args.batch_eval_metrics
        if self.compute_metrics is None and gathers_logits and self.preprocess_logits_for_metrics is None:
            self.compute_metrics = default_metrics
        if self.compute_loss_func is not None:
            replaced = {name: getattr(self.args, name) or None for name in ("label_smoothing_factor", "rdrop_alpha")}
            refuse_arguments("A trainer with compute_loss_func", replaced)
        self.model_accepts_loss_kwargs = False  # Also when a PEFT wrapper hides the model's own flag.
        if self.args.world_size > 1:
            leave_process_group_at_exit()
        self.add_callback(RecordsSettings(has_own_loss=self.compute_loss_func is not None))
        if self.args.learning_rate is None or self.args.remove_unused_columns:
            self.args = copy.copy(self.args)  # These are about to change, and the user's may serve another model.
        self._adopt(self.model)

    def call_model_init(self, trial: object = None) -> nn.Module:
        model: Any = super().call_model_init(trial)  # type: ignore[arg-type]
        if self._derived:  # `__init__` adopts the first model itself.
            self._adopt(model)
        return model

    def _adopt(self, model: FewPromptModel) -> None:
        """Sets up all that depends on the model, of which `model_init` makes a new one for each run."""
        tokenizer: Any = getattr(self.processing_class, "tokenizer", self.processing_class)
        if tokenizer is not None and tokenizer.get_vocab() != model.processor.tokenizer.get_vocab():
            raise FewPromptError("processing_class is not this model's tokenizer or processor; leave it out.")
        require_choice("reader", self.args.reader, (None, *model.readers))
        self._derive(self, "data_collator", lambda given: given or FewPromptCollator(model.processor))
        default_rate = default_learning_rate(model.config, self.args.reader)
        self._derive(self.args, "learning_rate", lambda given: default_rate if given is None else given)
        if isinstance(self.data_collator, FewPromptCollator):
            self.args.remove_unused_columns = False  # The collator does that, once it has read the raw columns.
        for name in ("train_dataset", "eval_dataset"):
            self._derive(self, name, lambda given: self._prepared(given, model))
        self._study(model)

    def _derive(self, owner: object, name: str, make: Callable[..., object]) -> None:
        """Makes an attribute anew from what the user gave, or from what they have put in its place since."""
        given, made = self._derived.get(name, (None, None))
        given = given if getattr(owner, name) is made else getattr(owner, name)
        self._derived[name] = given, make(given)
        setattr(owner, name, self._derived[name][1])

    def _prepared(self, rows: Dataset | None, model: FewPromptModel) -> Any:
        return prepared_rows(model, rows) if isinstance(self.data_collator, FewPromptCollator) else rows

    def _study(self, model: FewPromptModel) -> None:
        """Measures how the labels and the photos are spread over the training rows."""
        config, rows = model.config, self.train_dataset
        self.log_prior = torch.zeros(len(config.labels))
        self.photo_chances = torch.full_like(self.log_prior, 1 - config.image_dropout)
        if not hasattr(rows, "__len__") or config.is_multi_label:
            return
        labels = torch.tensor(targets_of(rows, config))
        counts = torch.bincount(labels, minlength=len(config.labels)).clamp(min=1)
        self.log_prior = (counts / counts.max()).log()
        if model.image_model is not None:
            with_photo = torch.tensor([has_photo(row) for row in rows])
            self.photo_chances = chances_of_showing(with_photo, labels, len(config.labels), config.image_dropout)

    @property
    def rdrop_alpha(self) -> float:
        return self.model.config.rdrop_alpha if self.args.rdrop_alpha is None else self.args.rdrop_alpha

    def tokens_per_piece(self) -> int:
        return super().tokens_per_piece() // (2 if self.rdrop_alpha else 1)

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Count = None
    ) -> Any:
        """Eq. 21, with both dropout passes in one doubled batch; the plain NLL when the R-Drop weight is 0."""
        inputs = dict(inputs)
        if model.training and inputs.keys() & {"pixel_values", "image_features"}:
            chances = self.photo_chances[0 if self.model.config.is_multi_label else inputs["labels"].cpu()]
            shown = torch.rand(len(inputs["labels"])) < chances
            inputs["image_mask"] = inputs.get("image_mask", 1) * shown.to(inputs["labels"].device).long()
        if self.compute_loss_func is not None:
            inputs["reader"] = self.args.reader if model.training else None
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        labels: Tensor = inputs.pop("labels")
        alpha, smoothing, problem = self.rdrop_alpha, self.args.label_smoothing_factor, self.model.config.problem
        if return_outputs and not model.training:
            outputs = model(**inputs, output_masks=True)
            loss = problem.loss(outputs.mask_logits, labels, smoothing)
            return loss, dataclasses.replace(outputs, loss=loss, mask_logits=None, mask_features=None)
        if alpha:
            inputs = {name: torch.cat([tensor, tensor]) for name, tensor in inputs.items()}
        outputs = model(**inputs, output_masks=True, reader=self.args.reader)
        logits = outputs.mask_logits
        if self.args.balance_labels:
            # The model need not learn the skew: Menon et al., "Long-tail learning via logit adjustment".
            logits = logits + self.log_prior.to(labels.device)
        first, second = logits[: len(labels)], logits[len(labels) :]
        loss = self.share_of_batch * rdrop_loss(first, second, labels, alpha, smoothing, problem)
        return (loss, outputs) if return_outputs else loss

    def create_optimizer(self, model: nn.Module | None = None) -> Any:
        if self.optimizer is not None:
            return self.optimizer
        model = self.model if model is None else model
        optimizer_class, options = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(self.args, model)  # type: ignore[arg-type]
        if not issubclass(optimizer_class, torch.optim.Optimizer) or options.keys() & _OWN_GROUPS:
            raise FewPromptError(
                "This optim or optimizer_cls_and_kwargs groups the parameters itself, so the prompt could not have "
                "its own learning rate. Build the optimizer, and give it in optimizers=."
            )
        rate = options.get("lr", self.args.learning_rate) or 0.0
        rates, decayed = learning_rates(self.model, self.args, rate), set(self.get_decay_parameter_names(model))
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, parameter in model.named_parameters():
            if parameter in rates:
                decay = options.get("weight_decay", self.args.weight_decay) if name in decayed else 0.0
                groups.setdefault((rates[parameter], decay), []).append(parameter)
        self.optimizer = optimizer_class(
            [{"params": group, "lr": rate, "weight_decay": decay} for (rate, decay), group in groups.items()],
            # Some schedules divide by the optimizer's own rate.
            **{**options, "lr": rate or self.args.prompt_learning_rate},
        )
        return self.optimizer

    def _get_train_sampler(self, train_dataset: Dataset | None = None) -> Any:
        rows = self.train_dataset if train_dataset is None else train_dataset
        if not isinstance(rows, Dataset):
            return super()._get_train_sampler(rows)
        if self.args.train_sampling_strategy == "random" and self.args.sort_by_length:
            seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
            # By the whole step's rows, so that accumulation and more processes leave the order as it is.
            return SimilarLengthSampler(token_counts(self.model, rows), self.args.rows_per_step, seed)
        if self.args.length_column_name not in rows.column_names:  # Stock samplers cannot measure raw text.
            rows = rows.add_column(self.args.length_column_name, token_counts(self.model, rows))
        return super()._get_train_sampler(rows)

    def evaluate(self, eval_dataset: Dataset | None = None, *args: object, **kwargs: object) -> dict[str, float]:
        """As `Trainer.evaluate`. The scores on the trainer's own `eval_dataset` go into the model card."""
        metrics = super().evaluate(self._prepared(eval_dataset, self.model), *args, **kwargs)  # type: ignore[arg-type]
        if eval_dataset is None and all(f"eval_{name}" in metrics for name in _SCORES[:3]):
            scores = {name: round(metrics[f"eval_{name}"], 4) for name in _SCORES if f"eval_{name}" in metrics}
            rows = len(self.eval_dataset) if isinstance(self.eval_dataset, Sized) else None
            self.model.config.training_summary["scores"] = [{"data": "validation", "rows": rows, **scores}]
        return metrics

    def predict(self, test_dataset: Dataset, *args: object, **kwargs: object) -> Any:
        return super().predict(self._prepared(test_dataset, self.model), *args, **kwargs)  # type: ignore[arg-type]

    def train(self, *args: object, **kwargs: object) -> Any:
        with only_reader(self.model, self.args.reader):
            result = super().train(*args, **kwargs)  # type: ignore[arg-type]
        # Otherwise accelerate's mixed precision would stay wrapped around `forward` for good.
        self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)
        # With this mark, a later training would get neither mixed precision nor shared gradients.
        vars(self.model).pop("_is_accelerate_prepared", None)
        if self.args.load_best_model_at_end and self.eval_dataset is not None:
            self.evaluate()  # The card must give the best model's scores and not the last one's.
        return result

    def hyperparameter_search(  # type: ignore[override]
        self,
        hp_space: Callable[..., dict[str, float]] | None = None,
        compute_objective: Callable[[dict[str, float]], float] | None = None,
        n_trials: int = 20,
        direction: str | list[str] = "minimize",
        *args: object,
        **kwargs: object,
    ) -> Any:
        """With the default metrics, it minimises the loss or maximises their sum. `Trainer` would minimise the sum."""
        if compute_objective is None and self.compute_metrics is default_metrics and direction == "minimize":
            compute_objective = itemgetter("eval_loss")
        return super().hyperparameter_search(hp_space, compute_objective, n_trials, direction, *args, **kwargs)  # type: ignore[arg-type]

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """The model saves its own processor and card. `Trainer` would add its arguments as a pickle."""
        self.model.save_pretrained(output_dir or self.args.output_dir, is_main_process=self.args.should_save)
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub("Model save")

    def create_model_card(self, language: object = None, license: object = None, **fields: object) -> None:  # type: ignore[override]
        """The card is written with the model."""
        try:
            add_to_card(self.model, language=language, license=license, **fields)
        finally:  # A refused argument must not cost the training.
            self.model.save_pretrained(self.args.output_dir, is_main_process=self.args.should_save)

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        self.push_in_progress = None
        check_publishable(self.model)
        if self.is_world_process_zero():
            name = self.args.hub_model_id or Path(str(self.args.output_dir)).resolve().name
            private = self.args.hub_private_repo if private is None else private
            self.hub_model_id = open_repository(name, private, token or self.args.hub_token)

    def push_to_hub(  # type: ignore[override]
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **card_arguments: object,
    ) -> CommitInfo | None:
        """Saves to `output_dir`, and publishes the model alone: not the folder, with whatever else it holds."""
        self.create_model_card(**card_arguments)
        if blocking is not True:
            raise FewPromptError("push_to_hub always waits for its upload: leave out 'blocking'.")
        self.init_hf_repo(token, private)
        return self._publish(commit_message, token, revision) if self.is_world_process_zero() else None

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self.args.hub_strategy == "end" or not self.is_world_process_zero():
            return
        message = f"Training in progress, step {self.state.global_step}"
        self._publish(message)
        if self.args.hub_strategy != "every_save":
            name = "last-checkpoint" if self.args.hub_strategy == "checkpoint" else Path(checkpoint_folder).name
            repo_id, token, revision = str(self.hub_model_id), self.args.hub_token, self.args.hub_revision
            upload_subfolder(checkpoint_folder, repo_id, name, f"{message}, checkpoint", token, revision)

    def _publish(self, commit_message: str | None, token: str | None = None, revision: str | None = None) -> Any:
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        token, revision = token or self.args.hub_token, revision or self.args.hub_revision
        return self.model.push_to_hub(self.hub_model_id, commit_message=commit_message, token=token, revision=revision)

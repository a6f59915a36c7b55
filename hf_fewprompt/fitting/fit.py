"""From labelled rows to a trained model in one call."""

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from datasets import Dataset
from torch import Tensor

from ..evaluation.report import Report
from ..hub.output_folder import MODEL_FILES, check_output_folder
from ..model.errors import FewPromptError
from ..model.hardware import uses_bf16
from ..model.own_files import code_files
from ..model.problem import SINGLE_LABEL
from ..registration import FewPromptModel
from ..tasks.grades import grade_positions
from .calibrating import calibrate
from .cross_validation import check_folds, held_out_logits, with_photo_features
from .meaning import rejects_starter, with_ratings_named
from .options import FitOptions
from .readings import column
from .recipe import Recipe, checkpoint_config, requested_checkpoint, resolve_recipe
from .steps import Fitted, fit_rows
from .task import Task, read_task

logger = logging.getLogger(__name__)


@dataclass
class FitReports:
    """What `fit` measured. They quote rows, so they are never saved with the model."""

    validation: Report | None = None
    cross_validation: Report | None = None


def fit(train_dataset: Any, **keywords: Any) -> FewPromptModel:
    """Trains a classifier, and returns it with its `fit_reports`.

    Args:
        train_dataset: A `Dataset`, `DataFrame`, list of dicts, path or Hub data set name. Rows with a blank label
            count as unlabelled.
        **keywords: The options of `fewprompt train`, such as `method="aprd"` or `unlabeled_file=rows`, and any
            `FewPromptConfig` setting. With `output_dir`, the model is saved too.
    """
    options = FitOptions.from_keywords(keywords)
    task = with_ratings_named(_checked_task(train_dataset, options), options)
    if rejects_starter(task, options):
        options = replace(options, start_from="none")
    recipe = resolve_recipe(task, options)
    cross_validated = None
    if options.cross_validate:
        task = with_photo_features(task, recipe, options)
        cross_validated = held_out_logits(task, recipe, options)
    fitted = fit_rows(task, task.train, recipe, options)
    validated = calibrate(fitted, task, cross_validated, options)

    model = fitted.model
    # The folds are reported as they scored: a temperature fitted to those very rows would flatter them.
    model.fit_reports = FitReports(
        _report(task, task.validation, validated), _report(task, task.train, cross_validated)
    )
    model.config.training_summary.update(_summary(task, recipe, fitted))
    if options.output_dir is not None:
        model.save_pretrained(options.output_dir, is_main_process=os.environ.get("RANK", "0") == "0")
    return model


def _checked_task(data: Any, options: FitOptions) -> Task:
    """Finds every fault that it can before any model is loaded."""
    uses_bf16(options.torch_device, options.precision)
    if options.output_dir is not None:
        names = [*MODEL_FILES, *(file.name for file in code_files())]
        check_output_folder(Path(options.output_dir), "fewprompt", names)
    task = read_task(data, options, checkpoint_config(name) if (name := requested_checkpoint(options)) else None)
    chooses_mask = options.settings.get("mask_fusion") == "best" and "best_mask" not in options.settings
    if chooses_mask and task.validation is None:
        raise FewPromptError("mask_fusion 'best' chooses the mask on validation rows; give --eval-file.")
    if options.cross_validate:
        check_folds(task)
    return task


def _report(task: Task, rows: Dataset | None, logits: Tensor | None) -> Report | None:
    if rows is None or logits is None:
        return None
    names, probabilities = task.labels.names, SINGLE_LABEL.probabilities(logits).numpy()
    grades = grade_positions(names, task.labels.label_map)
    return Report(
        names, probabilities, column(rows, "labels").numpy(), list(rows["text"]), list(rows["number"]), grades
    )


def _summary(task: Task, recipe: Recipe, fitted: Fitted) -> dict[str, Any]:
    """The facts that the card and `fewprompt train` show."""
    used = 0 if fitted.pool_logits is None else len(fitted.pool_logits)
    if used < len(task.unlabeled):
        reason = "nothing trains in 0 epochs" if recipe.estimator == "names" and not used else "see --time-budget"
        logger.warning(f"Used {used:,} of the {len(task.unlabeled):,} unlabelled rows; {reason}.")
    if used and any(example.image is not None for example in task.unlabeled):
        logger.warning("Only the texts of the unlabelled rows were learned from, and not their photos.")
    is_local = recipe.checkpoint is not None and Path(recipe.checkpoint).exists()
    reports = {
        "validation": fitted.model.fit_reports.validation,
        "cross-validation": fitted.model.fit_reports.cross_validation,
    }
    return {
        "started_from": "a local checkpoint" if is_local else recipe.checkpoint,
        "rows": len(task.train),
        **({"unlabeled_rows": used} if used else {}),
        "recipe": {
            "label vectors": recipe.estimator,
            **{f"{name} reader's epochs": getattr(recipe, name).epochs for name in fitted.model.encoders},
        },
        "weights": {name: round(share, 3) for name, share in fitted.shares.items()},
        "scores": [
            {"data": data, "rows": len(report.references), **{k: round(v, 4) for k, v in report.scores.items()}}
            for data, report in reports.items()
            if report is not None
        ],
    }

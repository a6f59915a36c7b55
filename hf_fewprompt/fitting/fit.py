"""From labelled rows to a trained model in one call."""

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from datasets import Dataset
from torch import Tensor

from ..data.examples import as_dataset
from ..evaluation.report import Report
from ..model.errors import FewPromptError, listed, refuse_arguments
from ..model.hardware import uses_bf16
from ..model.problem import MULTI_LABEL, SINGLE_LABEL
from ..registration import FewPromptModel
from ..tasks.reporting import report_for
from ..training.photos import with_image_features
from .calibrating import calibrate
from .cross_validation import check_folds, held_out_logits, with_photo_features
from .finder import check_aspects, fit_finder
from .meaning import rejects_starter, with_ratings_named
from .novelty import learn_what_is_usual
from .options import FitOptions
from .readings import answer_logits, column
from .recipe import Recipe, resolve_recipe
from .samples import second_texts
from .steps import Fitted, fit_rows
from .stopping import learn_where_to_stop
from .task import Task, read_task

logger = logging.getLogger(__name__)

USUAL_ROWS = 200  # With no examples, this many unlabelled rows show what is usual.
# Settings that are measured here, unless the user gives them.
_MEASURED = ("novelty_threshold", "stop_scale", "stop_bias", "stop_margin", "photo_reach")
_WHY_NO_POOL = {
    "names": "nothing trains in 0 epochs",
    "descriptions": "the checkpoint knows these labels, or --time-budget is too small",
    "regression": "they are not learned from where a row has several labels",
}


@dataclass
class FitReports:
    """What `fit` measured. They quote rows, so they are never saved with the model."""

    validation: Report | None = None
    cross_validation: Report | None = None


def fit(train_dataset: Any = None, **keywords: Any) -> FewPromptModel:
    """Trains a classifier, and returns it with its `fit_reports`.

    Args:
        train_dataset: A `Dataset`, `DataFrame`, list of dicts, path or Hub data set name. Rows with a blank label
            count as unlabelled. With `labels`, it may be left out.
        **keywords: The options of `fewprompt train`, such as `method="aprd"` or `unlabeled_file=rows`, and any
            `FewPromptConfig` setting. With `output_dir`, the model is saved too.
    """
    options = FitOptions.from_keywords(keywords)
    return fit_task(read_task(train_dataset, options), options)


def fit_task(task: Task, options: FitOptions) -> FewPromptModel:
    _check(task, options)
    task = with_ratings_named(task, options)
    if rejects_starter(task, options):
        options = replace(options, start_from="none")
    recipe = resolve_recipe(task, options)
    cross_validated = None
    if options.cross_validate:
        task = with_photo_features(task, recipe, options)
        cross_validated = held_out_logits(task, recipe, options)
    fitted = fit_rows(task, task.train, recipe, options)
    model = fitted.model
    if not recipe.answers_as_saved:
        usual = task.train if len(task.train) else as_dataset(task.unlabeled[:USUAL_ROWS])
        learn_what_is_usual(model, usual, options.seed, options.precision)
    task = replace(task, validation=task.validation and with_image_features(model, task.validation))
    validated = calibrate(fitted, task, cross_validated, options)
    learn_where_to_stop(model, fitted.unseen)
    model.config.update({name: options.settings[name] for name in _MEASURED if name in options.settings})
    if task.validation and len(model.readers) > 1 and not task.labels.is_multi_label:
        validated = answer_logits(model, task.validation, options.precision)

    if options.find_aspects or (model.finder is not None and options.epochs != 0 and any(task.train["aspect"])):
        model.finder.load_state_dict(fit_finder(model, task, options.precision))
    # The folds are reported as they scored: a temperature fitted to those very rows would flatter them.
    model.fit_reports = FitReports(
        _report(task, task.validation, validated), _report(task, task.train, cross_validated)
    )
    _point_out_unused(task, recipe, fitted)
    model.config.training_summary.update(_summary(task, recipe, fitted))
    if options.output_dir is not None:
        model.save_pretrained(options.output_dir, is_main_process=os.environ.get("RANK", "0") == "0")
    return model


def _check(task: Task, options: FitOptions) -> None:
    """Finds the faults that `read_task` cannot, before any model is loaded."""
    uses_bf16(options.torch_device, options.precision)
    chooses_mask = options.settings.get("mask_fusion") == "best" and "best_mask" not in options.settings
    if chooses_mask and task.validation is None:
        raise FewPromptError("mask_fusion 'best' chooses the mask on validation rows; give --eval-file.")
    if options.cross_validate:
        check_folds(task)
    if options.find_aspects:
        check_aspects(task)
    if not len(task.train):
        asked = {
            name: getattr(options, name) or None for name in ("epochs", "learning_rate", "dropout", "find_aspects")
        }
        refuse_arguments(
            "Training with no examples", {**asked, "rdrop_alpha": options.settings.get("rdrop_alpha") or None}
        )


def _report(task: Task, rows: Dataset | None, logits: Tensor | None) -> Report | None:
    if rows is None or logits is None:
        return None
    probabilities = (MULTI_LABEL if task.labels.is_multi_label else SINGLE_LABEL).probabilities(logits.numpy())
    return report_for(
        task.labels, probabilities, column(rows, "labels").numpy(), list(rows["text"]), list(rows["number"])
    )


def _point_out_unused(task: Task, recipe: Recipe, fitted: Fitted) -> None:
    """Says what the user gave, and the model did not read or learn from."""
    used, model = 0 if fitted.pool_logits is None else len(fitted.pool_logits), fitted.model
    if used < len(task.unlabeled):
        reason = "see --time-budget" if used else _WHY_NO_POOL.get(recipe.estimator, "see --time-budget")
        logger.warning(f"Used {used:,} of the {len(task.unlabeled):,} unlabelled rows; {reason}.")
    if used and len(task.train) and any(example.image is not None for example in task.unlabeled):
        logger.warning("Only the texts of the unlabelled rows were learned from, and not their photos.")
    if task.descriptions and recipe.knows_labels:
        logger.warning(f"{recipe.checkpoint} knows these labels, so their descriptions are not used; see --start-from.")
    for rows in filter(None, (task.train, task.validation)):
        cuts: dict[int, str] = {}
        model.processor.tokenize(list(rows["text"]), second_texts(rows), cuts)
        if cuts:
            numbers = listed(rows["number"][row] for row in cuts)
            logger.warning(f"Row(s) {numbers} are past a limit. In the first, {cuts[min(cuts)]}.")


def _summary(task: Task, recipe: Recipe, fitted: Fitted) -> dict[str, Any]:
    """The facts that the card and `fewprompt train` show."""
    used = 0 if fitted.pool_logits is None else len(fitted.pool_logits)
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

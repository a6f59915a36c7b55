"""From labelled rows to a trained model in one call."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor

from ..evaluation.report import Report
from ..hub.output_folder import MODEL_FILES, check_output_folder
from ..model.errors import FewPromptError
from ..model.hardware import uses_bf16
from ..model.saving import code_files
from ..registration import FewPromptModel
from .adaptation import adapt, training_device
from .calibration import fit_scale
from .cross_validation import assign_folds, held_out_logits
from .initial_model import checkpoint_config, requested_checkpoint
from .options import FitOptions
from .photos import with_image_features
from .readings import column, read
from .task import Task, read_task
from .unlabeled import learn_from_unlabeled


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
    uses_bf16(training_device(options), options.precision)
    if options.output_dir is not None:
        check_output_folder(
            Path(options.output_dir), "fewprompt", [*MODEL_FILES, *(file.name for file in code_files())]
        )
    earlier = checkpoint_config(name) if (name := requested_checkpoint(options)) else None
    task = read_task(train_dataset, options, earlier)
    if (
        options.settings.get("mask_fusion") == "best"
        and task.validation is None
        and "best_mask" not in options.settings
    ):
        raise FewPromptError("mask_fusion 'best' chooses the mask on validation rows; give --eval-file.")
    if options.cross_validate:
        assign_folds(task, options.cross_validate, options.seed)

    held_out = held_out_logits(task, options) if options.cross_validate else None
    adapted = adapt(task, task.train, options)
    model, reports = adapted.model, FitReports()
    verbalizer, summary = model.prompt.verbalizer, model.config.training_summary
    if held_out is not None:
        # Reported as they are: a temperature fitted to these very rows would flatter the calibration error.
        reports.cross_validation = _report(task, task.train, held_out)
        verbalizer.scale *= fit_scale(held_out, column(task.train, "labels"))
    summary.update(learn_from_unlabeled(adapted, task, options))
    if task.validation is not None:
        reports.validation = _validate(model, task, with_image_features(model, task.validation), options)

    started_from = adapted.started_from
    summary["started_from"] = "a local checkpoint" if started_from and Path(started_from).exists() else started_from
    summary["rows"] = len(task.train)
    summary["scores"] = [
        {"data": data, "rows": len(report.references), **{key: round(value, 4) for key, value in report.scores.items()}}
        for data, report in (("validation", reports.validation), ("cross-validation", reports.cross_validation))
        if report is not None
    ]
    model.fit_reports = reports
    if options.output_dir is not None:
        model.save_pretrained(options.output_dir, is_main_process=os.environ.get("RANK", "0") == "0")
    return model


def _report(task: Task, rows: Dataset, logits: Tensor) -> Report:
    references = column(rows, "labels").numpy()
    return Report(task.labels.names, logits.softmax(-1).numpy(), references, list(rows["text"]), list(rows["number"]))


def _validate(model: Any, task: Task, rows: Dataset, options: FitOptions) -> Report:
    """Scores the validation rows, and lets them set the temperature and, on request, the mask to predict from."""
    readings, labels = read(model, rows, options.precision), column(rows, "labels")
    logits = readings.logits
    if model.config.mask_fusion == "best":
        if "best_mask" not in options.settings:
            model.config.best_mask = int((readings.mask_logits.argmax(-1) == labels[:, None]).sum(0).argmax())
        logits = readings.mask_logits[:, model.config.best_mask]
    scale = fit_scale(logits, labels)
    with torch.no_grad():
        model.prompt.verbalizer.scale *= scale
        model.prompt.verbalizer.offset *= scale
    return _report(task, rows, scale * logits)

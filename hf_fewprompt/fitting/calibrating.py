"""The last step, and the only one that writes the model's calibration."""

import numpy as np
import torch
from torch import Tensor

from ..estimators.binary import best_threshold, fit_binary_stack
from ..estimators.calibration import bias_for_mix, fit_scale
from .options import FitOptions
from .readings import column, read
from .steps import Fitted
from .task import Task


def calibrate(fitted: Fitted, task: Task, cross_validated: Tensor | None, options: FitOptions) -> Tensor | None:
    """Sets the temperature from the best held-out rows at hand, and the mix. Returns the validation rows' logits."""
    if task.labels.is_multi_label:
        return _calibrate_thresholds(fitted, task, cross_validated, options)
    model, (scale, bias, log_prior), factor = fitted.model, fitted.calibration, 1.0
    if task.class_prior is not None:
        bias, log_prior = torch.zeros_like(bias), torch.tensor(task.class_prior).log()
    if cross_validated is not None:
        factor = fit_scale(cross_validated, column(task.train, "labels"))
    scores = None if task.validation is None else _validation_scores(fitted, task, options)
    if scores is not None and task.validation is not None:
        factor *= fit_scale(factor * scale * scores, column(task.validation, "labels"), bias + log_prior)
    if task.class_prior is not None and fitted.pool_logits is not None:
        bias = bias_for_mix(log_prior.exp(), factor * fitted.pool_logits)
    model.calibration.load_state_dict({"scale": torch.tensor([factor * scale]), "bias": bias, "log_prior": log_prior})
    return None if scores is None else factor * scale * scores + bias + log_prior


def _calibrate_thresholds(
    fitted: Fitted, task: Task, cross_validated: Tensor | None, options: FitOptions
) -> Tensor | None:
    """With several labels, held-out rows move the threshold too."""
    (scale, bias, log_prior), held_out = fitted.calibration, []
    if cross_validated is not None:
        held_out.append((cross_validated, column(task.train, "labels")))
    if task.validation is not None:
        held_out.append((scale * _validation_scores(fitted, task, options) + bias, column(task.validation, "labels")))
    if held_out:
        logits, targets = (torch.cat(parts) for parts in zip(*held_out, strict=True))
        (factor,), intercept = fit_binary_stack(logits[..., None], targets, torch.ones(1))
        scale, bias = float(factor) * scale, factor * bias + intercept - best_threshold(factor * logits + intercept)
    fitted.model.calibration.load_state_dict({"scale": torch.tensor([scale]), "bias": bias, "log_prior": log_prior})
    # As they scored before: a threshold fitted to those very rows would flatter them.
    return None if task.validation is None else held_out[-1][0]


def _validation_scores(fitted: Fitted, task: Task, options: FitOptions) -> Tensor:
    """On request, it also lets these rows choose the mask to predict from."""
    model, rows = fitted.model, task.validation
    readings = read(model, rows, options.precision)
    if model.config.mask_fusion != "best":
        return readings.logits
    if "best_mask" not in options.settings:
        problem, targets = model.config.problem, column(rows, "labels").numpy()
        by_mask = problem.probabilities(readings.mask_logits.transpose(0, 1).numpy())
        model.config.best_mask = int(np.argmax([(problem.decide(chances) == targets).sum() for chances in by_mask]))
    return readings.mask_logits[:, model.config.best_mask]

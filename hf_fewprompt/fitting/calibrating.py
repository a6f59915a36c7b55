"""Refines the model's calibration with what the user has beside the examples: held-out rows and a known mix."""

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor

from ..api.registration import FewPromptModel
from ..estimators.calibration import best_threshold, bias_for_mix, fit_scale
from ..estimators.stacking import Prior, fit_stack
from .heads.features import unlabeled_texts
from .heads.regression import INTERCEPT_DEVIATION
from .learning import Learned
from .options import FitOptions
from .reading import column, read
from .task import Task


def calibrate(learned: Learned, task: Task, cross_validated: Tensor | None, options: FitOptions) -> Tensor | None:
    """Returns the validation rows' logits. With several labels they are from before, or they would flatter."""
    calibration, held_out, factor = learned.model.calibration, [], 1.0
    offset = (calibration.bias + calibration.log_prior).cpu()
    validated = None if task.validation is None else _validation_logits(learned.model, task.validation, options)
    if cross_validated is not None:
        held_out.append((cross_validated, column(task.train, "labels"), torch.zeros_like(offset)))
    if validated is not None:
        held_out.append((validated, column(task.validation, "labels"), offset))
    if task.labels.is_multi_label:
        if held_out:
            _move_thresholds(learned.model, *(torch.cat([part[n] for part in held_out]) for n in (0, 1)))
        return validated
    for logits, labels, own in held_out:
        factor *= fit_scale(factor * (logits - own), labels, own)
    calibration.scale *= factor
    if task.class_prior is not None and (pool := unlabeled_texts(learned.features)):
        calibration.bias.copy_(bias_for_mix(torch.tensor(task.class_prior), factor * learned.heads(pool)))
    new_offset = (calibration.bias + calibration.log_prior).cpu()
    return None if validated is None else factor * (validated - offset) + new_offset


def _move_thresholds(model: FewPromptModel, logits: Tensor, targets: Tensor) -> None:
    prior = Prior([1.0], shared=0.0, intercept=INTERCEPT_DEVIATION)
    factor, intercept, _ = fit_stack(logits[..., None], targets, prior, is_multi_label=True)
    model.calibration.scale *= float(factor)
    model.calibration.bias.mul_(float(factor)).add_(float(intercept[0]) - best_threshold(factor * logits + intercept))


def _validation_logits(model: FewPromptModel, rows: Dataset, options: FitOptions) -> Tensor:
    """On request, it also lets these rows choose the mask to predict from."""
    readings = read(model, rows, options.precision)
    if model.config.mask_fusion != "best":
        return readings.logits
    if "best_mask" not in options.settings:
        problem, targets = model.config.problem, column(rows, "labels").numpy()
        by_mask = problem.probabilities(readings.mask_logits.transpose(0, 1).numpy())
        model.config.best_mask = int(np.argmax([(problem.decide(chances) == targets).sum() for chances in by_mask]))
    return readings.mask_logits[:, model.config.best_mask]

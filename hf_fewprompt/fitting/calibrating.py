"""Refines the model's calibration with what the user has beside the examples: held-out rows and a known mix."""

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor

from ..api.registration import FewPromptModel
from ..estimators.calibration import Correction, bias_for_mix, fit_correction
from .heads.features import unlabeled_texts
from .learning import Learned
from .options import FitOptions
from .reading import column, read, targets_of
from .samples import assign_folds, is_drawn_at_random
from .task import Task

FOLDS = 5


def calibrate(learned: Learned, task: Task, cross_validated: Tensor | None, options: FitOptions) -> Tensor | None:
    """Returns the validation rows' logits, each as it is corrected by the other folds, since its own would flatter."""
    model, validated = learned.model, None
    calibration, log_prior = model.calibration, model.calibration.log_prior.cpu()

    def correct(correction: Correction) -> None:
        calibration.scale *= correction.factor
        calibration.bias.copy_(correction(calibration.bias.cpu()))

    if cross_validated is not None:
        is_random = is_drawn_at_random(task.train)
        correct(fit_correction(cross_validated[is_random], targets_of(task.train, task.labels)[is_random], False))
    if (rows := task.validation) is not None:
        logits, targets = _validation_logits(model, rows, options) - log_prior, targets_of(rows, task.labels)

        def fitted(is_used: Tensor) -> Correction:
            return fit_correction(logits[is_used], targets[is_used], task.class_prior is None, log_prior)

        is_random, folds = is_drawn_at_random(rows), assign_folds(rows, FOLDS, options.seed)
        validated = torch.zeros_like(logits)
        for is_held in folds.unique()[:, None] == folds:
            validated[is_held] = fitted(is_random & ~is_held)(logits[is_held]) + log_prior
        correct(fitted(is_random))
    if task.class_prior is not None and (pool := unlabeled_texts(learned.features)):
        logits, earlier = learned.heads(pool) * float(calibration.scale) / learned.scale, calibration.bias.cpu().clone()
        calibration.bias.copy_(bias := bias_for_mix(torch.tensor(task.class_prior), logits))
        return None if validated is None else validated + bias - earlier
    return validated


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

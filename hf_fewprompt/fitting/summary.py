"""What `fit` tells of its work: reports on held-out rows, warnings about what went unused, and facts for the card."""

import logging
from dataclasses import dataclass
from pathlib import Path

from datasets import Dataset
from torch import Tensor

from ..evaluation.report import Report
from ..model.errors import listed
from ..tasks.reporting import report_for
from .heads.features import unlabeled_texts
from .learning import Learned
from .reading import column
from .recipe import Recipe
from .samples import second_texts
from .task import Task
from .unlabeled import why_unused

logger = logging.getLogger(__name__)


@dataclass
class FitReports:
    """What `fit` measured. They quote rows, so they are never saved with the model."""

    validation: Report | None = None
    cross_validation: Report | None = None


def summarize(learned: Learned, task: Task, recipe: Recipe, validated: Tensor | None, folds: Tensor | None) -> None:
    """The folds are reported as they scored: a temperature fitted to those very rows would flatter them."""
    model, used = learned.model, max(map(len, unlabeled_texts(learned.features).values()), default=0)

    def report(rows: Dataset | None, logits: Tensor | None) -> Report | None:
        if rows is None or logits is None:
            return None
        chances, truth = model.config.problem.probabilities(logits.numpy()), column(rows, "labels").numpy()
        return report_for(task.labels, chances, truth, list(rows["text"]), list(rows["number"]))

    reports = {"validation": report(task.validation, validated), "cross-validation": report(task.train, folds)}
    model.fit_reports = FitReports(*reports.values())
    epochs = {f"{name} reader's epochs": recipe.schedule(model.readers[name]).epochs for name in model.encoders}
    model.config.training_summary.update(
        started_from=recipe.checkpoint
        and ("a local checkpoint" if Path(recipe.checkpoint).exists() else recipe.checkpoint),
        rows=len(task.train),
        **({"unlabeled_rows": used} if used else {}),
        recipe={"label vectors": recipe.estimator, **epochs},
        weights={name: round(share, 3) for name, share in learned.heads.shares.items()},
        scores=[
            {"data": data, "rows": len(found.references), **{k: round(v, 4) for k, v in found.scores.items()}}
            for data, found in reports.items()
            if found is not None
        ],
    )
    _point_out_unused(learned, task, recipe, used)


def _point_out_unused(learned: Learned, task: Task, recipe: Recipe, used: int) -> None:
    if used < len(task.unlabeled):
        reason = why_unused(task, recipe) or "see --time-budget"
        logger.warning(f"Used {used:,} of the {len(task.unlabeled):,} unlabelled rows; {reason}.")
    if used and len(task.train) and any(example.image is not None for example in task.unlabeled):
        logger.warning("Only the texts of the unlabelled rows were learned from, and not their photos.")
    if task.descriptions and recipe.knows_labels:
        logger.warning(f"{recipe.checkpoint} knows these labels, so their descriptions are not used; see --start-from.")
    for rows in filter(None, (task.train, task.validation)):
        cuts: dict[int, str] = {}
        learned.model.processor.tokenize(list(rows["text"]), second_texts(rows), cuts)
        if cuts:
            numbers = listed(rows["number"][row] for row in cuts)
            logger.warning(f"Row(s) {numbers} are past a limit. In the first, {cuts[min(cuts)]}.")

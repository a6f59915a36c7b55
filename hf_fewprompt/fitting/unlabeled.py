"""How many of the unlabelled rows are read."""

from datasets import Dataset

from ..api.registration import FewPromptModel
from ..data.examples import as_dataset
from .recipe import Recipe
from .task import Task

# The work is planned for a slow 2-core CPU and not by the clock, so that a seed gives one model on any machine.
OPERATIONS_PER_SECOND = 85e9
TEMPLATE_TOKENS = 6


def why_unused(task: Task, recipe: Recipe) -> str | None:
    """Why this recipe has no use for unlabelled rows, if it has none."""
    reasons = {
        "nothing trains in 0 epochs": recipe.estimator == "names",
        "the checkpoint knows these labels": recipe.answers_as_saved,
    }
    return next((reason for reason, holds in reasons.items() if holds and task.class_prior is None), None)


def rows_to_read(model: FewPromptModel, task: Task, recipe: Recipe) -> Dataset:
    """As many as the time budget allows."""
    sample = task.unlabeled[:200]
    if not sample or why_unused(task, recipe):
        return as_dataset([])
    ids = model.processor.tokenize([row.text for row in sample], [row.second for row in sample], {})
    tokens = sum(len(row) + TEMPLATE_TOKENS for row in ids) / len(ids)
    # Counted from the layer's shape: ALBERT runs one layer's weights many times.
    per_token = sum(24 * part.num_hidden_layers * part.hidden_size**2 for part in model.config.encoder_configs)
    views = 2 if model.config.parsed_template.count("image") else 1
    count = recipe.options.time_budget * OPERATIONS_PER_SECOND / (tokens * per_token * views)
    return as_dataset(task.unlabeled[: int(count)])

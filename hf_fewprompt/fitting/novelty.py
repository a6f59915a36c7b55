"""Fits what marks rows that are unlike the examples. It needs no examples of such rows."""

import random
from collections.abc import Sequence

import torch
from datasets import Dataset
from torch import Tensor
from torch.nn import functional

from ..api.registration import FewPromptModel
from ..model.encoding import batches_by_length
from ..model.novelty import Novelty, nearest_distances, summary_of
from ..model.task_spec import Rules
from ..model.windows import Windows
from ..tasks.labels import catch_all_label
from .samples import MAX_FOLDS, assign_folds, balanced_part, row_keys, rows_where, second_texts

RANK = Rules.novelty_rank
MIN_ROWS, MAX_ROWS = 12, 1500
SHRINKAGE = 3.0  # Added to the covariance, as a multiple of its mean variance.
DEPTH_WEIGHTS = (1.0, 2.0)
# In standard deviations of the held-out scores. It lies past their 95% point, since tuning has drawn the examples in,
# and further for few rows, whose deviation is uncertain.
THRESHOLD, THRESHOLD_FOR_FEW = 2.35, 14.0


def describe(summaries: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """The `means` and `usual` directions of `nearest_distances`."""
    points, members = summaries.transpose(0, 1), functional.one_hot(groups.unique(return_inverse=True)[1]).float()
    means = members.T @ points / members.sum(0)[:, None]
    _, singular, directions = torch.linalg.svd(points - members @ means, full_matrices=False)
    variances, rank = singular.square(), min(RANK, points.shape[2])
    discounts = variances / (variances + SHRINKAGE * variances.sum(1, keepdim=True) / points.shape[2] + 1e-12)
    usual = (discounts.sqrt()[..., None] * directions)[:, :rank]
    return means, functional.pad(usual, (0, 0, 0, rank - usual.shape[1]))


def _tensors(summaries: Tensor, groups: Tensor, folds: Tensor) -> dict[str, Tensor]:
    """Each depth's distance counts by its spread over the examples, each of them held out in turn."""
    held_out = torch.zeros(summaries.shape[:2])
    for fold in folds.unique():
        is_held = folds == fold
        held_out[is_held] = nearest_distances(summaries[is_held], *describe(summaries[~is_held], groups[~is_held]))
    weight = torch.tensor(DEPTH_WEIGHTS) / held_out.std(0).clamp(min=1e-3)
    deviation, mean = torch.std_mean(held_out @ weight)
    deviation, (means, usual) = deviation.clamp(min=1.0), describe(summaries, groups)
    return {"means": means, "usual": usual, "weight": weight[:, None] / deviation, "bias": -mean[None] / deviation}


def _summaries(model: FewPromptModel, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
    name, encoder = next(iter(model.encoders.items()))
    reading = model.readers[name](encoder, model.batch_of(input_ids, attention_mask), output_hidden_states=True)
    return summary_of(reading.encoded.hidden_states, reading.attention_mask, len(input_ids))


def summaries_of(model: FewPromptModel, windows: Sequence[list[int]], precision: str) -> Tensor:
    batches = list(batches_by_length(list(map(len, windows))))
    inputs = (model.processor.pad([windows[n] for n in batch]).values() for batch in batches)
    with model.evaluating(precision):
        found = torch.cat([_summaries(model, *(tensor.to(model.device) for tensor in batch)).cpu() for batch in inputs])
    return found[torch.tensor([n for batch in batches for n in batch]).argsort()]


def fit_novelty(
    model: FewPromptModel, examples: Dataset, unlabeled: Dataset, seed: int, precision: str = "auto"
) -> None:
    """Gives the model its `novelty`, if there are enough rows. Without single labels, they form one group."""
    config, rows = model.config, examples if len(examples) else unlabeled.take(min(200, len(unlabeled)))
    if config.is_multi_label or "labels" not in rows.column_names:
        rows = rows.select_columns(["text", "aspect", "text_pair"]).add_column("labels", [-1] * len(rows))
    catch_all = catch_all_label(config.labels, config.label_map)
    rows = rows_where(
        rows, (text and label != catch_all for text, label in zip(rows["text"], rows["labels"], strict=True))
    )
    rows = balanced_part(rows, MAX_ROWS, seed)
    if (count := len(set(row_keys(rows)))) < MIN_ROWS:
        return
    ids = model.processor.tokenize(list(rows["text"]), second_texts(rows), {})
    pieces = [(row, window) for row, whole in enumerate(ids) for window in Windows(config.spec).split(whole)]
    owners, windows = zip(*random.Random(seed).sample(pieces, min(len(pieces), MAX_ROWS)), strict=True)
    groups, folds = torch.tensor(list(rows["labels"]))[list(owners)], assign_folds(rows, MAX_FOLDS, seed)[list(owners)]
    config.novelty_groups, config.novelty_threshold = (
        len(groups.unique()),
        round(THRESHOLD + THRESHOLD_FOR_FEW / count, 3),
    )
    model.novelty = Novelty(config).to(model.device)
    model.novelty.load_state_dict(_tensors(summaries_of(model, windows, precision), groups, folds))

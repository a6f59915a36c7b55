"""Smooths guesses over nearest neighbours: rows that lie close together tend to share a label."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

# A row's neighbours should be mostly of its own label, so they are at most this share of a label's rows.
MAX_NEIGHBOURS, NEIGHBOUR_SHARE = 8, 1 / 10
ROWS_AT_A_TIME = 1024


def nearest_rows(spaces: Iterable[Tensor], rows_per_label: float) -> Tensor:
    """`[rows, places]`: each row and those nearest to it, by the sum of its centred cosines in the `spaces`.

    Each space is `[rows, views, features]`.
    """
    points = torch.cat([functional.normalize(space.mean(1) - space.mean((0, 1))) for space in spaces], 1)
    count = min(len(points), 1 + min(MAX_NEIGHBOURS, int(NEIGHBOUR_SHARE * rows_per_label)))
    return torch.cat([(part @ points.T).topk(count).indices for part in points.split(ROWS_AT_A_TIME)])


def smoothed(probabilities: Tensor, neighbours: Tensor) -> Tensor:
    return functional.embedding_bag(neighbours, probabilities, mode="mean")

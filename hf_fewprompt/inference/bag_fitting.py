"""Fits the bag of tokens to a teacher's answers, by ridge regression."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..estimators.imitation import regress_on_kernel
from ..model.encoding import RowEncoder, padded
from .bag import BUCKETS, Bag, bag_of

# In the kernel, the static vectors have a mean of 1 on the diagonal, and the tokens and the pairs each have this.
OWN_SHARE, PENALTY = 0.5, 0.3
BLOCK_ROWS = 6000  # The time is cubic in the rows, so the bags of blocks are averaged (Zhang et al. 2013).
SLICE_ROWS = 500
# A row is passed on if the teacher has a chance of 5% to flag it, or if 99% of rows have fewer unknown tokens.
NOVELTY_QUANTILE, KNOWN_QUANTILE = 0.95, 0.99
MOST_NOVELTY = 2.0  # A row that is far out of scope must not drag the estimates of the others up.


def fit_bag(
    ids: Sequence[Sequence[int]], logits: Tensor, novelty: Tensor | None, encoder: RowEncoder, embeddings: Tensor | None
) -> tuple[Bag, np.ndarray, np.ndarray]:
    """A token's weights are its own plus a projection of its static vector, which speaks for tokens never seen.

    Args:
        logits, novelty: The teacher's, `[rows, labels]` and `[rows, 1]`; `None` if it measures no novelty.
        encoder: The one that made the `ids`.
        embeddings: `[tokens, features]`, an encoder's input embeddings, if there are any.

    Returns:
        The bag, and for each row as if it had been left out, its logits and whether it is passed on for its novelty.
    """
    places, counts = (np.hstack(parts)[0] for parts in zip(*(bag_of(padded([row], 0)) for row in ids), strict=True))
    owners = np.repeat(np.arange(len(ids)), [2 * len(row) - 1 for row in ids])
    bags = sparse.csr_array(
        (counts, (owners, places)), (len(ids), BUCKETS + 1 + max(encoder.tokenizer.get_vocab().values()))
    )
    targets = logits if novelty is None else torch.cat([logits, novelty.clamp(max=MOST_NOVELTY)], 1)
    blocks = np.array_split(np.arange(len(ids)), math.ceil(len(ids) / BLOCK_ROWS))
    tables, biases, parts = zip(*(_regress(bags[rows], targets[rows], embeddings) for rows in blocks), strict=True)
    table, bias, left_out, labels = np.mean(tables, 0), np.mean(biases, 0), np.concatenate(parts), logits.shape[1]
    if novelty is None:
        return Bag(table, bias), left_out, np.zeros(len(ids), bool)
    rows_with = np.bincount(bags.indices, minlength=bags.shape[1])
    unknown = np.array([np.mean(rows_with[BUCKETS:][row] == 1) for row in ids])
    is_unknown = (rows_with == 0) & (np.arange(len(table)) >= BUCKETS)
    doubt = np.quantile(targets[:, -1].numpy() - left_out[:, -1], NOVELTY_QUANTILE)
    most_unknown = np.quantile(unknown, KNOWN_QUANTILE) + 1e-4
    novelty_table, novelty_bias = (
        np.stack([table[:, -1], is_unknown], 1),
        np.array([bias[-1] + doubt, -most_unknown], np.float32),
    )
    bag = Bag(table[:, :labels].copy(), bias[:labels], novelty_table, novelty_bias)
    return bag, left_out[:, :labels], (left_out[:, -1] + doubt > 0) | (unknown > most_unknown)


def _regress(bags: sparse.csr_array, targets: Tensor, embeddings: Tensor | None) -> tuple[np.ndarray, ...]:
    """The table, the bias and the left-out predictions. Rare tokens and pairs count more."""
    rows = bags.shape[0]
    rarity = (1 - np.log1p(np.bincount(bags.indices, minlength=bags.shape[1])) / np.log(rows + 2)).astype(np.float32)
    energy, own = bags.power(2).sum(0) * rarity**2 / rows, OWN_SHARE * rarity**2
    for part in (slice(BUCKETS), slice(BUCKETS, None)):
        own[part] /= max(1e-9, energy[part].sum())
    # The static vectors are the embeddings, centred and of unit length. They are too many to copy.
    vectors = (torch.zeros(1, 1) if embeddings is None else embeddings.float())[: len(rarity) - BUCKETS]
    middle, known = vectors.mean(0), slice(BUCKETS, BUCKETS + len(vectors))
    lengths = torch.cat([(part - middle).norm(dim=1) for part in vectors.split(SLICE_ROWS)]).numpy()
    factors = rarity[known] * (lengths > 0) / lengths.clip(min=1e-9)
    counts = sparse.csr_array(bags[:, known] * factors)
    pooled = torch.from_numpy(counts @ vectors.numpy()) - torch.from_numpy(counts.sum(1))[:, None] * middle
    pooled -= (centre := pooled.mean(0))
    shared = 1 / max(1e-9, float(pooled.square().sum(1).mean()))
    kernel, weighted, mean = (shared * pooled @ pooled.T).add_(1), (bags * own).T.tocsr(), targets.mean(0)
    for start in range(0, rows, SLICE_ROWS):
        kernel[start : start + SLICE_ROWS] += torch.from_numpy((bags[start : start + SLICE_ROWS] @ weighted).toarray())
    weights, left_out = regress_on_kernel(kernel, targets - mean, PENALTY)
    table, projection = weighted @ weights.numpy(), shared * pooled.T @ weights
    table[known] += factors[:, None] * (vectors @ projection - middle @ projection).numpy()
    return table, (mean + weights.sum(0) - centre @ projection).numpy(), (left_out + mean).numpy()

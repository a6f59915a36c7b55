"""Fits the bag of tokens to a teacher's answers, by logistic regression."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from ..estimators.linear import minimize
from ..inference.bag import BUCKETS, Bag, bag_of
from ..model.encoding import padded
from ..model.problem import Problem

# The priors' standard deviations: on a token's or a pair's own weights, and on those of the static vectors.
OWN_DEVIATION, SHARED_DEVIATION = 4.0, 2.0
ITERATIONS = 60


def fit_bag(ids: Sequence[Sequence[int]], teacher_logits: Tensor, embeddings: Tensor, problem: Problem) -> Bag:
    """A token's weights are its own plus a projection of its static vector, which speaks for tokens never seen.

    Args:
        embeddings: `[vocabulary, features]`, an encoder's input embeddings.
    """
    size, labels = BUCKETS + len(embeddings), teacher_logits.shape[1]
    places, counts = (
        [part[0] for part in parts] for parts in zip(*(bag_of(padded([row], 0)) for row in ids), strict=True)
    )
    owners = np.repeat(np.arange(len(ids)), list(map(len, places)))
    bags = sparse.csr_array((np.concatenate(counts), (owners, np.concatenate(places))), (len(ids), size))
    rows_with = np.bincount(bags.indices, minlength=size)
    rarity = torch.from_numpy(1 - np.log1p(rows_with) / np.log(len(ids) + 2)).float()[:, None]
    static = SHARED_DEVIATION * rarity[BUCKETS:] * functional.normalize(embeddings.float() - embeddings.float().mean(0))
    pooled = torch.from_numpy(bags[:, BUCKETS:] @ static.numpy()).double()
    seen = np.flatnonzero(rows_with > 1)
    own_scale, some = OWN_DEVIATION * rarity[seen], bags[:, seen].tocoo()
    matrix = (
        torch.sparse_coo_tensor(torch.from_numpy(np.stack(some.coords)), some.data, some.shape, check_invariants=False)
        .double()
        .coalesce()
    )

    def loss(own: Tensor, shared: Tensor, bias: Tensor) -> Tensor:
        logits = torch.sparse.mm(matrix, own_scale * own) + pooled @ shared + bias
        return problem.cross_entropy(logits, teacher_logits) + (own.square().sum() + shared.square().sum()) / 2

    starts = torch.zeros(len(seen), labels), torch.zeros(static.shape[1], labels), torch.zeros(labels)
    own, shared, bias = minimize(loss, *starts, iterations=ITERATIONS, history=10)
    table = torch.cat([torch.zeros(BUCKETS, labels), static @ shared])
    table[seen] += own_scale * own
    return Bag(table.numpy(), bias.numpy())

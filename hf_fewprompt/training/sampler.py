"""Shuffles rows into batches of like length, so that little time goes on padding."""

from collections.abc import Iterator, Sequence

import torch
from torch.utils.data import Sampler

BATCHES_SORTED_TOGETHER = 50
# Without it, a small data set would fall into the same batches in every epoch.
LENGTH_NOISE = 0.15
MAX_PADDING = 48


class SimilarLengthSampler(Sampler[int]):
    """The order depends on the seed and the epoch alone, so a resumed run repeats it."""

    def __init__(self, lengths: Sequence[int], batch_size: int, seed: int, noise: float = LENGTH_NOISE) -> None:
        self.lengths = torch.tensor(lengths, dtype=torch.float)
        self.batch_size = batch_size
        self.seed = seed
        self.noise = noise
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[int]:
        generator = torch.Generator().manual_seed(self.seed * 100_003 + self.epoch)
        noisy = self.lengths * (torch.randn(len(self), generator=generator) * self.noise).exp()
        shuffled = torch.randperm(len(self), generator=generator)
        # The remainder stays last: anywhere else it would shift every batch after it.
        whole = len(self) - len(self) % self.batch_size
        groups = shuffled[:whole].split(self.batch_size * BATCHES_SORTED_TOGETHER)
        batches = torch.cat([rows[noisy[rows].argsort()] for rows in groups]).view(-1, self.batch_size)
        yield from batches[torch.randperm(len(batches), generator=generator)].flatten().tolist()
        yield from shuffled[whole:].tolist()


def pieces_by_length(lengths: Sequence[int], max_tokens: int) -> list[list[int]]:
    """Splits a batch's rows so that no piece, padded, passes `max_tokens`, or pads short rows to a far longer one."""
    pieces: list[list[int]] = []
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        width = lengths[pieces[-1][0]] if pieces else max_tokens
        if pieces and width * (len(pieces[-1]) + 1) <= max_tokens and width - lengths[row] <= MAX_PADDING:
            pieces[-1].append(row)
        else:
            pieces.append([row])
    return pieces

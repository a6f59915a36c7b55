"""A `Trainer` that runs a batch of long texts in pieces on a CPU: the same gradient, in a fraction of the memory."""

import contextlib

import torch
from torch import Tensor, nn
from transformers import Trainer

from .sampler import pieces_by_length

CPU_TOKENS_PER_PIECE = 640
Count = Tensor | int | None


class PiecewiseTrainer(Trainer):
    """A subclass's `compute_loss` multiplies its mean loss by `share_of_batch`."""

    share_of_batch = 1.0

    def tokens_per_piece(self) -> int:
        return CPU_TOKENS_PER_PIECE

    def training_step(self, model: nn.Module, inputs: dict[str, Tensor], num_items_in_batch: Count = None) -> Tensor:
        # A user's own loss may compare rows, so it sees the batch whole.
        if self.args.device.type != "cpu" or "attention_mask" not in inputs or self.compute_loss_func is not None:
            return super().training_step(model, inputs, num_items_in_batch)
        real = inputs["attention_mask"].bool()
        lengths = real.sum(1).tolist()
        pieces = pieces_by_length(lengths, self.tokens_per_piece())
        if len(pieces) == 1:
            return super().training_step(model, inputs, num_items_in_batch)
        total = torch.zeros(())
        for rows in pieces:
            piece = {name: tensor[rows] for name, tensor in inputs.items()}
            piece.update({name: piece[name][:, real[rows].any(0)] for name in ("input_ids", "attention_mask")})
            self.share_of_batch = len(rows) / len(lengths)
            # Processes have different numbers of pieces, so they exchange gradients after the last one only.
            with contextlib.nullcontext() if rows is pieces[-1] else self.accelerator.no_sync(model):
                total += super().training_step(model, piece, num_items_in_batch)
        self.share_of_batch = 1.0
        return total

"""Adds up the readers' scores from the fastest on, stops each row as soon as it is clear, and calibrates the sum."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

from .configuration_fewprompt import FewPromptConfig
from .encoding import WindowBatch
from .novelty import Novelty, with_catch_all
from .prompt_layout import Batch
from .readers import Exit, Reader, Reading
from .task_spec import TaskSpec
from .windows import Windows

FAR_IN_SCOPE = -10.0  # The excess of a row that left the first reader before its novelty could be measured.


class Calibration(nn.Module):
    """`scale * scores + bias + log_prior`. `fit` sets it once and last, and gradient descent never changes it.

    `scale` is the inverse temperature, `log_prior` holds a known mix of labels, and `bias` cancels the model's own
    lean on unlabelled rows of that mix.
    """

    scale: Tensor
    bias: Tensor
    log_prior: Tensor

    def __init__(self, labels: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(1))
        self.register_buffer("bias", torch.zeros(labels))
        self.register_buffer("log_prior", torch.zeros(labels))

    def forward(self, scores: Tensor) -> Tensor:
        return self.scale.float() * scores + self.bias.float() + self.log_prior.float()


class Tally(NamedTuple):
    """Where a batch stands after a reader."""

    scores: Tensor  # [batch, masks, labels]: the sum so far, or for a row that has stopped an estimate of the whole.
    is_open: Tensor  # [batch]: the rows that the next reader must read.
    excess: Tensor  # [batch, 1]: how far a row is past the threshold for being out of scope.


class Scored(NamedTuple):
    logits: Tensor
    mask_logits: Tensor
    features: Tensor  # Of the slowest text reader that read every row.
    novelty: Tensor  # [batch, 1], above 0 for a row that is to be flagged as out of scope.
    depth: Tensor  # [batch, 1]: how many readers read the row.
    encoded: BaseModelOutput


@dataclass(frozen=True)
class Cascade:
    """One pass of a model over rows that fit in one window.

    Attributes:
        steps: The readers to run, each with its encoder.
        novelty: `None` if it is not to be measured.
        patience: What is added to the margin that a row needs in order to stop. With `None`, no row stops.
        outputs: `output_hidden_states` and `output_attentions`.
    """

    config: FewPromptConfig
    spec: TaskSpec
    steps: Sequence[tuple[Reader, PreTrainedModel]]
    calibration: Calibration
    novelty: Novelty | None
    patience: Tensor | float | None
    outputs: Mapping[str, bool]

    def __call__(self, batch: Batch) -> Scored:
        tally, whole = self.advance(0, batch, None)
        depth = torch.ones_like(tally.excess)
        for step in range(1, len(self.steps)):
            if self.patience is not None and not tally.is_open.any():
                break
            depth = depth + tally.is_open[:, None]
            tally, reading = self.advance(step, batch, tally)
            whole = reading if self.patience is None and self.steps[step][0].reads == "text" else whole
        logits, excess = self.conclude(tally)
        return Scored(logits, self.calibration(tally.scores), whole.features, excess, depth, whole.encoded)

    def advance(self, step: int, batch: Batch, tally: Tally | None) -> tuple[Tally, Reading]:
        """Lets one reader read the open rows, of which there must be some. It can be traced."""
        is_partial = tally is not None and self.patience is not None
        own, so_far = batch, 0.0 if tally is None else tally.scores
        if tally and is_partial:
            rows = tally.is_open.nonzero()[:, 0]
            own, so_far = {n: values.index_select(0, rows) for n, values in batch.items()}, tally.scores[rows]
        needed = {"output_hidden_states": True} if tally is None and self.novelty is not None else {}
        reading, scores, has_left, is_cut_short = self._read(step, own, so_far, {**self.outputs, **needed})
        scores = scores * self.steps[step][0].applies(own)[:, None, None]
        if tally is None:
            excess = self._excess(reading, batch).masked_fill(is_cut_short[:, None], FAR_IN_SCOPE)
            return self._stop_clear_rows(step, batch, Tally(self._by_mask(scores), ~has_left, excess)), reading
        if is_partial:
            scores, has_left = for_every_row(scores, tally.is_open), for_every_row(has_left.long(), tally.is_open) > 0
        tally = Tally(tally.scores + scores, tally.is_open & ~has_left, tally.excess)
        return self._stop_clear_rows(step, batch, tally), reading

    def _read(
        self, step: int, batch: Batch, so_far: Tensor | float, outputs: Mapping[str, bool]
    ) -> tuple[Reading, Tensor, Tensor, Tensor]:
        """The reading, its scores, the rows whose scores are an exit's, and those that left before the last layer."""
        (reader, encoder), scale = self.steps[step], self.calibration.scale
        has_left, estimates = torch.zeros_like(batch["image_mask"]), torch.zeros(1, 1, 1, device=scale.device)

        def goes_on(estimator: Exit, states: Tensor) -> Tensor:
            nonlocal has_left, estimates
            estimates = torch.where(has_left[:, None, None], estimates, estimator(states)[:, None])
            photos = (later for later, _ in self.steps[step + 1 :] if later.reads != "text")
            needed = estimator.margin + patience * (patience > 0)  # A low effort still reads one reader whole.
            needed = needed + sum(later.margin_to_skip(batch, scale) for later in photos)
            is_clear = self.spec.problem.margin(self._logits(so_far + self._by_mask(estimates))) >= needed
            has_left = has_left | (is_clear & reader.applies(batch))
            return ~has_left

        patience: Any = self.patience
        exits: Any = reader.exits if patience is not None and self.config.stop_margin is not None else {}
        stops = {int(layers): partial(goes_on, exits[layers]) for layers in exits}
        reading, is_cut_short = reader(encoder, batch, stops, **outputs), has_left
        if stops and (last := stops.get(encoder.config.num_hidden_layers)):
            last(reading.features.mean(1))
        scores = torch.where(has_left[:, None, None], estimates, reading.scores) if exits else reading.scores
        return reading, scores, has_left, is_cut_short

    def _by_mask(self, scores: Tensor) -> Tensor:
        return scores.expand(-1, max(1, self.config.parsed_template.count("mask")), -1)

    def _excess(self, reading: Reading, batch: Batch) -> Tensor:
        if self.novelty is None:
            return -torch.ones_like(reading.scores[:, 0, :1])
        return self.novelty(reading) * ~batch["is_photo_alone"][:, None] - self.config.novelty_threshold

    def _stop_clear_rows(self, step: int, batch: Batch, tally: Tally) -> Tally:
        """A row stops if no later reader applies to it, or if those that do are unlikely to change its answer."""
        if not (later := [reader for reader, _ in self.steps[step + 1 :]]):
            return tally
        is_open = tally.is_open & (torch.stack([reader.applies(batch).long() for reader in later]).sum(0) > 0)
        if self.patience is None:
            return tally._replace(is_open=is_open)
        scores, needed = tally.scores, self.patience
        for reader in later:
            scores, needed = reader.anticipate(scores), needed + reader.margin_to_skip(batch, self.calibration.scale)
        is_unclear = self.spec.problem.margin(self._logits(scores)) < needed
        is_open = is_open & (is_unclear | ~self.steps[step][0].applies(batch))
        stops_here = tally.is_open & ~is_open
        return tally._replace(scores=torch.where(stops_here[:, None, None], scores, tally.scores), is_open=is_open)

    def _logits(self, scores: Tensor) -> Tensor:
        takes_best = self.config.mask_fusion == "best"
        return self.calibration(scores[:, self.config.best_mask] if takes_best else self.spec.problem.fuse(scores))

    def conclude(self, tally: Tally) -> tuple[Tensor, Tensor]:
        """The logits and the novelty."""
        logits = self._logits(tally.scores)
        if self.novelty is None or self.spec.catch_all is None:
            return logits, tally.excess
        lead = self.spec.rules.catch_all_slope * tally.excess
        return with_catch_all(logits, lead, self.spec.catch_all), -torch.ones_like(tally.excess)


def for_every_row(found: Tensor, is_read: Tensor) -> Tensor:
    """Puts the results for some rows in their places, among zeros."""
    places = (is_read.long().cumsum(0) - 1).clamp(min=0)
    return found.index_select(0, places) * is_read.view(-1, *[1] * (found.ndim - 1))


def read_windows(
    read: Callable[[Batch], Sequence[Tensor]], batch: Batch, parts: Sequence[WindowBatch], spec: TaskSpec
) -> list[Tensor]:
    """Pools what `read` gives for each window, so that training can follow. The logits come first."""
    device, outputs = batch["input_ids"].device, []
    # Recomputing keeps the memory of training flat, however long the text.
    is_large = torch.is_grad_enabled() and len(parts) > 1
    for rows, tokens in parts:
        inputs = {n: torch.as_tensor(tokens[n], device=device).to(batch[n].dtype) for n in tokens}
        inputs |= {name: values[rows] for name, values in batch.items() if name not in tokens}
        outputs.append(checkpoint(read, inputs, use_reentrant=False) if is_large else read(inputs))
    logits, *others = (torch.cat(tensors) for tensors in zip(*outputs, strict=True))
    owners = np.concatenate([rows for rows, _ in parts])
    weights = torch.as_tensor(Windows(spec).weights(logits.detach().float().cpu().numpy(), owners), device=device)

    def pooled(values: Tensor) -> Tensor:
        own = weights if values.shape[-1] == logits.shape[-1] else weights.mean(1, keepdim=True)
        weighted = values.float() * own.view(len(own), *[1] * (values.ndim - 2), -1)
        sums = weighted.new_zeros(len(batch["input_ids"]), *values.shape[1:])
        return sums.index_add(0, torch.as_tensor(owners, device=device), weighted)

    return list(map(pooled, (logits, *others)))

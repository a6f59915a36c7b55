"""What the estimators take and give. Features are `[rows, views, width]`, and scores `[rows, labels]`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ...estimators.linear import Linear

NO_ROWS = torch.zeros(0, 1, 0)
# A sentence encoder is trained to put like texts together, so until examples say otherwise it counts this much more.
EMBEDDING_SAY = 3.0


@dataclass(frozen=True)
class Features:
    """What one reader has read. Only the first two fields are needed."""

    examples: Tensor  # As the finished encoder reads them.
    start: Linear  # From the labels' names, or else a checkpoint's, in logits.
    is_carried: bool = False  # `start` is a checkpoint's.
    embeds_text: bool = False  # A label's name lies among its examples.
    reads_photos: bool = False
    has_seen_examples: bool = False  # `start` was found from them, so it has no held-out scores.
    rows: Tensor | slice = field(default_factory=lambda: slice(None))  # The places of `examples` among the targets.
    judged: Tensor | slice = field(default_factory=lambda: slice(None))  # Those of the ones to score as held out.
    untuned: Tensor | None = None  # The judged examples before tuning, after which the encoder has seen every row.
    tuned: Linear | None = None  # `start` after tuning.
    epochs: float = 0.0  # Of tuning.
    is_picked: Tensor | None = None  # For each target: its row is no part of a random sample.
    unlabeled: Tensor = NO_ROWS
    names: Tensor = NO_ROWS  # The labels' names and descriptions, read as texts.
    background: Tensor = NO_ROWS  # Texts that have nothing to do with any label.
    negation: int | None = None  # Of two labels, one that only says that the other does not apply.

    @property
    def before_tuning(self) -> Tensor:
        return self.examples if self.untuned is None else self.untuned

    @property
    def say(self) -> float:
        return EMBEDDING_SAY if self.embeds_text else 1.0

    def centred_start(self, targets: Tensor) -> Linear:
        """A checkpoint's vectors, or else those of the names, less the encoder's liking for some of them."""
        if self.is_carried or not len(self.before_tuning):
            return self.start
        return self.start.centred(self.before_tuning, targets[self.judged])


@dataclass(frozen=True)
class Heads:
    """Each reader's label vectors. Their scores and the bias add up to logits."""

    vectors: Mapping[str, Linear]
    held_out: Mapping[str, Tensor] = field(default_factory=dict)  # Each text reader's part of the judged rows' logits.
    scale: float | None = None  # The part of the vectors to save as an inverse temperature; `None` for the start's.
    bias: Tensor | float = 0.0  # With several labels, it puts each threshold at a logit of zero.
    shares: Mapping[str, float] = field(default_factory=dict)  # Of the weight.
    log_evidence: float = 0.0  # Of the labels, given the text readers' held-out scores.

    def __call__(self, features: Mapping[str, Tensor]) -> Tensor:
        """The logits from the readers whose features are given."""
        return total({name: self.vectors[name](found) for name, found in features.items()}) + self.bias


def total(scores: Mapping[str, Tensor]) -> Tensor:
    return torch.stack(list(scores.values())).sum(0)


def joined(*parts: Tensor) -> Tensor:
    return torch.cat([part for part in parts if len(part)])


def of_texts(features: Mapping[str, Features]) -> dict[str, Features]:
    return {name: reader for name, reader in features.items() if not reader.reads_photos}


def of_photos(features: Mapping[str, Features]) -> dict[str, Features]:
    return {name: reader for name, reader in features.items() if reader.reads_photos}


def unlabeled_texts(features: Mapping[str, Features]) -> dict[str, Tensor]:
    """Empty if no unlabelled row was read."""
    return {name: reader.unlabeled for name, reader in of_texts(features).items() if len(reader.unlabeled)}

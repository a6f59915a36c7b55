"""Self-training by gradient descent: one pass over the surest guesses, with words left out at random."""

import dataclasses
import random
import re
import time
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor
from transformers import TrainerCallback

from .adaptation import balanced_part, descend
from .arguments import default_learning_rate
from .calibration import matching_calibration
from .options import FitOptions
from .probes import label_vectors_of
from .readings import read
from .schedule import LONG_RUN_SHARE

CONFIDENT_SHARE = 0.6
ROWS_READ_AGAIN = 192
WORD_DROPOUT = 0.1
_WORD = re.compile(r"[\u3040-\u9fff]\s*|[^\s\u3040-\u9fff]+\s*")  # Chinese and Japanese go by character.


class _Deadline(TrainerCallback):
    def __init__(self, deadline: float) -> None:
        self.deadline = deadline

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Processes would pass the deadline at different steps, and wait for each other for ever.
        if args.world_size == 1 and time.monotonic() > self.deadline:
            control.should_training_stop = True


def most_confident(logits: Tensor, share: float) -> list[int]:
    """The surest rows of each predicted label, so that an easy label does not crowd out the others."""
    confidence, labels = logits.softmax(-1).max(-1)
    groups = [torch.nonzero(labels == label)[:, 0] for label in labels.unique()]
    picked = [rows[confidence[rows].argsort(descending=True)][: max(1, int(share * len(rows)))] for rows in groups]
    return sorted(torch.cat(picked).tolist())


def with_words_dropped(text: str, chooser: random.Random) -> str:
    return "".join(word for word in _WORD.findall(text) if chooser.random() > WORD_DROPOUT).strip() or text


def self_train(
    model: Any, pool: Dataset, logits: Tensor, shift: Tensor, known: Dataset, options: FitOptions, deadline: float
) -> int:
    """Trains on the pool and the `known` rows, and returns how many of the pool's it chose.

    Args:
        logits: The model's, for the pool, which is in random order.
        shift: The offset for the class mix, which the model does not hold yet.
    """
    chooser, guesses = random.Random(options.seed), (logits + shift).argmax(-1)
    chosen = most_confident(logits + shift, CONFIDENT_SHARE)
    guessed = [
        {**row, "text": with_words_dropped(row["text"], chooser), "labels": int(guess)}
        for row, guess in zip(pool.select(chosen), guesses[chosen], strict=True)
    ]
    rows = Dataset.from_list([*guessed, *2 * list(balanced_part(known, len(chosen) // 4, options.seed))])
    rate = default_learning_rate(model.config) * LONG_RUN_SHARE
    rate = rate if options.learning_rate is None else min(rate, options.learning_rate)
    summary = model.config.training_summary.copy()
    larger_batches = dataclasses.replace(options, batch_size=2 * options.batch_size)
    descend(model, rows, larger_batches, 1, rate, "Self-training", _Deadline(deadline))
    model.config.training_summary.update(summary)  # The card describes the training on the examples.
    again = pool.select(range(min(len(pool), ROWS_READ_AGAIN)))
    restore_calibration(model, read(model, again, options.precision).logits, logits[: len(again)], shift)
    return len(chosen)


def restore_calibration(model: Any, after: Tensor, before: Tensor, shift: Tensor) -> Tensor:
    """Learning from guesses makes a model too sure and feeds its lean, so only its new ranking of the rows is kept.

    Takes the same rows' logits after and before, to which `shift` is yet to be added. Returns the restored ones.
    """
    factor, offset = matching_calibration(after + shift, before + shift)
    gap = offset + (factor - 1) * shift
    (weight, bias), verbalizer = label_vectors_of(model), model.prompt.verbalizer
    verbalizer.assign(factor * weight, factor * bias + gap / verbalizer.scale.cpu())
    return factor * after + gap

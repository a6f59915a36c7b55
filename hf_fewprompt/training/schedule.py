"""How long and how hard to train, when the user does not say."""

import math
from typing import Any, NamedTuple

from .arguments import default_learning_rate
from .options import FitOptions

MAX_EPOCHS = 8
MIN_STEPS = 24
# Many labels make many steps. On dev data, those past this number bought no accuracy, so half the epochs may go.
ENOUGH_STEPS = 128
# The full rate suits a run of this many steps. Longer runs get less, down to this share.
SHORT_RUN_STEPS = 64
LONG_RUN_SHARE = 3 / 8
GENTLE_SHARE = 1 / 4
GENTLE_EPOCHS = 3
FEW_ROWS_PER_LABEL = 50
# A checkpoint is left as it is by few rows, if it learned from so many times more.
OUTWEIGHED = 10


class Schedule(NamedTuple):
    epochs: float
    rate: float


def are_few(rows: int, labels: int) -> bool:
    return rows < FEW_ROWS_PER_LABEL * labels


def would_be_spoiled(rows: int, labels: int, earlier_rows: int) -> bool:
    """On dev data, even a dozen gentle steps on 36 tweets cost a starter 9 points of macro-F1."""
    return are_few(rows, labels) and earlier_rows > OUTWEIGHED * rows


def plan(config: Any, rows: int, options: FitOptions, gentle: bool) -> Schedule:
    """`gentle` is for a model that already knows the labels."""
    steps_per_epoch = math.ceil(rows / options.batch_size)
    epochs = options.epochs
    if epochs is None:
        epochs = max(2, min(MAX_EPOCHS, round(MAX_EPOCHS * math.sqrt(16 * config.num_labels / rows))))
        epochs = min(epochs, max(MAX_EPOCHS // 2, ENOUGH_STEPS // steps_per_epoch))
        epochs = min(epochs, GENTLE_EPOCHS) if gentle else max(epochs, math.ceil(MIN_STEPS / steps_per_epoch))
    if options.learning_rate is not None:
        return Schedule(epochs, options.learning_rate)
    share = min(1.0, max(LONG_RUN_SHARE, math.sqrt(SHORT_RUN_STEPS / max(1, epochs * steps_per_epoch))))
    share = 1.0 if config.tuning == "full" else share
    return Schedule(epochs, default_learning_rate(config) * (GENTLE_SHARE if gentle else share))

"""Corrects a model's temperature with no validation rows, from what `fit` can see of its task.

Names and a few held-out rows misjudge how sure a model should be, partly in ways that recur from task to task. The
coefficients minimise the calibration error on dev tasks, and come from `python -m benchmarks.confidence`.
"""

import math

COEFFICIENTS = {
    "examples": (0.15, -1.16, -0.34, -0.1, 0.15),
    "unlabelled rows": (-0.04, 0.28, 1.54),
    "names": (-0.67, 0.21),
}
# The dev tasks span these, and the correction is not trusted beyond them.
LABELS, SCALES, FEWEST_ROWS = (2, 77), (0.5, 8), 4


def with_examples(rows: int, scale: float, is_tuned: bool, picked: int) -> float:
    """The factor on the logits. `scale` is the inverse temperature that the examples' held-out scores gave.

    Picked examples are easier or harder than the rows to come, so their scale is trusted less. A scale under 1 says
    that the texts tell little, which no dev task shows, so it is never raised.
    """
    log_scale = _log_within(scale, SCALES)
    inputs = FEWEST_ROWS / max(rows, FEWEST_ROWS), log_scale, log_scale * picked / rows, is_tuned
    return min(correction("examples", *inputs), max(1.0, scale))


def with_unlabeled_rows(labels: int, agreement: float | None) -> float:
    """`agreement` is the share of the rows that two readers give one label from the names, if there are two."""
    return correction("unlabelled rows", _log_within(labels, LABELS), 0.0 if agreement is None else agreement - 0.5)


def with_names(labels: int) -> float:
    return correction("names", _log_within(labels, LABELS))


def correction(kind: str, *inputs: float) -> float:
    return math.exp(sum(weight * value for weight, value in zip(COEFFICIENTS[kind], (1, *inputs), strict=True)))


def _log_within(value: float, limits: tuple[float, float]) -> float:
    """0 in the middle of the limits."""
    return math.log(min(max(value, limits[0]), limits[1]) / math.sqrt(math.prod(limits)))

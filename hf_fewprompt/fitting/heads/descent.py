"""The papers' way: the label vectors train with the rest, by gradient descent."""

from collections.abc import Mapping

from torch import Tensor

from ...estimators.calibration import scale_after
from .features import Features, Heads
from .refining import refined


def by_descent(features: Mapping[str, Features], targets: Tensor) -> Heads:
    """Only the vectors from before tuning have not seen the examples, so the temperature comes from a rule."""
    ((name, reader),) = features.items()
    start = reader.centred_start(targets)
    scale = scale_after(reader.epochs, (reader.tuned or start)(reader.examples))
    vectors = {name: (reader.tuned or start) * scale}
    return refined(Heads(vectors, {name: start(reader.before_tuning)}, scale), vectors, features, targets)

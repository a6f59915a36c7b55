"""From cached features to label vectors, with no model in sight."""

from collections.abc import Callable, Mapping

from torch import Tensor

from .descent import by_descent
from .discriminant import by_discriminant
from .features import Features, Heads
from .regression import by_regression
from .zero_shot import by_descriptions, by_names

__all__ = ["ESTIMATORS", "Features", "Heads", "fit_heads"]

ESTIMATORS: dict[str, Callable[[Mapping[str, Features], Tensor], Heads]] = {
    "names": by_names,
    "descriptions": by_descriptions,
    "descent": by_descent,
    "discriminant": by_discriminant,
    "regression": by_regression,
}


def fit_heads(features: Mapping[str, Features], targets: Tensor, estimator: str | None = None) -> Heads:
    """Finds each reader's label vectors, and weighs the readers. It takes milliseconds for some hundreds of rows.

    Args:
        features: What each reader has read, under any names.
        targets: `[rows]` of label ids, or with several labels a row `[rows, labels]` of 0 and 1.
        estimator: One of `ESTIMATORS`. By default, the one that learns from such targets.

    Returns:
        The heads, which turn new rows' features into logits, with the examples' held-out logits.

    Example:
        >>> import torch
        >>> from hf_fewprompt.estimators.linear import Linear
        >>> labels, names = torch.arange(12) % 3, Linear(torch.eye(3, 8), torch.zeros(3))
        >>> rows = torch.eye(3, 8)[labels, None] + torch.arange(96).view(12, 1, 8).sin() / 10
        >>> heads = fit_heads({"encoder": Features(rows, names)}, labels)
        >>> heads({"encoder": rows[:3]}).argmax(1).tolist()
        [0, 1, 2]
    """
    usual = "descriptions" if not len(targets) else "regression" if targets.ndim == 2 else "discriminant"
    return ESTIMATORS[estimator or usual](features, targets)

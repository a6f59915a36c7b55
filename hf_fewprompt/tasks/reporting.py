"""Chooses the report that suits a task's labels."""

from collections.abc import Sequence

import numpy as np

from ..data.label_set import LabelSet
from ..evaluation.multi_label import MultiLabelReport
from ..evaluation.report import Report
from .grades import grade_positions


def report_for(
    labels: LabelSet, probabilities: np.ndarray, references: np.ndarray, texts: Sequence[str], numbers: Sequence[int]
) -> Report:
    if labels.is_multi_label:
        return MultiLabelReport(labels.names, probabilities, references.astype(bool), texts, numbers)
    return Report(
        labels.names, probabilities, references, texts, numbers, grade_positions(labels.names, labels.label_map)
    )

"""Scores rows with what the user asks for beyond the label: a label for rows like none, and reasons."""

from collections.abc import Sequence

import numpy as np

from ..data.examples import Example
from ..model.errors import FewPromptError
from ..model.prediction import Scores, with_unlike_warnings
from .classifier import Classifier, Progress
from .explaining import explain
from .results import Requests


def check_review_options(checked: object, min_accuracy: float | None) -> None:
    if (checked is None) != (min_accuracy is None):
        raise FewPromptError("--checked and --min-accuracy need each other.")
    if min_accuracy is not None and not 0 < min_accuracy < 1:
        raise FewPromptError(f"min_accuracy must be above 0 and under 1, not {min_accuracy}.")


def answer(
    classifier: Classifier,
    examples: Sequence[Example],
    requests: Requests,
    batch_size: int | None = None,
    progress: Progress | None = None,
) -> Scores:
    scores = classifier.score(examples, batch_size, (lambda count: None) if requests.explain else progress)
    if requests.explain:
        explained = []
        for example, probabilities in zip(examples, scores.probabilities, strict=True):
            explained.append(
                None
                if np.isnan(probabilities[0])
                else explain(classifier.answering(example), example.text, example.second, example.image)
            )
            if progress:
                progress(1)
        scores = scores._replace(details={**scores.details, "explained": explained})
    return with_unlike_warnings(scores) if requests.none_label is None else scores

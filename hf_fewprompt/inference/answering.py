"""What a user may ask for beyond the label: a label for rows like none, a mark on rows to review, and reasons."""

import logging
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.checks import usable
from ..data.examples import Example, Source
from ..data.label_set import LabelSet
from ..estimators.selective import rows_needed, widest_threshold
from ..evaluation.sampling import SampleCheck
from ..model.batching import DEFAULT_BATCH_SIZE
from ..model.errors import FewPromptError
from ..model.labels import check_none_label
from ..model.prediction import Scores, with_unlike_warnings
from ..model.rows import Rows, as_photo, as_text, text_and_aspect
from .classifier import Classifier
from .explaining import explain
from .results import Requests, ResultColumns

logger = logging.getLogger(__name__)

ROWS_COMPARED = 600


def answer(
    classifier: Classifier,
    examples: Sequence[Example],
    requests: Requests,
    batch_size: int = DEFAULT_BATCH_SIZE,
    progress: Callable[[int], object] | None = None,
) -> Scores:
    scores = classifier.score(examples, batch_size, (lambda count: None) if requests.explain else progress)
    if requests.explain:
        explained = []
        for example, probabilities in zip(examples, scores.probabilities, strict=True):
            explained.append(
                None if np.isnan(probabilities[0]) else explain(classifier, example.text, example.second, example.image)
            )
            if progress:
                progress(1)
        scores = scores._replace(details={**scores.details, "explained": explained})
    return with_unlike_warnings(scores) if requests.none_label is None else scores


@dataclass(frozen=True)
class Checked:
    """Random rows whose true labels are known, and the accuracy that they are to promise."""

    name: str
    examples: list[Example]
    targets: list[Any]
    min_accuracy: float

    @classmethod
    def read(cls, source: Source, labels: LabelSet, none_label: Any, min_accuracy: float) -> "Checked":
        source.label_lists = labels.with_none_label(none_label).lists
        name, rows = source.table.name, usable(source, source.table.name)
        examples = [example for example in rows if example.label is not None]
        if not examples:
            raise FewPromptError(f"{name} has no labelled rows.")
        if len(examples) < len(rows):
            logger.warning(f"{name}: left out {len(rows) - len(examples)} row(s) with no label.")
        return cls(name, examples, labels.with_none_label(none_label).targets(examples, name), min_accuracy)


def check_review_options(checked: object, min_accuracy: float | None) -> None:
    if (checked is None) != (min_accuracy is None):
        raise FewPromptError("--checked and --min-accuracy need each other.")
    if min_accuracy is not None and not 0 < min_accuracy < 1:
        raise FewPromptError(f"min_accuracy must be above 0 and under 1, not {min_accuracy}.")


def _judged(classifier: Classifier, examples: Sequence[Example], batch_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's decision and confidence. A row with no answer, or one unlike the examples, has a confidence of 0."""
    scores, problem = classifier.score(examples, batch_size), classifier.processor.problem
    confidence = np.nan_to_num(problem.confidence(scores.probabilities)) * ~np.array(scores.details["is_unlike"])
    return problem.decide(scores.probabilities), confidence.astype(float).round(6)


def review_threshold(classifier: Classifier, checked: Checked, others: Sequence[Example], batch_size: int) -> float:
    """The least confidence to accept. `others` are random rows of those that the promise is about."""
    decided, confidence = _judged(classifier, checked.examples, batch_size)
    sample = SampleCheck()
    for is_checked, judged in ((True, (decided, confidence)), (False, _judged(classifier, others, batch_size))):
        for decision, sureness in zip(*judged, strict=True):
            sample.add(is_checked, sureness, int(np.argmax(decision) if np.ndim(decision) else decision))
    sample.require_random(checked.name)
    targets = np.array(checked.targets)
    if decided.ndim == 2:  # The none label has a column of its own, which no accepted row has.
        decided = np.pad(decided, ((0, 0), (0, targets.shape[1] - decided.shape[1])))
    is_right, wanted = (decided == targets).reshape(len(targets), -1).all(1), f"{100 * checked.min_accuracy:g}%"
    if (threshold := widest_threshold(confidence, is_right, checked.min_accuracy)) is None:
        if (needed := rows_needed(confidence, is_right, checked.min_accuracy)) is None:
            raise FewPromptError(
                f"On {checked.name}, even the model's surest answers are not clearly right {wanted} of the time. "
                "Lower --min-accuracy, or train on more examples."
            )
        raise FewPromptError(
            f"The {len(targets):,} rows of {checked.name} are too few to promise {wanted}. At this rate of mistakes, "
            f"about {needed - len(targets):,} more are needed."
        )
    accepted = confidence >= threshold
    logger.info(
        f"Rows with a confidence of {threshold:.4g} or more are accepted: {accepted.mean():.0%} of the checked rows, "
        f"of which {is_right[accepted].mean():.1%} are right. With 90% confidence, at least {wanted} of all such are."
    )
    return threshold


def random_examples(source: Source, seed: int = 0) -> list[Example]:
    drawn = set(random.Random(seed).sample(range(source.table.count), min(source.table.count, ROWS_COMPARED)))
    examples = (source.example(*row) for index, row in enumerate(source.table.rows()) if index in drawn)
    return [example for example in examples if example.text or example.image is not None]


def full_answers(
    model: Any,
    rows: Rows,
    none_label: Any = None,
    explain: bool = False,
    checked: Any = None,
    min_accuracy: float | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    precision: str = "auto",
) -> list[dict[str, Any]]:
    """What `model.predict` returns when it is asked for more than labels."""
    classifier, threshold = Classifier.of(model, precision), None
    task, blanks = classifier.located.task, [None] * len(rows.texts)
    check_review_options(checked, min_accuracy)
    check_none_label(none_label, task.marks_unlike_rows, task.catch_all)
    model.processor.check_rows(*rows)
    examples = []
    for number, (text, second, image) in enumerate(
        zip(rows.texts, rows.aspects or blanks, rows.images or blanks, strict=True)
    ):
        cleaned, second = text_and_aspect(text, second)
        # The text stays as it was given, so that the reasons' places are counted in it.
        typed = text if isinstance(text, str) and as_text(text) == cleaned != "" else cleaned
        examples.append(Example(number, typed, second, as_photo(image), None))
    if min_accuracy is not None:
        source = Source.open(checked, None, task.columns, [*task.roles, "label"], ["text", "label"], is_extra=True)
        readable = [example for example in examples if example.text or example.image is not None]
        others = random.Random(0).sample(readable, min(len(readable), ROWS_COMPARED))
        threshold = review_threshold(
            classifier, Checked.read(source, task.label_set, none_label, min_accuracy), others, batch_size
        )
    requests = Requests(none_label, threshold, explain)
    scores, results = (
        answer(classifier, examples, requests, batch_size),
        ResultColumns([], task.label_set, False, requests),
    )
    return [results.add({}, scores, row)[0] for row in range(len(examples))]

"""What `model.predict` returns when it is asked for more than labels."""

import random
from typing import Any

from ..data.examples import Example, Source
from ..model.labels import check_none_label
from ..model.rows import Rows, as_photo, as_text, text_and_aspect
from .answering import answer, check_review_options
from .results import Requests, ResultColumns
from .reviewing import ROWS_COMPARED, Checked, review_threshold
from .torch_models import in_memory


def full_answers(
    model: Any,
    rows: Rows,
    none_label: Any = None,
    explain: bool = False,
    checked: Any = None,
    min_accuracy: float | None = None,
    batch_size: int | None = None,
    precision: str = "auto",
    effort: str | None = None,
) -> list[dict[str, Any]]:
    classifier, threshold = in_memory(model, precision, effort), None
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

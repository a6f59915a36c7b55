"""Which words, and which readers, counted for an answer."""

import math
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..model.batching import DEFAULT_BATCH_SIZE, batches_by_length
from ..model.errors import FewPromptError
from ..model.finding import DECIMALS
from .classifier import Classifier

MAX_REASONS = 5
MAX_PARTS = 48  # A longer text is tried in runs of words, so that the time grows with its length and not faster.
MIN_SHARE_OF_BEST = 0.1
# A word; up to two characters of a script that has no spaces; or an emoji or other symbol.
_WORD = re.compile(
    r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{1,2}|[^\W\u3040-\u9fff]+(?:['’-][^\W\u3040-\u9fff]+)*|[\u2600-\u27bf\U0001f300-\U0001faff]"
)


def parts_of(text: str) -> list[tuple[int, int]]:
    words = [found.span() for found in _WORD.finditer(text)]
    size = max(1, math.ceil(len(words) / MAX_PARTS))
    return [(words[first][0], words[min(first + size, len(words)) - 1][1]) for first in range(0, len(words), size)]


def without(text: str, start: int, end: int) -> str:
    return text[:start].rstrip(" ") + text[end:]


def _photo_inputs(classifier: Classifier, image: Any) -> dict[str, Tensor]:
    """A PyTorch model encodes the photo once for all the trials. One that cannot be used is left out, as in scoring."""
    try:
        photo = classifier.processor.load_photo(image)
    except FewPromptError:
        photo = None
    inputs = classifier.processor.stack_photos([photo])
    if photo is None or classifier.module is None:
        return inputs if classifier.module is None else {}
    with classifier.module.evaluating(classifier.precision):
        features = classifier.module.encode_images(inputs["pixel_values"].to(classifier.module.device))
    return {"image_features": features, "image_mask": inputs["image_mask"]}


def _logits(classifier: Classifier, texts: list[str], seconds: list[str], photo: Mapping[str, Tensor]) -> Tensor:
    ids = classifier.processor.tokenize(texts, seconds, {})
    logits = torch.zeros(len(ids), len(classifier.labels.names))
    for rows in batches_by_length(list(map(len, ids)), DEFAULT_BATCH_SIZE):
        photos = {name: tensor.repeat_interleave(len(rows), 0) for name, tensor in photo.items()}
        logits[rows] = (
            classifier.read({**classifier.processor.pad([ids[row] for row in rows]), **photos})[0].float().cpu()
        )
    return logits


def explain(classifier: Classifier, text: str, second: str = "", image: Any = None) -> dict[str, Any]:
    """The `reasons` are the words whose removal most lowers the log odds of the likeliest label, by their `weight`.

    `readers` says how far each reader, and the photo, moves that label ahead of the next. An export has only a photo.
    """
    problem, photo = classifier.processor.problem, _photo_inputs(classifier, image)
    spans = [("text", span) for span in parts_of(text)]
    spans += [("text_pair", span) for span in parts_of(second) if classifier.processor.reads_pairs]
    trials = [
        (without(text, *span), second) if role == "text" else (text, without(second, *span)) for role, span in spans
    ]
    texts, seconds = zip((text, second), *trials, strict=True)
    logits = _logits(classifier, list(texts), list(seconds), photo)
    label, runner_up = logits[0].topk(2).indices.tolist()
    odds = problem.log_odds(logits)[:, label]
    weights = (odds[0] - odds[1:]).tolist()
    least = MIN_SHARE_OF_BEST * max([*weights, 0.0])
    reasons = [
        {
            "word": (text if role == "text" else second)[start:end],
            "start": start,
            "end": end,
            "weight": round(weight, DECIMALS),
        }
        | ({"in": role} if classifier.processor.reads_pairs else {})
        for weight, (role, (start, end)) in sorted(zip(weights, spans, strict=True), reverse=True)[:MAX_REASONS]
        if weight > least
    ]

    def lead(row: Tensor) -> float:
        return float(row[label] - row[runner_up] * (not classifier.labels.is_multi_label))

    readers, model = {}, classifier.module
    if classifier.located.task.kind == "fewprompt":
        batch = classifier.processor.pad(classifier.processor.tokenize([text], [second], {}))
        with model.evaluating(classifier.precision):
            offset = model.calibration(torch.zeros(len(logits[0]), device=model.device))
            for name in model.encoders:
                own = model(**{n: tensor.to(model.device) for n, tensor in batch.items()}, reader=name).logits[0]
                readers[name] = lead(own - offset) * bool(text or not photo)
    if photo and photo["image_mask"].any():
        hidden = _logits(classifier, [text], [second], {**photo, "image_mask": 0 * photo["image_mask"]})[0]
        readers["photo"] = lead(logits[0]) - lead(hidden) * bool(text)
    return {"reasons": reasons, "readers": {n: round(say, DECIMALS) for n, say in readers.items()}}

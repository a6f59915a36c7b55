"""Which words, and which readers, counted for an answer."""

import math
import re
from typing import Any

import numpy as np

from ..model.batching import Arrays, as_array, batches_by_length, padded
from ..model.errors import FewPromptError
from ..model.prediction import DECIMALS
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


def _photo_inputs(classifier: Classifier, image: Any) -> Arrays:
    """A checkpoint encodes the photo once for all the trials. One that cannot be used is left out, as in scoring."""
    try:
        photo = classifier.processor.load_photo(image)
    except FewPromptError:
        photo = None
    inputs, model = classifier.processor.photo_arrays([photo]), classifier.module
    if photo is None or model is None:
        return inputs if model is None else {}
    with model.evaluating(classifier.precision):
        features = model.encode_images(model.calibration.scale.new_tensor(inputs["pixel_values"]))
    return {"image_features": as_array(features), "image_mask": inputs["image_mask"]}


def _logits(classifier: Classifier, texts: list[str], seconds: list[str], photo: Arrays) -> np.ndarray:
    ids = classifier.processor.tokenize(texts, seconds, {})
    logits = np.zeros((len(ids), len(classifier.labels.names)), np.float32)
    for rows in batches_by_length(list(map(len, ids))):
        batch = padded([ids[row] for row in rows], classifier.processor.pad_id)
        batch.update({name: values.repeat(len(rows), 0) for name, values in photo.items()})
        logits[rows] = as_array(classifier.read(batch)[0])
    return logits


def _says(classifier: Classifier, text: str, second: str, photo: Arrays, logits: np.ndarray) -> dict[str, np.ndarray]:
    """What each reader adds to these logits. One that the row stopped short of adds nothing."""
    has_photo, model = bool(photo) and photo["image_mask"].any(), classifier.module
    says = {}
    if has_photo and getattr(model, "photo", None) is None:
        hidden = _logits(classifier, [text], [second], {**photo, "image_mask": 0 * photo["image_mask"]})[0]
        says["photo"] = logits - hidden * bool(text)
    if not hasattr(model, "readers"):
        return says
    from ..model.hardware import as_tensors

    tokens = padded(classifier.processor.tokenize([text], [second], {}), classifier.processor.pad_id)
    names = [name for name in model.readers if name != "photo" or has_photo]
    with model.evaluating(classifier.precision):
        inputs = as_tensors(tokens | (photo if model.photo else {}), model.device)
        depth = round(float(model(**inputs, effort=classifier.effort, output_depth=True).depth))
        offset = as_array(model.calibration.bias + model.calibration.log_prior)
        own = {name: as_array(model(**inputs, reader=name).logits[0]) - offset for name in names[:depth]}
    if depth < len(model.encoders):
        own = {names[0]: logits - offset}
    return {name: own.get(name, 0 * logits) * bool(text or name == "photo") for name in names} | says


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
    label, runner_up = np.argsort(-logits[0], kind="stable")[:2]
    odds = problem.log_odds(logits, label)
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

    says = _says(classifier, text, second, photo, logits[0])
    leads = {name: say[label] - say[runner_up] * (not classifier.labels.is_multi_label) for name, say in says.items()}
    return {"reasons": reasons, "readers": {name: round(float(lead), DECIMALS) for name, lead in leads.items()}}

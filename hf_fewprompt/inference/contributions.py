"""What only a PyTorch checkpoint can tell about an answer: how much each of its readers added."""

import numpy as np
from torch import Tensor

from ..model.encoding import Arrays
from ..model.modeling_fewprompt import TorchScorer, as_tensors
from ..model.task_spec import Effort


def _as_array(values: Tensor) -> np.ndarray:
    return values.float().cpu().numpy()


def encoded_photo(scorer: TorchScorer, photo: Arrays) -> Arrays:
    """Inputs that stand for the photo's pixels."""
    with scorer.model.evaluating(scorer.precision):
        features = scorer.model.encode_images(as_tensors(photo, scorer.device)["pixel_values"])
    return {"image_features": _as_array(features), "image_mask": photo["image_mask"]}


def by_reader(
    scorer: TorchScorer, tokens: Arrays, photo: Arrays, effort: Effort | None, logits: np.ndarray, has_text: bool
) -> dict[str, np.ndarray]:
    """Each reader's part of one row's logits. One that the row stopped short of adds nothing."""
    model = scorer.model
    readers = {name: reader.reads for name, reader in model.readers.items() if reader.reads == "text" or photo}
    inputs = as_tensors({**tokens, **photo} if "image" in readers.values() else tokens, scorer.device)
    with model.evaluating(scorer.precision):
        depth = round(float(model(**inputs, effort=effort, output_depth=True).depth))
        offset, used = _as_array(model.calibration.bias + model.calibration.log_prior), list(readers)[:depth]
        if depth < len(model.encoders):
            parts = {used[0]: logits - offset}
        else:
            parts = {name: _as_array(model(**inputs, reader=name).logits[0]) - offset for name in used}
            if model.config.exit_layers and len(used) == len(model.encoders):  # The last may have stopped part way.
                parts[used[-1]] = logits - offset - sum(parts[name] for name in used[:-1])
    return {name: parts.get(name, 0 * logits) * (has_text or reads != "text") for name, reads in readers.items()}

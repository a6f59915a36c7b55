"""Photos in training: checked first, encoded once, and hidden so that having one says nothing of the label."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from datasets import Dataset, Image
from torch import Tensor
from tqdm.auto import tqdm

from ..model.errors import FewPromptError
from ..model.modeling_fewprompt import FewPromptModel
from ..model.readers import image_feature_size

PHOTOS_PER_BATCH = 16


def undecoded(rows: Dataset) -> Dataset:
    """`datasets` would fetch URLs and open huge or corrupt files as it decodes, so that is left to us."""
    return rows.cast_column("image", Image(decode=False)) if isinstance(rows.features.get("image"), Image) else rows


def encode_photos(model: FewPromptModel, images: Sequence[object]) -> tuple[Tensor, Tensor]:
    """The backbone's features, zero for a row with no usable photo, and which rows have one."""
    features = torch.zeros(len(images), image_feature_size(model.image_model))
    present = torch.zeros(len(images), dtype=torch.bool)

    def load(row: int) -> np.ndarray | None:
        try:
            return model.processor.load_photo(images[row])
        except FewPromptError:
            return None

    starts = tqdm(range(0, len(images), PHOTOS_PER_BATCH), "Reading photos", unit="batch", delay=2, leave=False)
    with model.evaluating(), ThreadPoolExecutor(2) as decoders:
        for start in starts:
            rows = range(start, min(start + PHOTOS_PER_BATCH, len(images)))
            loaded = zip(rows, decoders.map(load, rows), strict=True)
            if photos := {row: photo for row, photo in loaded if photo is not None}:
                pixels = torch.from_numpy(np.stack(list(photos.values()))).to(model.device)
                features[list(photos)] = model.encode_images(pixels).float().cpu()
                present[list(photos)] = True
    return features, present


def with_image_features(model: FewPromptModel, rows: Dataset) -> Dataset:
    """Adds `image_features` and `image_mask`, so that a frozen backbone sees each photo once."""
    if model.image_model is None or "image" not in rows.column_names or "image_features" in rows.column_names:
        return rows
    features, present = encode_photos(model, rows["image"])
    return rows.add_column("image_features", features.tolist()).add_column("image_mask", present.long().tolist())


def chances_of_showing(has_photo: Tensor, labels: Tensor, label_count: int, dropout: float) -> Tensor:
    """For each label, the chance that a row's photo is shown, such that all labels show photos equally often."""
    rows = torch.bincount(labels, minlength=label_count)
    shares = torch.bincount(labels[has_photo], minlength=label_count) / rows.clamp(min=1)
    return (1 - dropout) * shares[rows > 0].min() / shares.clamp(min=1e-9)

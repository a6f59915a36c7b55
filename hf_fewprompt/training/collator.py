"""Rows to training batches."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..model.errors import FewPromptError, listed
from ..model.processing_fewprompt import FewPromptProcessor
from ..model.rows import cells_by_role, fold, without_unread


def label_ids(values: Sequence[Any], labels: Sequence[str]) -> list[int]:
    """Ids of label names. Whole numbers are ids already, unless the model's labels are themselves numbers."""
    by_name = {label: index for index, label in enumerate(labels)}
    named_by_numbers = all(label.lstrip("-").isdecimal() for label in labels)

    def find(value: Any) -> int:
        is_id = isinstance(value, numbers.Integral) and not isinstance(value, bool) and not named_by_numbers
        if is_id and 0 <= value < len(labels):
            return int(value)
        if str(value) not in by_name:
            raise FewPromptError(f"The label {value!r} is not one of the model's: {listed(labels)}.")
        return by_name[str(value)]

    return [find(value) for value in values]


@dataclass
class FewPromptCollator:
    """Batches rows of `text` (or `input_ids`), with `aspect`, `image` and `label` (or ids in `labels`) if present."""

    processor: FewPromptProcessor

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        def column(name: str) -> list[Any]:
            return [row.get(name) for row in rows]

        first = rows[0]
        roles = ("image",) if "input_ids" in first else ("text", "aspect", "image")
        cells = without_unread(cells_by_role(rows, roles, {})[0], self.processor.roles)
        if "input_ids" in first:
            ids = [_unpadded(row) for row in rows]
        else:
            ids = self.processor.tokenize(cells["text"], cells.get("aspect"))
        batch = self.processor.pad(ids)
        if "image_features" in first or "pixel_values" in first:
            for name in first.keys() & {"image_features", "pixel_values", "image_mask"}:
                batch[name] = torch.stack([torch.as_tensor(value) for value in column(name)])
        elif "image" in cells:
            batch.update(self.processor.stack_photos([self.processor.load_photo(image) for image in cells["image"]]))
        if "labels" in first:
            batch["labels"] = torch.tensor(column("labels"))
        elif named := [name for name in first if fold(name) == "label"]:
            batch["labels"] = torch.tensor(label_ids(column(named[0]), self.processor.labels or []))
        return batch


def _unpadded(row: Mapping[str, Any]) -> list[int]:
    real = row.get("attention_mask", [1] * len(row["input_ids"]))
    return [int(token) for token, keep in zip(row["input_ids"], real, strict=True) if keep]

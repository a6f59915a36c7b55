"""Rows to training batches."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..data.frames import Record, cells_by_role
from ..data.label_cells import LabelLists, are_indicators, label_key
from ..model.errors import FewPromptError, listed
from ..model.processing_fewprompt import FewPromptProcessor
from ..model.rows import fold, title_columns, whole_texts


def label_ids(values: Sequence[object], labels: Sequence[str]) -> list[int]:
    """Ids of label names. Whole numbers are ids already, unless the model's labels are themselves numbers."""
    by_name = {label: index for index, label in enumerate(labels)}
    named_by_numbers = all(label.lstrip("-").isdecimal() for label in labels)

    def find(value: object) -> int:
        is_id = isinstance(value, numbers.Integral) and not isinstance(value, bool) and not named_by_numbers
        if is_id and (index := int(str(value))) in range(len(labels)):
            return index
        if str(value) not in by_name:
            raise FewPromptError(f"The label {value!r} is not one of the model's: {listed(labels)}.")
        return by_name[str(value)]

    return [find(value) for value in values]


def targets(cells: Sequence[object], labels: Sequence[str], is_multi_label: bool) -> list[Any]:
    """Each row's id, or from a list or a cell such as "price; delivery", 1 or 0 for each label."""
    if not is_multi_label:
        return label_ids(cells, labels)
    spelled = {label_key(label): label for label in labels}
    # [0, 1] is two ids, unless there are two labels and every row has a flag for each.
    read = LabelLists({*spelled, *(() if len(labels) == 2 and are_indicators(cells) else "01")}, labels)
    lists = (read(cell) or () for cell in cells)
    ids = (label_ids([spelled.get(label_key(label), label) for label in own], labels) for own in lists)
    return [[float(index in own) for index in range(len(labels))] for own in ids]


@dataclass
class FewPromptCollator:
    """Batches rows of `text` (or `input_ids`), with any `aspect` or `text_pair`, `image` and `label` (or `labels`).

    Titles are read in front of the text as in the model's training, unless `columns` says otherwise.
    """

    processor: FewPromptProcessor
    columns: Mapping[str, str] | None = None

    def __call__(self, rows: Sequence[Record]) -> dict[str, Tensor]:
        def column(name: str) -> list[Any]:
            return [row.get(name) for row in rows]

        first, spec = rows[0], self.processor.spec
        roles = [role for role in spec.roles if role == "image" or "input_ids" not in first]
        spec = replace(spec, columns=dict(self.columns or title_columns(spec.columns)))
        cells = cells_by_role(spec, rows, roles, is_batch=True)
        if "input_ids" in first:
            ids = list(map(_unpadded, column("input_ids"), column("attention_mask")))
        else:
            ids = self.processor.tokenize(whole_texts(cells), cells.get("aspect", cells.get("text_pair")))
        batch = self.processor.pad(ids)
        if "image_features" in first or "pixel_values" in first:
            for name in first.keys() & {"image_features", "pixel_values", "image_mask"}:
                batch[name] = torch.stack([torch.as_tensor(value) for value in column(name)])
        elif "image" in cells:
            batch.update(self.processor.stack_photos([self.processor.load_photo(image) for image in cells["image"]]))
        if "labels" in first:
            batch["labels"] = torch.tensor(column("labels"))
        elif named := [name for name in first if fold(name) == "label"]:
            batch["labels"] = torch.tensor(targets(column(named[0]), spec.labels, spec.is_multi_label))
        return batch


def _unpadded(ids: Sequence[int], is_real: Sequence[int] | None) -> list[int]:
    return [int(token) for place, token in enumerate(ids) if is_real is None or is_real[place]]

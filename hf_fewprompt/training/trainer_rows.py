"""Reads the rows that are given to `FewPromptTrainer`, and prepares them for its collator."""

from collections.abc import Sequence
from typing import Any

from datasets import ClassLabel, Dataset

from ..data.checks import check_photos
from ..data.frames import Record
from ..data.names import columns_for
from ..model.configuration_fewprompt import FewPromptConfig
from ..model.errors import FewPromptError, listed
from ..model.modeling_fewprompt import FewPromptModel
from ..model.rows import as_photo, fold
from .collator import targets
from .photos import undecoded, with_image_features


def prepared_rows(model: FewPromptModel, rows: Dataset) -> Dataset:
    """Adds label ids, and a frozen backbone's features in place of photos. Other kinds of rows pass as they are."""
    if isinstance(rows, dict):
        return {name: prepared_rows(model, part) for name, part in rows.items()}
    if not isinstance(rows, Dataset):
        return rows
    for role in ("text", "image"):
        if len(matches := columns_for(role, rows.column_names)) == 1 and role not in rows.column_names:
            rows = rows.rename_column(matches[0], role)
    rows = undecoded(rows.with_format(None))
    if "labels" not in rows.column_names and "label" in map(fold, rows.column_names):
        rows = rows.add_column("labels", targets_of(rows, model.config))
    if model.image_model is None or "image" not in rows.column_names:
        return rows
    if "image_features" not in rows.column_names:
        check_photos(rows["image"])
    if model.config.train_image_backbone:
        return rows.remove_columns([name for name in ("image_features",) if name in rows.column_names])
    return with_image_features(model, rows)


def targets_of(rows: Dataset | Sequence[Record], config: FewPromptConfig) -> list[Any]:
    columns = rows.column_names if isinstance(rows, Dataset) else list(rows[0])
    name = "labels" if "labels" in columns else next((name for name in columns if fold(name) == "label"), None)
    if name is None:
        raise FewPromptError(f"The training rows have no 'label' column; their columns are {listed(columns)}.")
    values = list(rows.with_format(None)[name]) if isinstance(rows, Dataset) else [row[name] for row in rows]
    if name == "labels":
        return list(map(int, values))  # type: ignore[arg-type]
    feature = rows.features[name] if isinstance(rows, Dataset) else None
    inner = getattr(feature, "feature", feature)
    if isinstance(inner, ClassLabel) and set(inner.names) <= set(config.labels):
        values = list(map(inner.int2str, values))
    return targets(values, config.labels, config.is_multi_label)


def token_counts(model: FewPromptModel, rows: Dataset) -> list[int]:
    if "input_ids" in rows.column_names:
        return [len(ids) for ids in rows["input_ids"]]
    if "text" in rows.column_names:
        return [len(ids) for ids in model.processor.tokenize(list(rows["text"]), None, {})]
    return [1] * len(rows)  # The user's own collator knows where the text is.


def has_photo(row: Record) -> bool:
    if "image_mask" in row:
        return bool(row["image_mask"])
    photos = (as_photo(row[column]) for column in columns_for("image", row))
    return "pixel_values" in row or "image_features" in row or any(photo is not None for photo in photos)

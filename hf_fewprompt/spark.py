"""Classifies a Spark DataFrame. This is the driver's part, which refuses bad columns and options at once."""

import functools
import logging
import os
from collections.abc import Iterable
from typing import TypeGuard

import pyarrow

try:
    from pyspark.sql import Column as SparkColumn
    from pyspark.sql import DataFrame, Row, functions
    from pyspark.sql.pandas.types import from_arrow_schema
    from pyspark.sql.types import DataType, StructField, StructType
except ImportError as error:
    raise ImportError("hf_fewprompt.spark needs the package's `spark` extra: pip install pyspark") from error

from .api.loading import Loader, Model
from .apps.spark_models import send_model
from .apps.spark_tasks import PartitionJob
from .data.corpora import setfit
from .data.examples import Source
from .data.label_cells import Label
from .data.names import unique_names
from .data.table import Table
from .inference.answer_columns import AnswerColumns, mixes_types, typical_answer
from .inference.classifier import Classifier, Requests
from .inference.sources import Column, Columns, Data, Reading, rows_in
from .model.errors import FewPromptError, listed, require_choice
from .model.predictor import BatchScorer
from .model.task_spec import Effort, Precision

__all__ = ["classify"]

logger = logging.getLogger(__name__)

NAME = "the frame"
ROWS_SAMPLED = 1000


def classify(
    frame: DataFrame,
    model: Model,
    *,
    none_label: Label | None = None,
    checked: DataFrame | Data | None = None,
    min_accuracy: float | None = None,
    explain: bool = False,
    text_column: Columns = None,
    label_column: Columns = None,
    aspect_column: Column = None,
    pair_column: Column = None,
    image_column: Column = None,
    device: str | None = None,
    precision: Precision = "auto",
    effort: Effort | None = None,
    batch_size: int | None = None,
) -> DataFrame:
    """Adds the model's answers to a Spark DataFrame. Each Python worker loads the model once.

    Args:
        frame: The rows, which may be a stream.
        model: As for `load`, or what `load` returned. Its files are sent to the workers as they are now.
        checked: As for `Classifier.classify`, or a Spark DataFrame, which is collected.
        none_label, min_accuracy, explain: As for `Classifier.classify`.
        text_column, label_column, aspect_column, pair_column, image_column: Likewise.
        device, precision, effort, batch_size: As for `load`, on each worker.

    Returns:
        A lazy DataFrame with all of the frame's columns, and those that `fewprompt predict` adds to a Parquet file.

    Example:
        >>> import hf_fewprompt
        >>> from pyspark.sql import SparkSession
        >>> frame = SparkSession.builder.getOrCreate().read.csv("examples/data/test.csv", header=True)
        >>> answers = hf_fewprompt.spark.classify(frame, "out/reviews")
        >>> answers.columns
        ['text', 'label', 'prediction', 'confidence', 'scores', 'warning']
        >>> answers.where("prediction IS NOT NULL").count()
        16
    """
    if not _is_frame(frame):
        raise FewPromptError(f"The frame must be a Spark DataFrame, not {type(frame)}. Use load(model).classify.")
    loader, requests = Loader(model, device, precision, effort, batch_size), Requests(none_label, explain, min_accuracy)
    spec, is_export = loader.spec, loader.located is not None and loader.located.kind == "onnx"
    require_choice("device", device, (None, "auto", "cpu", *["cuda", "mps"] * (not is_export)))
    reading = Reading(text_column, label_column, aspect_column, pair_column, image_column)
    # Spark parses a name that has a dot or a backtick, and cannot choose between two that are alike.
    numbered = frame.toDF(*(f"_{place}" for place in range(len(frame.columns))))
    fields = dict(zip(unique_names(frame.columns), numbered.schema, strict=True))
    source = reading.open(setfit(_sampled(numbered, fields)), spec, "ignored")
    for role, name in source.columns.items():
        _check_type(role, name, fields[name].dataType)

    if checked is not None and frame.isStreaming:
        raise FewPromptError("The checked rows must be a random sample of the frame's, so it cannot be a stream.")
    finds = spec.finds_aspects and "aspect" not in source.columns
    requests.check(spec, finds, _collected(checked) if _is_frame(checked) else checked, reading)
    # Wording an answer takes only the task, so the driver seldom needs the model.
    classifier = Classifier(BatchScorer(spec, None))  # type: ignore[arg-type]
    if explain or requests.checked:
        classifier = (loader if loader.ready else Loader(model, None, precision, effort, batch_size)).load()
    review_below = _review_below(classifier, requests, source, numbered, fields)

    typical = typical_answer(classifier, requests, finds)
    columns = AnswerColumns(list(fields), typical, is_flat=False, labels_as_text=mixes_types(spec, none_label))
    if renamed := [name for usual, name in columns.names.items() if name != usual]:
        logger.info(f"The frame has columns by the names of ours, so ours are {listed(renamed)}.")
    added = pyarrow.RecordBatch.from_pylist([columns.typical]).schema
    sent, folder = send_model(frame.sparkSession, loader), os.getcwd()
    job = PartitionJob(sent, list(fields), source.columns, folder, none_label, explain, review_below, columns, added)
    answered = numbered.mapInArrow(job.run, StructType([*numbered.schema, *from_arrow_schema(added)]))
    return answered.toDF(*frame.columns, *added.names)


def _is_frame(rows: object) -> TypeGuard[DataFrame]:
    """Before Spark 4, Spark Connect's DataFrame is a class apart."""
    return hasattr(type(rows), "mapInArrow")


def _collected(frame: DataFrame, names: Iterable[str] | None = None) -> list[dict[str, object]]:
    def plain(cell: object) -> object:
        if isinstance(cell, Row):
            return {name: plain(part) for name, part in cell.asDict().items()}
        return bytes(cell) if isinstance(cell, bytearray) else cell

    names = unique_names(frame.columns) if names is None else list(names)
    return [dict(zip(names, map(plain, row), strict=True)) for row in frame.collect()]


def _sampled(frame: DataFrame, fields: dict[str, StructField]) -> Table:
    """For finding the columns. It runs a job only if their names leave a doubt, and fetches no photos."""

    def text_or_mark(field: StructField) -> SparkColumn:
        cell = frame[field.name]
        return cell if field.dataType.typeName() == "string" else functions.when(cell.isNotNull(), True)

    @functools.cache
    def first_rows() -> list[dict[str, object]]:
        if frame.isStreaming:  # Its rows are yet to come, and any cell may be filled.
            return [dict.fromkeys(fields, True)]
        return _collected(frame.limit(ROWS_SAMPLED).select(*map(text_or_mark, fields.values())), fields)

    return Table(NAME, list(fields), lambda: enumerate(first_rows(), 1))


def _check_type(role: str, name: str, kind: DataType) -> None:
    if kind.typeName() not in ("array", "map", "struct", "variant"):
        return
    if role != "image":
        raise FewPromptError(f"The frame's {name!r} column is {kind.simpleString()}, and a text must be one value.")
    if not (isinstance(kind, StructType) and {"bytes", "path"} & {*kind.names}):
        raise FewPromptError(
            f"The frame's {name!r} column is {kind.simpleString()}, and a photo must be a path, a file's bytes, or a "
            "struct with 'path' or 'bytes'. Spark's binaryFile source gives the bytes."
        )


def _review_below(
    classifier: Classifier, requests: Requests, source: Source, frame: DataFrame, fields: dict[str, StructField]
) -> float | None:
    """One threshold for all the workers. The frame's rows only show whether the checked ones are like them."""
    if requests.checked is None:
        return None
    from .inference.reviewing import ROWS_COMPARED  # Late, because SciPy is slow to import.

    read = frame.select(*(fields[name].name for name in source.columns.values()))
    drawn = _collected(read.orderBy(functions.rand(0)).limit(ROWS_COMPARED), source.columns.values())
    return requests.review_below(classifier, len(drawn), lambda places: rows_in(source, list(enumerate(drawn, 1))))

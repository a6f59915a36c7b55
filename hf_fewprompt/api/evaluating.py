"""Scores a model on labelled rows."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.label_cells import Label
from ..evaluation.drawing import REPORT_PLOTS, plot_files
from ..evaluation.picked_rows import point_out_scored
from ..inference.sources import Column, Columns, Data, Labelled, Reading, score_examples
from ..model.errors import FewPromptError
from ..model.predictor import Predictor
from ..model.rows import Rows
from ..model.task_spec import Effort, Precision
from .loading import Loader, Model

if TYPE_CHECKING:
    from ..evaluation.report import Report

logger = logging.getLogger(__name__)


class Evaluation(dict[str, Any]):
    """The scores by name. Printing it gives them as tables."""

    def __init__(self, report: "Report", mistakes: int) -> None:
        super().__init__(report.to_dict(mistakes))
        self.report = report

    def __str__(self) -> str:
        return self.report.to_text(len(self["mistakes"]))


def evaluate(
    model: Model,
    rows: Data,
    *,
    none_label: Label | None = None,
    mistakes: int = 5,
    plots: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    text_column: Columns = None,
    label_column: Columns = None,
    aspect_column: Column = None,
    pair_column: Column = None,
    image_column: Column = None,
    encoding: str | None = None,
    sheet: str | None = None,
    no_header: bool = False,
    device: str | None = None,
    precision: Precision = "auto",
    effort: Effort | None = None,
    batch_size: int | None = None,
) -> Evaluation:
    """Scores a model on labelled rows that it was not trained on.

    Args:
        model: As for `load`, or what `load` returned.
        rows: A path, a Hub data set's name, a list of dicts, a DataFrame or a Dataset.
        none_label: The label of the rows that are out of scope. It is scored like any other.
        mistakes: How many of the most confident mistakes to list.
        plots: A folder for plots of the confusion matrix, the calibration, and accuracy by share accepted.
        overwrite: Replace plots even if they are not unchanged outputs of ours.
        text_column, label_column, aspect_column, pair_column, image_column, encoding, sheet, no_header: As for
            `Classifier.classify`.
        device, precision, effort, batch_size: As for `load`.

    Returns:
        The dict that `fewprompt evaluate --json` prints: "accuracy", "macro_f1" and other scores from 0 to 1, their
        95% intervals, "classes", "confusion", "accepted" and "mistakes". `print` shows it as tables.

    Example:
        >>> import hf_fewprompt
        >>> scores = hf_fewprompt.evaluate("out/reviews", "examples/data/test.csv")
        >>> low, high = scores["accuracy_interval"]
        >>> scores["rows"], low <= scores["accuracy"] <= high
        (16, True)
    """
    if overwrite and not plots:
        raise FewPromptError("--overwrite needs --plots.")
    if mistakes < 0:
        raise FewPromptError(f"mistakes must be 0 or more, not {mistakes}.")
    loader = Loader(model, device, precision, effort, batch_size)
    reading = Reading(text_column, label_column, aspect_column, pair_column, image_column, encoding, sheet, no_header)
    source = reading.open(rows, loader.spec, "required")
    loader.spec.check_none_label(none_label)
    labelled = Labelled.read(source, loader.spec, none_label)
    files = plot_files(Path(plots), REPORT_PLOTS, overwrite, [source.table.path, *loader.reads]) if plots else []
    report = _report(loader.load(), labelled, none_label)
    if files:
        from ..evaluation.plots import save_plots

        save_plots(report, files)
        logger.info(f"Saved {', '.join(str(file.path) for file in files)}.")
    return Evaluation(report, mistakes)


def _report(predictor: Predictor, labelled: Labelled, none_label: Label | None) -> "Report":
    from ..tasks.reporting import report_for  # Late, because scikit-learn is slow to import.

    source, labels, examples, targets = labelled
    point_out_scored(examples, labelled.name)
    scores = score_examples(predictor, examples)
    probabilities, is_unlike = scores.probabilities, np.array(scores.details["is_unlike"])
    if not (scored := np.flatnonzero(~np.isnan(probabilities[:, 0])).tolist()):
        raise FewPromptError(f"{labelled.name} has no labelled rows that can be read.")
    if none_label is not None:
        probabilities = np.pad(probabilities, ((0, 0), (0, len(labels.names) - probabilities.shape[1])))
        # Barely the answer, and so the last to be accepted: the model has no probability for it.
        chosen = np.eye(len(labels.names))[labels.id_of(none_label, labelled.name)]
        barely = 0.501 * chosen if labels.is_multi_label else (1 + 0.01 * chosen) / (len(chosen) + 0.01)
        probabilities[is_unlike] = barely
    texts, numbers = [examples[row].text for row in scored], [examples[row].number for row in scored]
    report = report_for(labels, probabilities[scored], np.array(targets)[scored], texts, numbers)
    more_scores = {"marked": float(is_unlike[scored].mean())} if predictor.spec.marks_unlike_rows else {}
    if predictor.spec.finds_aspects and "aspect" in source.columns:
        more_scores |= _finding_scores(predictor, labelled)
    return dataclasses.replace(report, more_scores=more_scores)


def _finding_scores(predictor: Predictor, labelled: Labelled) -> dict[str, float]:
    """How well the model finds the aspects that these rows give for each text."""
    from ..evaluation.metrics import aspect_scores

    def ids(label: object) -> frozenset[int]:
        names = label if isinstance(label, list | tuple) else [label]
        return frozenset(labelled.labels.id_of(name, labelled.name) for name in names)

    photos = {example.text: example.image for example in (*labelled.examples, *labelled.source.without_aspects())}
    found = zip(photos, predictor.find(Rows(list(photos), None, list(photos.values()))).details["aspects"], strict=True)
    predicted = [(text, aspect["term"], ids(aspect["label"])) for text, aspects in found for aspect in aspects or ()]
    return aspect_scores(predicted, [(row.text, row.aspect, ids(row.label)) for row in labelled.examples if row.aspect])

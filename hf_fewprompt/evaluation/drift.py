"""Whether a model's answers have moved between two files of predictions by more than chance."""

import logging
from array import array
from collections.abc import Mapping
from typing import TypedDict

import numpy as np
from scipy import sparse

from ..data.columns import Given, find_columns
from ..data.label_cells import label_key
from ..data.predictions import Predictions
from ..estimators.shifts import Sample, mean_shifts
from ..model.errors import FewPromptError, listed
from ..model.task_spec import MAX_LABELS
from .text import LABELS_SHOWN, aligned, in_points
from .text_keys import text_key

logger = logging.getLogger(__name__)

RISK = 0.01  # Of a false alarm, for each of the shares, the confidence and the rows that are out of scope.
SAME_CONFIDENCE = 0.02  # One model's confidence in a text varies less than this with precision and rounding.


class Shift(TypedDict):
    earlier: float
    now: float
    low: float
    high: float
    moved: bool


class Drift(TypedDict):
    found: bool
    earlier_rows: int
    shares: dict[str, Shift]
    confidence: Shift | None
    out_of_scope: Shift | None


class _Period:
    """A few numbers for each answer in a file of predictions.

    Args:
        text_columns: Those that tell which rows repeat a text.
        reads_warnings: Whether both files have them. If not, leaving flagged rows out of one would tilt it.
    """

    def __init__(self, predictions: Predictions, text_columns: Mapping[str, str], reads_warnings: bool) -> None:
        self.predictions, self.name, self.has_texts = predictions, predictions.table.name, bool(text_columns)
        self.labels = {label_key(label): label for label in predictions.scored_labels}
        ids = {key: place for place, key in enumerate(self.labels)}
        texts, confidence, is_unlike, given, ends = array("q"), array("d"), array("b"), array("i"), array("q", [0])
        # With no known text, a row repeats another if all its cells do. Bare answers are equal by chance too often.
        is_telling = bool(predictions.own.columns) and predictions.has_confidence
        columns = list(text_columns.values()) or (predictions.table.columns if is_telling else [])
        for number, (row, answers) in predictions.rows():
            key = text_key(*map(row.get, columns)) if columns else text_key(id(self), number)
            for answer in (answer for answer in answers if answer.labels is not None):
                is_unlike.append(answer.is_unlike and (reads_warnings or not answer.confidence))
                for label in () if is_unlike[-1] else answer.labels or ():
                    self.labels.setdefault(spelling := label_key(label), str(label))
                    given.append(ids.setdefault(spelling, len(ids)))
                texts.append(key)
                confidence.append(answer.confidence)
                ends.append(len(given))
            if len(ids) > MAX_LABELS:
                raise FewPromptError(f"{self.name} has more than {MAX_LABELS:,} different predictions.")
        if not texts:
            raise FewPromptError(f"{self.name} has no predictions.")
        self.texts, self.confidence, self.is_unlike = np.array(texts), np.array(confidence), np.array(is_unlike, bool)
        self._given, self._ends = np.array(given, int), np.array(ends)

    def shares(self, labels: Mapping[str, int]) -> Sample:
        """Of the rows in scope, so that it does not matter whether the others were given a none label."""
        columns = np.array([labels[key] for key in self.labels], int)[self._given]
        given = sparse.csr_array((np.ones(len(columns)), columns, self._ends), shape=(len(self.texts), len(labels)))
        return Sample(self.texts[~self.is_unlike], given[np.flatnonzero(~self.is_unlike)])

    def confidences(self) -> Sample:
        return Sample(self.texts[~self.is_unlike], sparse.csr_array(self.confidence[~self.is_unlike, None]))

    def flags(self) -> Sample:
        return Sample(self.texts, sparse.csr_array(self.is_unlike[:, None].astype(float)))


def find_drift(before: Predictions, after: Predictions, given: Given) -> Drift:
    """`given` has the user's choice of the later file's columns of text, second text and photo."""
    columns, shows_scope = find_columns(after.own, list(given), [], given), before.shows_scope and after.shows_scope
    earlier = _Period(before, find_columns(before.own, list(given), [], {}, columns), shows_scope)
    now = _Period(after, columns, shows_scope)
    _check_one_model(earlier, now)
    periods, names = (earlier, now), now.labels | earlier.labels | now.labels  # In today's order and spelling.
    places = {key: place for place, key in enumerate(names)}
    are_in_scope = not any(period.is_unlike.all() for period in periods)
    shares = _shifts(earlier.shares(places), now.shares(places)) if are_in_scope and names else []
    confidence = out_of_scope = None
    if are_in_scope and before.has_confidence and after.has_confidence:
        (confidence,) = _shifts(earlier.confidences(), now.confidences())
        _point_out_other_answers(earlier, now)
    if shows_scope:
        (out_of_scope,) = _shifts(earlier.flags(), now.flags())
    return Drift(
        found=any(shift["moved"] for shift in (*shares, confidence, out_of_scope) if shift),
        earlier_rows=len(earlier.texts),
        shares=dict(zip(names.values(), shares, strict=False)),
        confidence=confidence,
        out_of_scope=out_of_scope,
    )


def _shifts(earlier: Sample, now: Sample) -> list[Shift]:
    found = mean_shifts(earlier, now, RISK).tolist()
    return [
        Shift(earlier=was, now=new, low=low, high=high, moved=not low <= 0 <= high) for was, new, low, high in found
    ]


def _check_one_model(earlier: _Period, now: _Period) -> None:
    """Only a file with scores shows all of its model's labels."""
    advice = "Predict both with one model, or compare the models with `fewprompt compare`."
    for one, other in ((earlier, now), (now, earlier)):
        if one.predictions.has_found_aspects and not other.predictions.has_found_aspects:
            raise FewPromptError(f"{one.name} has found aspects, and {other.name} has whole rows. {advice}")
        unknown = [label for key, label in other.labels.items() if key not in one.labels]
        if unknown and one.predictions.scored_labels:
            raise FewPromptError(
                f"The model of {one.name} lacks the labels {listed(unknown)} of {other.name}. {advice}"
            )


def _point_out_other_answers(earlier: _Period, now: _Period) -> None:
    shared = np.intersect1d(earlier.texts[~earlier.is_unlike], now.texts[~now.is_unlike])
    if not len(shared) or not earlier.has_texts:
        return

    def least_confidence(period: _Period) -> np.ndarray:
        """A text may have a row for each of its aspects."""
        least, rows = np.ones(len(shared)), np.isin(period.texts, shared) & ~period.is_unlike
        np.minimum.at(least, np.searchsorted(shared, period.texts[rows]), period.confidence[rows])
        return least

    if np.median(abs(least_confidence(earlier) - least_confidence(now))) > SAME_CONFIDENCE:
        logger.warning(
            f"The {len(shared):,} text(s) that are in both files have other scores in each. If two models wrote them, "
            "any drift may be the models' and not the rows'; see `fewprompt compare`."
        )


def drift_text(drift: Drift) -> str:
    shares = sorted(drift["shares"].items(), key=lambda e: (not e[1]["moved"], -abs(e[1]["now"] - e[1]["earlier"])))
    others = {"Mean confidence": drift["confidence"], "Out of scope": drift["out_of_scope"]}
    lines = [
        [
            title,
            f"{shift['earlier']:.1%}",
            f"{shift['now']:.1%}",
            in_points(shift["now"] - shift["earlier"], shift["low"], shift["high"]),
            "moved" * shift["moved"],
        ]
        for title, shift in (*shares[:LABELS_SHOWN], *others.items())
        if shift
    ]
    verdict = "Drift: the answers have" if drift["found"] else "No drift: nothing has"
    notes = ["A measure has moved if its range leaves out 0."]
    if (flagged := drift["out_of_scope"]) and (flagged["earlier"] or flagged["now"]):
        notes.append("These shares and the confidence are of the rows in scope.")
    if missing := [title.lower() for title, shift in others.items() if shift is None]:
        notes.append(f"Not compared, because a file does not show it: {', '.join(missing)}.")
    if len(shares) > LABELS_SHOWN:
        notes.append("--json gives the other labels.")
    return (
        f"{verdict} moved by more than chance since the {drift['earlier_rows']:,} earlier predictions.\n"
        f"{aligned([['', 'Earlier', 'Now', 'Change in points', ''], *lines])}\n{' '.join(notes)}"
    )

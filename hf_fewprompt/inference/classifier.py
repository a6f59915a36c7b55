"""The installed `Predictor`, which also reads files, gives reasons and marks rows to review. It needs no torch."""

import copy
import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from ..data.frames import read_rows, records_in
from ..data.label_cells import Label
from ..hub.located import LocatedModel
from ..model.errors import FewPromptError, listed, refuse_arguments
from ..model.predictor import Answer, BatchScorer, Predictor, Progress, Scores
from ..model.rows import Rows, as_list
from ..model.task_spec import Effort, TaskSpec
from .chain import Chain
from .explaining import Explainer
from .sources import Column, Columns, Data, Labelled, Reading, names_rows, rows_in

if TYPE_CHECKING:
    from ..model.modeling_fewprompt import FewPromptModel

logger = logging.getLogger(__name__)

MIN_ROWS_FOR_FAST = 2000  # With fewer, learning cheaper links takes about as long as it saves.

Watcher: TypeAlias = Callable[[int, int], object]  # Is told the rows done and the rows in all. `False` cancels.


class Cancelled(Exception):
    """The `progress` callback returned `False`."""


def counting(watcher: Watcher, total: int, done: int = 0) -> Progress:
    def update(count: int) -> None:
        nonlocal done
        done += count
        if watcher(done, total) is False:
            raise Cancelled

    return update


def check_fast(effort: Effort | None) -> None:
    if effort not in (None, "auto"):
        raise FewPromptError(f"--fast chooses how far each row is read, so it cannot go with --effort {effort}.")


@dataclass
class Requests:
    """What the user asks for beyond the label."""

    none_label: Label | None = None
    explain: bool = False
    min_accuracy: float | None = None
    checked: Labelled | None = None

    def check(self, spec: TaskSpec, finds: bool, checked: object, reading: Reading) -> None:
        """Refuses what the model cannot do, and reads the checked rows."""
        if (checked is None) != (self.min_accuracy is None):
            raise FewPromptError("--checked and --min-accuracy need each other.")
        if self.min_accuracy is not None and not 0 < self.min_accuracy < 1:
            raise FewPromptError(f"min_accuracy must be above 0 and under 1, not {self.min_accuracy}.")
        if finds:
            refuse_arguments(
                "Finding aspects", {"none_label": self.none_label, "checked": checked, "explain": self.explain}
            )
        spec.check_none_label(self.none_label)
        if checked is None:
            reading.point_out_unused_labels()
        else:
            source = reading.open(checked, spec, "required", is_extra=True)
            self.checked = Labelled.read(source, spec, self.none_label).without_picked()

    def review_below(self, predictor: Predictor, count: int, take: Callable[[list[int]], Rows]) -> float | None:
        """The least confidence to accept among `count` rows, of which `take` gives those at some places."""
        if self.checked is None or self.min_accuracy is None:
            return None
        from .reviewing import places_to_compare, review_threshold  # Late, because SciPy is slow to import.

        return review_threshold(predictor, self.checked, self.min_accuracy, take(places_to_compare(count)))


class Classifier(Predictor):
    """A checkpoint, a starter, an export or a chain, ready to classify rows. `hf_fewprompt.load` makes one.

    Attributes:
        spec: The task: its `labels`, the `roles` of the columns that are read, and the rest.
        located: The files that it was loaded from, if it was.
    """

    located: LocatedModel | None = None
    precision = "auto"
    shortcuts: str | None = None  # The digest of the cheaper links that `fast` has put before the model.

    def classify(  # type: ignore[override]
        self,
        rows: Data | Rows,
        *,
        none_label: Label | None = None,
        checked: Data | None = None,
        min_accuracy: float | None = None,
        explain: bool = False,
        fast: bool = False,
        progress: Watcher | None = None,
        text_column: Columns = None,
        label_column: Columns = None,
        aspect_column: Column = None,
        pair_column: Column = None,
        image_column: Column = None,
        encoding: str | None = None,
        sheet: str | None = None,
        no_header: bool = False,
    ) -> list[Answer]:
        """Answers each row, in order.

        Args:
            rows: A list of texts or dicts, a DataFrame, a Dataset, or a path. A lone string is a path if it exists,
                ends like a file of rows, or names a Hub data set as OWNER/NAME:SPLIT. Any other is one text, with a
                warning if it could be a mistyped path. A text in a list is always a text.
            none_label: The answer for a row that is out of scope, in place of a warning.
            checked: Random rows of the same kind, with their true labels, for `min_accuracy`.
            min_accuracy: Adds "review", such that the rows that are not for review are this accurate.
            explain: Adds "reasons", the words that counted most, and "readers", how much each reader did.
            fast: For thousands of rows, learns cheaper links from some of them, which agree with the model on 97% of
                rows held back. They are kept for the next call. Fewer rows are simply answered.
            progress: Is called with the rows done and the rows in all. If it returns `False`, `Cancelled` is raised.
            text_column, label_column, aspect_column, pair_column, image_column: A name, a position counted from 1,
                or "none". By default, the column that the model was trained with, or one with a usual name. Several
                text columns are read in order, and several label columns hold one label each.
            encoding, sheet, no_header: How to read a file.

        Returns:
            For each row, the columns that `fewprompt predict` adds: "prediction", "confidence" and "scores", which
            are `None` for a blank row, and "warning" if there is one. A model that finds aspects gives "aspects".

        Example:
            >>> import hf_fewprompt
            >>> classifier = hf_fewprompt.load("out/reviews")
            >>> (answer,) = classifier.classify(["The strap broke in a week."], explain=True)
            >>> sorted(answer["scores"]), "reasons" in answer
            (['negative', 'positive'], True)
            >>> len(classifier.classify("examples/data/test.csv"))
            16
        """
        columns = text_column, label_column, aspect_column, pair_column, image_column
        reading, requests = Reading(*columns, encoding, sheet, no_header), Requests(none_label, explain, min_accuracy)
        rows = list(rows) if isinstance(rows, Iterator) else rows
        is_named = names_rows(rows) if isinstance(rows, str) else isinstance(rows, os.PathLike)
        records = None if is_named or isinstance(rows, Rows) else records_in(rows, self.spec.columns.get("text"))
        if is_named or records or reading._replace(label_column=None) != Reading():
            source = reading.open(rows if is_named else records or as_list(rows, "rows"), self.spec, "ignored")
            cells = rows_in(source, list(source.table.rows()))
        else:
            cells = read_rows(self.spec, rows)
        cells.check(self.spec)
        requests.check(self.spec, self.finds_in(cells), checked, reading)
        count, take = len(cells.texts), partial(_some, cells)
        report = progress and counting(progress, count)
        own = self.quickened(count, take, report) if fast else self
        review_below = requests.review_below(own, count, take)
        return self.answers(own.examine(cells, explain, report), none_label, review_below)

    def quickened(self, count: int, take: Callable[[list[int]], Rows], progress: Progress | None = None) -> Self:
        """The quickest classifier for `count` rows that answers as this one does. `take` gives those at some places."""
        check_fast(self.effort)
        if count >= MIN_ROWS_FOR_FAST:
            from .fast import draw_rows, quickest  # Late, because it needs torch.
        if count < MIN_ROWS_FOR_FAST or len(rows := draw_rows(self, count, take)) < MIN_ROWS_FOR_FAST:
            logger.info("There are too few different rows for a faster way to pay off, so the model reads them all.")
            return self
        name = self.located.fingerprint() if self.located and not self.located.has_changed else None
        if (found := quickest(self.links[-1], rows, name, self.batch_size, progress)) is None:
            return self
        quick = copy.copy(self)
        quick.scorer, quick.shortcuts, quick.effort = *found, "auto"
        return quick

    def examine(self, rows: Rows, explain: bool = False, progress: Progress | None = None) -> Scores:
        """All that `answers` needs: the rows' scores or aspects, and if asked their reasons."""
        report = progress or (lambda count: None)
        if self.finds_in(rows):
            scores = self.find(rows)
            report(len(rows.texts))
            return scores
        if not explain:
            return self.score(rows, progress)
        scores, explained = self.score(rows, lambda count: report(0)), list[Answer | None]()
        seconds, images = ([None] * len(rows.texts) if cells is None else cells for cells in rows[1:])
        places = scores.details.get("link", [0] * len(rows.texts))
        for text, second, image, place, logits in zip(rows.texts, seconds, images, places, scores.logits, strict=True):
            if np.isnan(logits[0]):
                explained.append(None)
            else:
                explainer = Explainer(self.links[place], self.effort, image, report)
                explained.append(explainer.explain(self.as_typed(text), self.as_typed(second), logits))
            report(1)
        return replace(scores, details={**scores.details, "explained": explained})

    def answers(self, scores: Scores, none_label: object = None, review_below: float | None = None) -> list[Answer]:
        answers = super().answers(scores, none_label, review_below)
        for answer, explained in zip(answers, scores.details.get("explained", ()), strict=False):
            answer.update(explained or {})
        return answers

    @property
    def links(self) -> list[BatchScorer]:
        """The scorers of a chain, or else the only one."""
        scorer: Any = self.scorer
        return [link.scorer for link in scorer.links] if isinstance(scorer, Chain) else [scorer]

    @property
    def model(self) -> "FewPromptModel | None":
        """The PyTorch checkpoint, which in a chain is the teacher."""
        return getattr(self.links[-1], "model", None)

    @property
    def uses_accelerator(self) -> bool:
        return self.links[-1].runs_on not in ("cpu", "onnx")

    def plain_prompt(self, row: Rows) -> str | None:
        """The prompt that one row is read in, or `None` if the model has none to show."""
        model = getattr(self.scorer, "model", None)
        try:
            return model.show_prompt(*row.cleaned(self.spec)[0], plain=True) if model else None
        except FewPromptError:
            return None

    def __repr__(self) -> str:
        return f"Classifier(labels=[{listed(self.spec.labels)}], reads=[{listed(self.spec.roles)}])"


def _some(rows: Rows, places: list[int]) -> Rows:
    return Rows._make(None if cells is None else [cells[place] for place in places] for cells in rows)

"""An open project. Its methods are what the labelling page can ask and do, and they return plain values."""

import threading
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from ...data.cells import as_flat_text
from ...data.examples import Source
from ...model.cleaning import as_text
from ...model.errors import FewPromptError
from ..embedding import Embedding
from ..groups import ROWS_LEARNED
from .answers import Answers
from .browsing import doubts_in, groups_of, nearest_to, with_words, without_copies
from .curve import learning_curve
from .features import Features
from .finishing import MODEL_FOLDER, Training, backbone_options, training_options, write_labelled
from .labels import Labels
from .learner import CANDIDATES
from .loop import Asking, Loop
from .store import Store

ROWS_IN_A_LIST = 30

Values = dict[str, object]
Among = int | Literal["all", "unlabelled", "labelled", "skipped"]  # A number is a label's id.


class Project:
    def __init__(
        self, store: Store, source: Source, labels: Labels, answers: Answers, features: Features, embedding: Embedding
    ) -> None:
        self.store, self.labels, self.answers, self.features = store, labels, answers, features
        self.id: str = store.setting("id")
        self._source, self._embedding = source, embedding
        self._finishing, self._finished = threading.Lock(), Values()
        self._training: Training | None = None
        self.loop = Loop(labels, answers, features)

    def close(self) -> None:
        self.stop_training()
        self.loop.close()

    def state(self) -> Values:
        tally, features, training, table = self.answers.tally(), self.features, self._training, self._source.table
        finished = self._finished | ({name: getattr(training, name) for name in Training.SHOWN} if training else {})
        return {
            "project": self.id,
            "file": as_flat_text(table.path.name if table.path else table.name),
            "rows": len(features.rows),
            "labelled": tally.labelled,
            "skipped": tally.skipped,
            "is_multi_label": self.answers.is_multi_label,
            "labels": [{**label._asdict(), "rows": tally.by_label[label.id]} for label in self.labels.all.values()],
            "encoded": features.count,
            "distinct": len(features.ids),
            "seconds_left": self.loop.seconds_left,
            "accuracy": self.loop.accuracy,
            "error": self.loop.error,
            "finished": finished,
        }

    def shown(self, rows: Sequence[int]) -> list[Values]:
        """Each row as the page shows it, with the labels that it has."""
        places, shown = self.features.places(rows).tolist(), []
        for row, place, example in zip(rows, places, self.store.examples(rows), strict=True):
            texts = {name: getattr(example, name) for name in ("number", "text", "aspect", "text_pair")}
            shown.append(
                {
                    "id": row,
                    **texts,
                    "has_photo": example.image is not None,
                    "copies": int(self.features.copies[place]),
                    "problem": self.features.problems.get(place),
                    "labels": answer.labels if (answer := self.answers.of(row)) else None,
                    "is_skipped": self.answers.is_skipped(row),
                }
            )
        return shown

    def photo(self, row: int) -> object:
        self._check([row])
        return next(self.store.examples([row])).image

    def first_row(self, asking: Asking) -> Values | None:
        """For a tab that starts to label. It waits for a pick that knows all the labels and the other tabs' rows."""
        self.loop.notice_change()
        self.loop.lesson()
        return self._next_row(asking)

    def _next_row(self, asking: Asking) -> Values | None:
        if (question := self.loop.next_question(asking)) is None:
            return None
        return self.shown([question.row])[0] | dict(zip(question._fields[1:], question[1:], strict=True))

    def answer(
        self, rows: Sequence[int], labels: Sequence[int] | None, picked_as: str, asking: Asking | None = None
    ) -> Values:
        """It is on disk when this returns. `replaced` has the rows' labels until now, and `row` the next to label."""
        self._check(rows)
        with self.store.lock:
            replaced = [answer.labels for row in rows if (answer := self.answers.of(row))]
            action = self.answers.give(rows, labels, picked_as)
        following = asking and self._next_row(asking)
        self.loop.notice_change()
        return {"action": action, "replaced": replaced, "row": following}

    def _check(self, rows: Iterable[int]) -> None:
        if not all(map(self.features.has, rows)):
            raise FewPromptError("That row is not in this project's file.")

    def groups(self, count: int | None) -> Values:
        encoded = self.features.count
        groups = groups_of(self.store, self.features, self.loop.lesson(), count, self.loop.learner.is_reserved)
        shown = [{**group._asdict(), "typical": self.shown(group.typical)} for group in groups]
        return {"groups": shown, "encoded": encoded, "is_final": encoded >= min(ROWS_LEARNED, len(self.features.ids))}

    def search(self, query: str, by_meaning: bool, like: int | None, among: Among, start: int) -> Values:
        """With `like`, the rows that are nearest to that one. No guess comes with them."""
        features, query = self.features, as_text(query)
        if like is not None:
            self._check([like])
            if not features.is_encoded[place := features.places([like])[0]]:
                features.encode([place])
            rows = nearest_to(features, features.vectors[place].astype(np.float32))
            rows.remove(features.ids[place])
        elif query and by_meaning:
            rows = nearest_to(features, features.encoder.encode_query(query))
        else:
            rows = with_words(self.store, query) if query or among in ("all", "unlabelled") else self.answers.latest()
        rows = [row for row in without_copies(features, self.answers, rows) if self._is_among(row, among)]
        return {"total": len(rows), "rows": self.shown(rows[start : start + ROWS_IN_A_LIST])}

    def _is_among(self, row: int, among: Among) -> bool:
        if among in ("all", "skipped"):
            return among == "all" or self.answers.is_skipped(row)
        if (answer := self.answers.of(row)) is None:
            return among == "unlabelled"
        return among == "labelled" or among in answer.labels

    def doubts(self) -> Values:
        doubts, confused = doubts_in(self.loop.lesson())
        first = doubts[:ROWS_IN_A_LIST]
        rows = zip(self.shown([doubt.row for doubt in first]), first, strict=True)
        shown = [row | {"doubt": doubt.doubt, "suggested": doubt.suggested} for row, doubt in rows]
        return {"total": len(doubts), "rows": shown, "confused": confused}

    def curve(self) -> Values | None:
        lesson, sample = self.loop.lesson(), self.features.vectors[self.features.sample(CANDIDATES)]
        return learning_curve(lesson, sample) if lesson else None

    def finish(self, trains: bool) -> None:
        """Writes the labelled file, and may start to train on it."""
        with self._finishing:
            if self._training and self._training.state == "running":
                raise FewPromptError("The model is being trained. Wait for it, or stop it first.")
            answers, model = self.answers.snapshot(), self.store.folder / MODEL_FOLDER
            if trains and (len(answers.labels) < 2 or len({row.labels for row in answers.rows.values()}) < 2):
                raise FewPromptError("Training needs at least two labels, and rows that differ in their labels.")
            file, columns = write_labelled(self._source, answers, self.store.folder)
            places = {"file": as_flat_text(str(file)), "model": as_flat_text(str(model))}
            self._training, self._finished = None, {"labelled": len(answers.rows), **places}
            if trains:
                options = *training_options(self._source, columns, answers), *backbone_options(self._embedding)
                self._training = Training([str(file), f"--output-dir={model}", *options])

    def stop_training(self) -> None:
        with self._finishing:
            if self._training:
                self._training.stop()

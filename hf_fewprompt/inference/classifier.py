"""One interface over all that serves as MODEL: a checkpoint, a student, an ONNX export, a chain. It needs no torch."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..data.examples import Example
from ..data.label_set import LabelSet
from ..hub.locating import LocatedModel
from ..model.encoding import RowEncoder
from ..model.pooling import Read, in_windows
from ..model.prediction import Scores, score_rows

Progress = Callable[[int], object]


@dataclass
class Classifier:
    located: LocatedModel
    processor: RowEncoder
    read: Read
    module: Any = None  # The PyTorch model, if there is one.
    precision: str = "auto"
    effort: str | None = None
    device_type: str = "cpu"

    @property
    def labels(self) -> LabelSet:
        return self.located.task.label_set

    def score(
        self, examples: Sequence[Example], batch_size: int | None = None, progress: Progress | None = None
    ) -> Scores:
        texts, aspects, images = ([getattr(row, name) for row in examples] for name in ("text", "second", "image"))
        runs_on = "onnx" if self.located.task.kind == "onnx" else self.device_type
        return score_rows(self.processor, self.read, texts, aspects, images, batch_size, progress, runs_on)

    def answering(self, example: Example) -> "Classifier":
        """The link of a chain that answers this row, or else this classifier."""
        return self

    def find(self, texts: Sequence[Any], images: Sequence[Any], batch_size: int | None = None) -> Scores:
        """Each text's aspects, in `details`. Their places are counted in the text as it is given."""
        from ..model.finding import find_aspects

        with self.module.evaluating(self.precision):
            return find_aspects(self.module, self.read, texts, images, batch_size)

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for file in self.located.defining_files():
            with file.open("rb") as opened:
                digest.update(hashlib.file_digest(opened, "sha256").digest())
        return digest.hexdigest()


def reading_long_rows(read: Read, encoder: RowEncoder) -> Read:
    return in_windows(read, encoder.windows, encoder.pad_id, encoder.problem)

"""A chain of classifiers, from the cheapest to the dearest. Each answers the rows that it is sure of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..data.examples import Example
from ..hub.locating import LocatedModel
from ..model.prediction import Scores
from .classifier import Classifier, Progress


class Link(NamedTuple):
    classifier: Classifier
    min_confidence: float | None = None  # The last link answers every row that is left.


@dataclass
class Chain(Classifier):
    links: Sequence[Link] = ()

    @classmethod
    def of(cls, located: LocatedModel, links: Sequence[Link]) -> "Chain":
        last = links[-1].classifier
        return cls(located, last.processor, last.read, device_type=last.device_type, links=links)

    def score(
        self, examples: Sequence[Example], batch_size: int | None = None, progress: Progress | None = None
    ) -> Scores:
        """`details["link"]` holds the place of the link that answered each row.

        No row is marked as unlike the examples, since only the teacher could tell.
        """
        probabilities = np.zeros((len(examples), len(self.labels.names)), np.float32)
        places, waiting, warnings = np.zeros(len(examples), int), np.arange(len(examples)), {}
        for place, (classifier, min_confidence) in enumerate(self.links):
            rows = [examples[row] for row in waiting.tolist()]
            if classifier.processor.image_settings is None:
                rows = [row if row.image is None else row._replace(image=None) for row in rows]
            is_last = min_confidence is None
            found = classifier.score(rows, batch_size, progress if is_last else lambda count: None)
            is_sure = (self.processor.problem.confidence(found.probabilities) >= (min_confidence or 0)) | is_last
            probabilities[waiting], places[waiting] = found.probabilities, place
            warnings.update({int(waiting[row]): problem for row, problem in found.warnings.items() if is_sure[row]})
            if progress and not is_last:
                progress(int(is_sure.sum()))
            waiting = waiting[~is_sure]
        details = {"is_unlike": [False] * len(examples), "link": places.tolist()}
        return Scores(probabilities, dict(sorted(warnings.items())), details)

    def answering(self, example: Example) -> Classifier:
        return self.links[self.score([example]).details["link"][0]].classifier

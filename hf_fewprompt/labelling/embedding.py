"""Chooses the encoder for a command's rows, and runs it over them. It imports torch only then."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from tqdm.auto import tqdm

from ..data.examples import Example
from ..inference.classifier import Classifier
from ..inference.sources import point_out_problems
from ..model.errors import require_choice
from ..model.task_spec import PRECISIONS, Precision
from .sheets import Labels

if TYPE_CHECKING:
    from .encoder import Encoder

ROWS_AT_A_TIME, PHOTOS_AT_A_TIME = 512, 32
PRINCIPAL_DIRECTIONS = 128


class Embedding(NamedTuple):
    """What the user said about how rows become vectors."""

    sentence_backbone: str | Path | None = None
    image_backbone: str | Path | None = None
    keep_quotes: bool = False
    device: str | None = None
    precision: Precision = "auto"
    revision: str | None = None  # Of the sentence backbone.

    def checked(self) -> Self:
        require_choice("precision", self.precision, PRECISIONS)
        return self

    @property
    def folders(self) -> list[Path]:
        """Those that are read, which no output may change."""
        return [Path(name) for name in (self.sentence_backbone, self.image_backbone) if name and Path(name).is_dir()]

    def like(self, classifier: Classifier, examples: Sequence[Example]) -> Self:
        """With the model's own backbones, where it has some that will do and the user has named none."""
        found = self._replace(keep_quotes=self.keep_quotes or classifier.spec.keep_quotes)
        if (model := classifier.model) is None:
            return found
        if not self.sentence_backbone and (own := model.config.sentence_backbone):
            found = found._replace(sentence_backbone=own["name"], revision=own["revision"])
        has_photos = model.photo is not None and any(row.image is not None for row in examples)
        if not self.image_backbone and has_photos and (own := model.config.image_backbone):
            found = found._replace(image_backbone=own["name"])
        return found

    def encoder(self, examples: Sequence[Example]) -> "Encoder":
        from .encoder import Encoder

        return Encoder.for_rows(examples, **self._asdict())


def encode_rows(encoder: "Encoder", examples: Sequence[Example], points_out: bool = True) -> np.ndarray:
    """Each distinct row is read once. It shows progress, and `points_out` what could not be read."""
    firsts: dict[object, int] = {}
    places = np.array([firsts.setdefault(example.content, place) for place, example in enumerate(examples)], int)
    # Rows of like length share a batch, and so need little padding.
    order = sorted(firsts.values(), key=lambda place: -len(examples[place].text))
    size = PHOTOS_AT_A_TIME if any(row.image is not None for row in examples) else ROWS_AT_A_TIME
    vectors, problems = np.zeros((len(examples), sum(encoder.parts)), np.float32), dict[int, str]()
    weights = np.array([len(example.text) + 50 for example in examples])  # Time goes with length, and not with rows.
    look = "Reading rows: {percentage:3.0f}%|{bar}| [{elapsed}<{remaining}]"
    with tqdm(total=int(weights[order].sum()), bar_format=look, delay=2, leave=False) as bar:
        for chunk in (order[start : start + size] for start in range(0, len(order), size)):
            vectors[chunk] = encoder.encode([examples[place] for place in chunk], noted := dict[int, str]())
            problems |= {chunk[row]: problem for row, problem in noted.items()}
            bar.update(int(weights[chunk].sum()))
    if points_out:
        point_out_problems(problems, examples)
    copies = np.flatnonzero(places != np.arange(len(places)))
    vectors[copies] = vectors[places[copies]]
    return vectors


def encode_labels(encoder: "Encoder", labels: Labels) -> np.ndarray:
    return encoder.encode_labels(labels.found.names, labels.descriptions, labels.found.label_map)


def spelling_vectors(examples: Sequence[Example]) -> np.ndarray:
    """Vectors that need neither torch nor a download. Character n-grams serve Chinese too."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.utils.extmath import randomized_svd

    texts = [f". {example.text} {example.second}" for example in examples]
    weights = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True).fit_transform(texts)
    rows, lengths, _ = randomized_svd(weights, PRINCIPAL_DIRECTIONS, n_iter=2, random_state=0)
    return (rows * lengths).astype(np.float32)

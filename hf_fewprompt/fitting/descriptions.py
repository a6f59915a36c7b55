"""Makes label vectors with no examples: from the labels' names and descriptions, refined on unlabelled rows."""

from collections.abc import Mapping

import torch
from datasets import Dataset
from scipy import stats
from torch import Tensor
from torch.nn import functional

from ..estimators.discriminant import fit_soft_discriminant
from ..estimators.linear import Linear, spread
from .initial_model import InitialModel
from .label_words import find_label_words
from .learned import Learned
from .options import FitOptions
from .photos import starting_photo_vectors
from .readers import label_texts
from .readings import label_vectors_of, read_views
from .weighing import Ensemble

SAYS = {"sentence": 0.75, "prompt": 0.25}
MIN_ROWS = 20  # Fewer cannot show how far the scores spread.
ROUNDS = 4
# For scores with a spread of 1: the inverse temperature of the guesses, and of the answers before and after them.
GUESSING_SCALE, ANSWERING_SCALE, SCALE_AFTER_ROUNDS = 4.0, 1.6, 2.8
# The names keep this share of the say, and more until there are that many rows for each label.
NAMES_SHARE, ROWS_PER_LABEL = 0.2, 10
USUAL_LABELS_PER_ROW = 1.3


def _summed(vectors: Mapping[str, Linear], features: Mapping[str, Tensor]) -> dict[str, Linear]:
    """Each reader with its say, and their sum with a spread of 1."""
    scaled = {name: part.with_spread(SAYS[name], features[name]) for name, part in vectors.items()}
    return _with_unit_spread(scaled, features)


def _with_unit_spread(vectors: Mapping[str, Linear], features: Mapping[str, Tensor]) -> dict[str, Linear]:
    size = spread(Ensemble(vectors, {}, 1.0).logits(features))
    return {name: part * (1 / size) for name, part in vectors.items()}


def _centred(directions: Tensor, features: Tensor) -> Linear:
    return Linear(directions, -directions @ features.mean((0, 1)))


def from_descriptions(
    initial: InitialModel, pool: Dataset, photos: Dataset, options: FitOptions
) -> tuple[Learned, dict[str, Tensor]]:
    """Returns what was learned, and each reader's features of the unlabelled rows. `photos` centre that reader."""
    model, config = initial.model, initial.model.config
    features = {name: read_views(model, pool, options.precision, name) for name in model.encoders if len(pool)}
    photo = model.photo and starting_photo_vectors(initial, photos)
    if initial.carried or (config.reads_pairs and len(pool) < MIN_ROWS):
        own = {name: label_vectors_of(model, name) for name in model.encoders}
        return Learned(Ensemble(own, {}, initial.calibration.scale), {}, photo=photo), features
    names = label_texts(model)
    named = {name: read_views(model, names, options.precision, name) for name in model.encoders if len(names)}
    if "prompt" in named and len(names) == len(config.labels) and not all(config.label_words.values()):
        model.set_label_words(find_label_words(model, named["prompt"], torch.arange(len(names))))
    directions = {name: functional.normalize(label_vectors_of(model, name).weight) for name in model.encoders}
    if len(pool) >= MIN_ROWS:
        vectors = _on_rows(directions, features, rounds=0 if config.is_multi_label else ROUNDS)
    else:
        vectors = _on_names(
            directions, {name: torch.cat([named[name], features.get(name, named[name])]) for name in named}
        )
    threshold = stats.norm.isf(min(0.5, USUAL_LABELS_PER_ROW / len(config.labels)))
    bias = torch.full((len(config.labels),), -ANSWERING_SCALE * threshold) if config.is_multi_label else None
    shares = {name: SAYS[name] / sum(map(SAYS.__getitem__, vectors)) for name in vectors}
    return Learned(Ensemble(vectors, {}, ANSWERING_SCALE), {}, shares=shares, photo=photo, bias=bias), features


def _on_names(directions: Mapping[str, Tensor], features: Mapping[str, Tensor]) -> dict[str, Linear]:
    """A sentence encoder scores the names far more widely than real texts, which spread as random vectors would."""
    vectors = {name: _centred(directions[name], features[name]) for name in directions}
    sizes = {name: spread(part(features[name])) for name, part in vectors.items()}
    if "sentence" in sizes:
        sizes["sentence"] = directions["sentence"].shape[1] ** -0.5
    total = sum(SAYS[name] for name in vectors)
    return {name: part * (SAYS[name] / total / sizes[name]) for name, part in vectors.items()}


def _on_rows(directions: Mapping[str, Tensor], features: Mapping[str, Tensor], rounds: int) -> dict[str, Linear]:
    """Expectation maximisation, held to the names. A label's scores are partly evened out for their spread first."""
    deviations = {name: (features[name].mean(1) @ part.T).std(0).clamp(min=1e-6) for name, part in directions.items()}
    evened = {
        name: _centred(part / deviations[name][:, None].sqrt(), features[name]) for name, part in directions.items()
    }
    start = vectors = _summed(evened, features)
    for _ in range(rounds):
        guesses = Ensemble(vectors, {}, GUESSING_SCALE).logits(features).softmax(1)
        found = _summed({name: fit_soft_discriminant(features[name], guesses) for name in start}, features)
        share = min(1 - NAMES_SHARE, len(guesses) / (ROWS_PER_LABEL * guesses.shape[1]))
        vectors = _with_unit_spread({name: found[name] * share + start[name] * (1 - share) for name in start}, features)
    return {name: part * (SCALE_AFTER_ROUNDS / ANSWERING_SCALE if rounds else 1) for name, part in vectors.items()}

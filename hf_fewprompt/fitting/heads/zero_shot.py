"""Label vectors that no example has taught: a checkpoint's, or those of the labels' names and descriptions."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from ...estimators import confidence
from ...estimators.discriminant import fit_soft_discriminant
from ...estimators.linear import Linear, spread
from .features import Features, Heads, joined, of_photos, of_texts
from .photos import photo_start

MIN_ROWS = 20  # Fewer cannot show how far the scores spread.
ROUNDS = 4
# For scores with a spread of 1: the inverse temperature of the guesses, and of the answers.
GUESSING_SCALE, ANSWERING_SCALE = 4.0, 1.6
# The names keep this share of the say, and more until there are that many rows for each label.
NAMES_SHARE, ROWS_PER_LABEL = 0.2, 10
EVENING = 0.5  # Before the first guess, each label's scores are divided by this power of their deviation.
USUAL_LABELS_PER_ROW = 1.3
# The shares of the background that get no tag, and that get a label such as "not spam".
UNTAGGED_SHARE, NEGATED_SHARE = 0.75, 0.85


def by_names(features: Mapping[str, Features], targets: Tensor) -> Heads:
    """A checkpoint as it is, or else the names' vectors, centred on the examples, with the same say for each reader."""
    texts = of_texts(features)
    vectors = {name: reader.centred_start(targets) for name, reader in texts.items()}
    rows = {name: reader.before_tuning for name, reader in texts.items() if len(reader.before_tuning)}
    if rows and not any(reader.is_carried for reader in texts.values()):
        size = [spread(vectors[name](found)) for name, found in rows.items()][-1] / len(rows)
        vectors = {name: vectors[name].with_spread(size, found) for name, found in rows.items()}
    held_out = {name: vectors[name](found) for name, found in rows.items()}
    return Heads(vectors | _photo_vectors(features, targets), held_out)


def by_descriptions(features: Mapping[str, Features], targets: Tensor) -> Heads:
    """The names and descriptions, centred and scaled on the best texts at hand. No row's label plays a part."""
    texts, is_multi_label = of_texts(features), targets.ndim == 2
    first, photos = next(iter(texts.values())), _photo_vectors(features, targets)
    has_rows = len(first.examples) + len(first.unlabeled) >= MIN_ROWS
    if any(reader.is_carried for reader in texts.values()) or not (has_rows or len(first.names)):
        return Heads({name: reader.start for name, reader in texts.items()} | photos)
    background = {name: reader.background for name, reader in texts.items() if len(reader.background)}
    rows = (
        {name: joined(reader.examples, reader.unlabeled) for name, reader in texts.items()} if has_rows else background
    )
    shares = {name: reader.say / sum(other.say for other in texts.values()) for name, reader in texts.items()}
    if has_rows and not is_multi_label:
        vectors = _by_em(texts, rows)
    elif rows and (is_multi_label or first.negation is not None):
        vectors = _weighed({name: _unit(reader).centred(rows[name]) for name, reader in texts.items()}, texts, rows)
    else:
        vectors = {name: _on_names(reader) * shares[name] for name, reader in texts.items()}
    # The user's own rows are the better guide, so the background sets thresholds only where there are none.
    bias, elsewhere = torch.zeros(len(first.start.bias)), Heads(vectors)(rows) if rows and not has_rows else None
    if is_multi_label:
        bias -= _thresholds(len(bias), elsewhere)
    elif first.negation is not None and elsewhere is not None:
        bias[first.negation] = (elsewhere[:, 1 - first.negation] - elsewhere[:, first.negation]).quantile(NEGATED_SHARE)
    scale = ANSWERING_SCALE * (1.0 if is_multi_label else _correction(texts, rows if has_rows else {}))
    return Heads({name: head * scale for name, head in vectors.items()} | photos, {}, scale, scale * bias, shares)


def _correction(features: Mapping[str, Features], rows: Mapping[str, Tensor]) -> float:
    labels = len(next(iter(features.values())).start.bias)
    guesses = [_unit(features[name]).centred(found)(found).argmax(1) for name, found in rows.items()]
    agreement = float((guesses[0] == guesses[1]).float().mean()) if len(guesses) > 1 else None
    return confidence.with_unlabeled_rows(labels, agreement) if rows else confidence.with_names(labels)


def _photo_vectors(features: Mapping[str, Features], targets: Tensor) -> dict[str, Linear]:
    return {name: photo_start(reader, targets) for name, reader in of_photos(features).items()}


def _thresholds(labels: int, background: Tensor | None) -> Tensor:
    """Normal scores would give a row the usual number of tags. They rise until most of the background gets none."""
    usual = -torch.special.ndtri(torch.tensor(min(0.5, USUAL_LABELS_PER_ROW / labels)))
    if background is None:
        return usual
    return usual.maximum(background.amax(1).quantile(UNTAGGED_SHARE))


def _unit(reader: Features) -> Linear:
    """An encoder puts "not spam" beside "spam", so the background takes its place."""
    weight = reader.start.weight
    if reader.embeds_text and reader.negation is not None and len(reader.names) == 2:
        away = reader.background.mean((0, 1)) - reader.names[1 - reader.negation, 0]
        weight = torch.stack([away if label == reader.negation else -away for label in range(2)])
    return Linear(functional.normalize(weight), reader.start.bias)


def _on_names(reader: Features) -> Linear:
    """Real texts share their topic with the names, and their form with the background, so their centre lies between.

    A sentence encoder scores the names far more widely than real texts, which spread as random vectors would.
    """
    rows = joined(reader.names, reader.examples, reader.unlabeled)
    head = _unit(reader).centred(rows)
    if len(reader.background):
        elsewhere = head.centred(reader.background)
        return (head + elsewhere) * (0.5 / spread(elsewhere(reader.background)))
    return head * rows.shape[-1] ** 0.5 if reader.embeds_text else head.with_spread(1.0, rows)


def _with_unit_spread(vectors: Mapping[str, Linear], rows: Mapping[str, Tensor]) -> dict[str, Linear]:
    size = spread(Heads(vectors)(rows))
    return {name: head * (1 / size) for name, head in vectors.items()}


def _weighed(
    vectors: Mapping[str, Linear], features: Mapping[str, Features], rows: Mapping[str, Tensor]
) -> dict[str, Linear]:
    return _with_unit_spread({n: head.with_spread(features[n].say, rows[n]) for n, head in vectors.items()}, rows)


def _by_em(features: Mapping[str, Features], rows: Mapping[str, Tensor]) -> dict[str, Linear]:
    """Expectation maximisation for a Gaussian mixture, held to the names."""

    def evened(head: Linear, found: Tensor) -> Linear:
        return Linear(head.weight / head(found).std(0).clamp(min=1e-6)[:, None] ** EVENING, head.bias).centred(found)

    start = vectors = _weighed({name: evened(_unit(features[name]), rows[name]) for name in rows}, features, rows)
    for _ in range(ROUNDS):
        guesses = (GUESSING_SCALE * Heads(vectors)(rows)).softmax(1)
        found = _weighed({name: fit_soft_discriminant(rows[name], guesses) for name in rows}, features, rows)
        share = min(1 - NAMES_SHARE, len(guesses) / (ROWS_PER_LABEL * guesses.shape[1]))
        vectors = _with_unit_spread({name: found[name] * share + start[name] * (1 - share) for name in rows}, rows)
    return vectors

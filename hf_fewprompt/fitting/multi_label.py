"""Fits a model whose rows may have several labels: one regression for each reader, stacked, and one threshold."""

import torch
from datasets import Dataset
from sklearn.feature_extraction.text import CountVectorizer
from torch import Tensor
from torch.nn import functional

from ..estimators.binary import best_threshold, fit_binary_stack, fit_ridge, ridge_held_out
from ..estimators.linear import Linear, spread
from ..registration import FewPromptModel
from .image_tokens import with_new_photo_features
from .initial_model import InitialModel
from .learned import Learned
from .options import FitOptions
from .readers import descend, with_names
from .readings import column, label_vectors_of, read_views
from .recipe import Recipe
from .samples import balanced_part, second_texts
from .weighing import Ensemble

MAX_HELD_OUT_ROWS = 1000
# The weights to expect, which turn a regression's scores into logits. The last is that of the labels' own rates.
EXPECTED_WEIGHTS = {"sentence": 6.0, "prompt": 2.0, "photo": 2.0}
RATES_WEIGHT = 6.0
# An encoder is tuned against a smooth regression, as logits that cross zero at this score.
TUNING_PENALTY, TUNING_SLOPE, TUNING_THRESHOLD = 2.0, 6.0, 0.4
# Rows are related if this share of the shorter one's runs of characters are in the other.
SHARED_WORDING, RUN_CHARACTERS = 0.6, 6
MAX_RELATED_ROWS = 20


def related_rows(texts: list[str]) -> Tensor:
    """A row that repeats much of another would be held out in name only, and the threshold would come out too high."""
    counter = CountVectorizer(analyzer="char", ngram_range=(RUN_CHARACTERS,) * 2, binary=True)
    runs = counter.fit_transform([text.ljust(RUN_CHARACTERS, "_") for text in texts])
    shared = torch.tensor((runs @ runs.T).toarray()).float()
    share = shared / torch.minimum(shared.diagonal(), shared.diagonal()[:, None]).clamp(min=1)
    is_related = share >= SHARED_WORDING
    # Wording that many rows share, such as a signature, is no sign of a copy.
    return is_related & (is_related.sum(1, keepdim=True) <= min(MAX_RELATED_ROWS, len(texts) // 2))


def _features(model: FewPromptModel, rows: Dataset, reader: str, precision: str) -> tuple[Tensor, Tensor]:
    """Which rows the reader has a say on, and their features."""
    if reader == "photo":
        is_read = column(rows, "image_mask") != 0
        return is_read, functional.normalize(column(rows, "image_features"))[is_read, None]
    is_read = torch.tensor([bool(text) or model.photo is None for text in rows["text"]])
    return is_read, read_views(model, rows, precision, reader)[is_read]


def by_regression(initial: InitialModel, rows: Dataset, recipe: Recipe, options: FitOptions) -> Learned:
    """As with one label, the held-out scores come from before the encoders are tuned."""
    model, sample = initial.model, balanced_part(rows, MAX_HELD_OUT_ROWS, options.seed)
    targets, every_target = column(sample, "labels"), column(rows, "labels")
    is_related = related_rows(
        [" ".join(pair).strip() for pair in zip(sample["text"], second_texts(sample), strict=True)]
    )
    rates, held_out, vectors = every_target.mean(0), {}, {}
    for name in model.readers:
        start = label_vectors_of(model, name)
        held_out[name], vectors[name] = torch.zeros_like(targets), start * 0
        if name == "photo" and "image_mask" not in rows.column_names:
            continue
        is_read, features = _features(model, sample, name, options.precision)
        if len(features) < 2:
            continue
        held_out[name][is_read] = ridge_held_out(
            features, targets[is_read], start.weight, is_related[is_read][:, is_read]
        )
        if is_tuned := name != "photo" and getattr(recipe, name).epochs > 0:
            smooth = fit_ridge(features, targets[is_read], start.weight, TUNING_PENALTY)
            head = Linear(smooth.weight, smooth.bias + rates - TUNING_THRESHOLD) * TUNING_SLOPE
            descend(
                model,
                name,
                head,
                with_names(model, rows) if name == "sentence" else rows,
                getattr(recipe, name),
                options,
            )
        if is_tuned or len(sample) < len(rows):
            is_read, features = _features(model, with_new_photo_features(model, rows), name, options.precision)
        vectors[name] = fit_ridge(features, every_target[is_read], start.weight)

    scores = torch.stack([*held_out.values(), (rates - rates.mean()).expand_as(targets)], -1)
    expected = torch.tensor([*(EXPECTED_WEIGHTS[name] for name in held_out), RATES_WEIGHT])
    weights, intercept = fit_binary_stack(scores, targets, expected, float(rates.mean().logit(1e-3)))
    bias = weights[-1] * (rates - rates.mean()) + intercept - best_threshold(scores @ weights + intercept)
    by_reader, scale = dict(zip(held_out, weights.tolist(), strict=False)), float(weights[:-1].sum())
    says = {name: weight * spread(held_out[name]) for name, weight in by_reader.items()}
    return Learned(
        Ensemble({name: vectors[name] * (by_reader[name] / scale) for name in model.encoders}, {}, scale),
        priors={},
        shares={name: say / sum(says.values()) for name, say in says.items()},
        photo=vectors["photo"] * by_reader["photo"] if "photo" in vectors else None,
        bias=bias,
        unseen={name: held_out[name] * (by_reader[name] / scale) for name in model.encoders},
    )

"""`fit_heads`, on made-up features."""

import doctest
from dataclasses import replace

import numpy as np
import pytest
import torch
from datasets import Dataset
from hypothesis import example, given
from hypothesis import strategies as st

from hf_fewprompt.estimators.linear import Linear
from hf_fewprompt.fitting import heads
from hf_fewprompt.fitting.heads import ESTIMATORS, Features, fit_heads
from hf_fewprompt.fitting.heads.features import NO_ROWS, total
from hf_fewprompt.fitting.samples import balanced_places

from ..estimators.test_discriminant import clusters

SIZE = 60
AXES = torch.eye(SIZE)


def start(labels=3, length=1.0):
    return Linear(length * (AXES[:labels] - AXES[:labels].mean(0)), torch.zeros(labels))


def around(point, rows=40):
    return (point + torch.randn(rows, SIZE))[:, None]


def test_the_docstrings_example():
    assert doctest.testmod(heads) == (0, 6)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_estimator_takes_the_same_features_and_finds_the_labels(estimator):
    (features, labels), (unseen, truth) = clusters([10] * 3, SIZE, 6), clusters([30] * 3, SIZE, 6, seed=1)
    targets = torch.eye(3)[labels] if estimator == "regression" else labels
    found = fit_heads({"any name": Features(features, start(), epochs=1)}, targets, estimator)
    assert (found({"any name": unseen}).argmax(1) == truth).float().mean() > 0.95


@given(st.lists(st.integers(0, 4), min_size=2, max_size=5).filter(any), st.booleans(), st.booleans(), st.booleans())
@example([1, 0], False, False, True)
def test_any_few_rows_give_finite_logits(counts, are_alike, is_carried, is_multi_label):
    features, labels = clusters(counts, SIZE)
    reader = Features(features * (not are_alike), start(len(counts)), is_carried)
    found = fit_heads({"a": reader, "b": reader}, torch.eye(len(counts))[labels] if is_multi_label else labels)
    assert found({"a": features, "b": features}).isfinite().all()


def test_a_reader_that_knows_more_counts_more_and_held_out_logits_are_as_good_as_new_rows():
    (good, labels), (noise, _) = clusters([60] * 3, SIZE, 2), clusters([60] * 3, SIZE, 0, seed=1)
    found = fit_heads({"good": Features(good, start()), "noise": Features(noise, start())}, labels)
    (unseen, truth), (more_noise, _) = clusters([500] * 3, SIZE, 2, seed=2), clusters([500] * 3, SIZE, 0, seed=3)
    loss = torch.nn.functional.cross_entropy
    assert found.shares["good"] > 0.8
    assert loss(total(found.held_out), labels).item() == pytest.approx(
        loss(found({"good": unseen, "noise": more_noise}), truth).item(), abs=0.12
    )


def test_held_out_scores_come_from_before_tuning():
    (untuned, labels), (memorised, _) = clusters([20] * 3, SIZE, 0), clusters([20] * 3, SIZE, 30)
    found = fit_heads({"a": Features(memorised, start(length=0), untuned=untuned)}, labels)
    assert (found.held_out["a"].argmax(1) == labels).float().mean() < 0.6


def test_unlabelled_rows_improve_noisy_label_vectors():
    def accuracies(seed):
        (known, labels), (pool, _), (unseen, truth) = (clusters([n] * 3, SIZE, 3, 10 * seed + n) for n in (3, 100, 200))
        fits = (fit_heads({"a": Features(known, start(length=0), unlabeled=rows)}, labels) for rows in (NO_ROWS, pool))
        return [(found({"a": unseen}).argmax(1) == truth).float().mean() for found in fits]

    before, after = np.mean([accuracies(seed) for seed in range(5)], 0)
    assert after > before + 0.02


@pytest.mark.parametrize("rows", [0, 18])
def test_rows_like_the_background_get_no_tag_and_the_others_keep_theirs(rows):
    tags, elsewhere = torch.eye(3).repeat(6, 1), 10 * AXES[9] + 3 * AXES[0]
    examples, unseen = (around(12 * tags @ AXES[:3], 18) for _ in range(2))
    reader = Features(examples[:rows], start(), embeds_text=True, names=12 * AXES[:3, None])
    plain, told = (fit_heads({"a": replace(reader, background=b)}, tags[:rows]) for b in (NO_ROWS, around(elsewhere)))
    plain_share, told_share = (
        (found({"a": around(elsewhere, 200)}) > 0).any(1).float().mean() for found in (plain, told)
    )
    assert told_share < 0.4 < 0.6 < plain_share
    assert ((told({"a": unseen}) > 0) == tags).all()


@pytest.mark.parametrize("negation", [0, 1])
def test_a_negated_label_stands_for_the_background(negation):
    names = torch.stack([20 * AXES[0] + 3 * AXES[1] * (label == negation) for label in range(2)])
    reader = Features(
        NO_ROWS, Linear(names - names.mean(0), torch.zeros(2)), False, True, names=names[:, None], negation=negation
    )
    found = fit_heads({"a": replace(reader, background=around(0))}, torch.zeros(0))
    assert (found({"a": around(5 * AXES[0])}).argmax(1) != negation).all()
    assert (found({"a": around(0, 200)}).argmax(1) == negation).float().mean() > 0.7


def test_one_copy_of_a_row_is_judged_since_another_would_give_it_away():
    rows = Dataset.from_dict({"text": ["Fine", "fine ", "bad", "fine"], "aspect": [""] * 4, "labels": [1, 1, 0, 0]})
    assert balanced_places(rows, 10, seed=0) == [1, 2, 3]

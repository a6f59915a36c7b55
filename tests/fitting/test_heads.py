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
    found = fit_heads({"good": Features(good, start(length=0)), "noise": Features(noise, start(length=0))}, labels)
    (unseen, truth), (more_noise, _) = clusters([500] * 3, SIZE, 2, seed=2), clusters([500] * 3, SIZE, 0, seed=3)
    loss = torch.nn.functional.cross_entropy
    assert found.shares["good"] > 0.8
    assert loss(total(found.held_out), labels).item() == pytest.approx(
        loss(found({"good": unseen, "noise": more_noise}), truth).item(), abs=0.12
    )


@pytest.mark.parametrize("counts", [[1, 1, 0, 0, 0], [2, 1, 0, 1, 0], [3, 0, 0, 1, 1]])
def test_a_few_uneven_examples_leave_good_names_good(counts):
    (known, labels), (unseen, truth) = clusters(counts, SIZE, 4), clusters([100] * 5, SIZE, 4, seed=1)
    reader = Features(known, start(5), embeds_text=True, names=4 * AXES[:5, None])
    accuracy = (fit_heads({"a": reader}, labels)({"a": unseen}).argmax(1) == truth).float().mean()
    assert accuracy > 0.8


@pytest.mark.parametrize("along_names", [(1.0, -1.0), (1e-4, 1e-4)], ids=["readers disagree", "rows score alike"])
def test_one_row_of_each_label_cannot_make_the_names_sure(along_names):
    rows = [torch.stack([own * AXES[0] + 8 * AXES[5], own * AXES[1] - 8 * AXES[5]])[:, None] for own in along_names]
    found = fit_heads({name: Features(own, start(2)) for name, own in zip("ab", rows, strict=True)}, torch.arange(2))
    assert found({"a": around(0), "b": around(0)}).abs().max() < 20


def test_names_count_only_if_the_examples_bear_them_out_and_did_not_make_them():
    known, labels = clusters([20] * 3, SIZE, 4)
    misleading = Linear(start().weight.roll(1, 0), torch.zeros(3))
    readers = Features(known, start()), Features(known, misleading), Features(known, start(), has_seen_examples=True)
    right, wrong, learned = (fit_heads({"a": reader}, labels).shares.get("names", 0.0) for reader in readers)
    assert right > 0.2 > 0.02 > wrong
    assert learned == 0


def test_held_out_scores_come_from_before_tuning():
    (untuned, labels), (memorised, _) = clusters([20] * 3, SIZE, 0), clusters([20] * 3, SIZE, 30)
    found = fit_heads({"a": Features(memorised, start(length=0), untuned=untuned)}, labels)
    assert (found.held_out["a"].argmax(1) == labels).float().mean() < 0.6


@pytest.mark.parametrize("mix", [(100, 100, 100), (240, 45, 15)], ids=["even", "skewed"])
def test_unlabelled_rows_improve_noisy_label_vectors(mix):
    def accuracies(seed):
        sizes = enumerate(([3] * 3, mix, [2 * rows for rows in mix]))
        (known, labels), (pool, _), (unseen, truth) = (clusters(own, SIZE, 3, 10 * seed + n) for n, own in sizes)
        fits = (fit_heads({"a": Features(known, start(length=0), unlabeled=rows)}, labels) for rows in (NO_ROWS, pool))
        return [(found({"a": unseen}).argmax(1) == truth).float().mean() for found in fits]

    before, after = np.mean([accuracies(seed) for seed in range(5)], 0)
    assert after > before + 0.02


def test_picked_rows_do_not_say_which_tags_are_common():
    known, labels = clusters([30, 6, 6], SIZE, 0)
    readers = (Features(known, start(length=0), is_picked=torch.full((42,), is_picked)) for is_picked in (False, True))
    drawn, picked = (fit_heads({"a": reader}, torch.eye(3)[labels]).bias for reader in readers)
    assert drawn[0] > drawn[1] + 1
    assert picked.std() < 1e-4


def test_unlabelled_rows_improve_tags_too():
    def errors(seed):
        (known, labels), (pool, _), (unseen, truth) = (clusters([n] * 3, SIZE, 4, 10 * seed + n) for n in (6, 150, 200))
        reader, tags = Features(known, start(length=0)), torch.eye(3)
        fits = (fit_heads({"a": replace(reader, unlabeled=rows)}, tags[labels]) for rows in (NO_ROWS, pool))
        return [((found({"a": unseen}) > 0) != tags[truth]).float().mean() for found in fits]

    before, after = np.mean([errors(seed) for seed in range(5)], 0)
    assert after < 0.85 * before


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

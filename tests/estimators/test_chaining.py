"""What a chain's cheap links learn, and how sure each must be."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from hf_fewprompt.estimators import imitation
from hf_fewprompt.estimators.chaining import Judged, cheapest_thresholds, mistake_weights, mistakes_allowed
from hf_fewprompt.inference import bag_fitting
from hf_fewprompt.inference.bag import BUCKETS, BagScorer, bag_of
from hf_fewprompt.model.encoding import padded
from hf_fewprompt.model.problem import MULTI_LABEL, SINGLE_LABEL
from hf_fewprompt.model.task_spec import NEVER

ENCODER = SimpleNamespace(spec=None, tokenizer=SimpleNamespace(get_vocab=lambda: {"last": 7}))


@given(st.lists(st.tuples(*[st.integers(0, 5), st.integers(0, 3)] * 2), min_size=1, max_size=40))
def test_the_thresholds_keep_the_agreement_and_none_could_be_lower(rows):
    columns = np.array(rows).T
    links = [Judged(np.float32(columns[n] / 5), columns[n + 1] > 0, n / 2) for n in (0, 2)]

    def outcome(bag, student):
        by_bag = links[0].confidence >= bag
        by_student = ~by_bag & (links[1].confidence >= student)
        mistakes = (by_bag & ~links[0].agrees).sum() + (by_student & ~links[1].agrees).sum()
        holds = (mistakes + (bag < NEVER) + (student < NEVER)) / (len(rows) + 1) <= 0.2 + 1e-9
        return holds, by_student.sum() + 6 * (~by_bag & ~by_student).sum()

    bag, student = cheapest_thresholds(
        links, np.full(len(rows), 6), np.ones(len(rows)), mistakes_allowed(len(rows), 0.8)
    )
    holds, cost = outcome(bag, student)
    lower = [outcome(min(bag, t / 5 - 0.1), student) for t in range(6)]
    lower += [outcome(bag, min(student, t / 5 - 0.1)) for t in range(6)]
    assert holds
    assert all(cost <= other for fits, other in lower if fits)


def test_too_few_rows_to_show_the_agreement_leave_all_to_the_teacher():
    perfect = Judged(np.ones(48, np.float32), np.ones(48, bool), 0.0)
    assert cheapest_thresholds([perfect], np.ones(48), np.ones(48), mistakes_allowed(48, 0.98)) == [NEVER]


def test_a_link_never_answers_a_row_that_it_may_not():
    link = Judged(np.array([0.9, -np.inf, 0.8]), np.ones(3, bool), 0.0)
    assert cheapest_thresholds([link], np.ones(3), np.ones(3), 3) == [0.8]


@pytest.mark.parametrize("problem", [SINGLE_LABEL, MULTI_LABEL])
def test_a_link_that_never_gives_a_rare_label_may_not_answer_its_rows(problem):
    is_rare = np.arange(1000) >= 985
    logits = np.stack([~is_rare, is_rare], 1) * 4.0 - 2
    link = Judged(np.linspace(1, 0.5, 1000), ~is_rare, 0.0)
    (least,) = cheapest_thresholds(
        [link], np.ones(1000), mistake_weights(problem, logits), mistakes_allowed(1000, 0.98)
    )
    assert (link.confidence >= least)[~is_rare].all()
    assert (link.confidence >= least)[is_rare].mean() < 0.1


@pytest.mark.parametrize("rows", [6, 30])
def test_an_exit_is_ridge_regression_and_leaves_each_row_out(rows):
    features, targets = 5 + 3 * torch.randn(rows, 10), torch.randn(rows, 2)
    head, left_out = imitation.regress(features, targets, 0.05)
    centred = (features - features.mean(0)).double().numpy()
    points = np.hstack([centred / np.sqrt((centred**2).sum(1).mean()), np.ones((rows, 1))])
    ridge, mean = Ridge(0.05, fit_intercept=False), targets.mean(0).numpy()
    given = points, targets.numpy() - mean
    assert head(features[:, None]).numpy() == pytest.approx(ridge.fit(*given).predict(points) + mean, abs=1e-3)
    assert left_out.numpy() == pytest.approx(cross_val_predict(ridge, *given, cv=LeaveOneOut()) + mean, abs=1e-3)


def read(bag, ids):
    return BagScorer(bag, ENCODER).read(padded(ids, 0), None)


def test_the_bag_is_kernel_ridge_regression_and_leaves_each_row_out():
    ids, vectors = [list(row) for row in itertools.product(range(3), repeat=3)], torch.randn(8, 4)
    logits = torch.randn(len(ids), 2)
    bag, left_out, _ = bag_fitting.fit_bag(ids, logits, None, ENCODER, vectors)
    counts = np.zeros((len(ids), BUCKETS + 8))
    places, amounts = bag_of(padded(ids, 0))
    np.add.at(counts, (np.arange(len(ids))[:, None], places), amounts)
    counts *= 1 - np.log1p((counts > 0).sum(0)) / np.log(len(ids) + 2)
    static = counts[:, BUCKETS:] @ torch.nn.functional.normalize(vectors - vectors.mean(0)).numpy()
    pairs, tokens, shared = (part @ part.T for part in (*np.hsplit(counts, [BUCKETS]), static - static.mean(0)))
    kernel = 1 + sum(
        share * part / part.diagonal().mean() for share, part in ((0.5, pairs), (0.5, tokens), (1, shared))
    )
    ridge, mean = KernelRidge(bag_fitting.PENALTY, kernel="precomputed"), logits.mean(0).numpy()
    given = kernel, logits.numpy() - mean
    assert read(bag, ids)[0] == pytest.approx(ridge.fit(*given).predict(kernel) + mean, abs=1e-3)
    assert left_out == pytest.approx(cross_val_predict(ridge, *given, cv=LeaveOneOut()) + mean, abs=1e-3)


@pytest.mark.parametrize("block_rows", [6000, 15])
def test_static_vectors_speak_for_a_token_that_was_never_seen(monkeypatch, block_rows):
    monkeypatch.setattr(bag_fitting, "BLOCK_ROWS", block_rows)
    vectors = torch.tensor([[1.0, 0], [-1, 0], [0.9, 0.1], [-0.9, 0.1]])
    bag, *_ = bag_fitting.fit_bag([[0], [1]] * 20, 4 * torch.eye(2).repeat(20, 1), None, ENCODER, vectors)
    assert read(bag, [[2], [3]])[0].argmax(1).tolist() == [0, 1]


def test_a_row_is_novel_if_the_teacher_flags_its_like_or_its_tokens_are_unknown():
    ids = [[0, 1], [1, 2], [3, 3]] * 20
    novelty = torch.tensor([[-3.0], [-3.0], [2.0]]).repeat(20, 1)
    bag, _, is_passed = bag_fitting.fit_bag(ids, torch.randn(60, 2), novelty, ENCODER, None)
    assert is_passed.tolist() == [False, False, True] * 20
    assert (read(bag, [[0, 1], [3, 3], [1, 6]])[1][:, 0] > 0).tolist() == [False, True, True]

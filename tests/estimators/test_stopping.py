import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from hf_fewprompt.estimators.chaining import TEACHER_COST, Judged, cheapest_thresholds
from hf_fewprompt.estimators.stopping import MAX_REGRET, fit_stop, least_margin
from hf_fewprompt.inference.bag import BUCKETS, bag_of
from hf_fewprompt.model.encoding import padded
from hf_fewprompt.model.problem import MULTI_LABEL, SINGLE_LABEL
from hf_fewprompt.training import bag


def readers(rows, noise, labels=3):
    early = torch.randn(rows, labels)
    return early, 3 * early + torch.eye(labels)[0] + noise * torch.randn(rows, labels)


@pytest.mark.parametrize("problem", [SINGLE_LABEL, MULTI_LABEL])
def test_the_estimate_recovers_the_scale_and_the_bias(problem):
    stop = fit_stop(*readers(3000, 0.0), torch.tensor([0.0, 0.5, 0.0]), problem)
    assert (stop.scale, float(stop.bias[0] - stop.bias[1]), stop.margin) == pytest.approx((3, 1, 0), abs=0.1)


@pytest.mark.parametrize("rows", [32, 2000])
def test_fresh_rows_lose_about_the_budget_and_a_worse_reader_stops_fewer(rows):
    def tried(noise):
        stop, (early, whole) = fit_stop(*readers(rows, noise), torch.zeros(3), SINGLE_LABEL), readers(20_000, noise)
        estimate, chances = stop.scale * early + stop.bias, whole.softmax(1)
        stops = SINGLE_LABEL.margin(estimate) >= stop.margin
        lost = chances.amax(1) - chances.gather(1, estimate.argmax(1, keepdim=True))[:, 0]
        return float((lost * stops).mean()), float(stops.float().mean())

    (good_loss, good_share), (bad_loss, bad_share) = (np.mean([tried(n) for _ in range(4)], 0) for n in (0.5, 2.0))
    assert max(good_loss, bad_loss) < 2.5 * MAX_REGRET
    assert good_share > 0.5 > bad_share > 0


def test_a_few_rows_that_all_agree_do_not_let_a_close_call_stop():
    assert fit_stop(*readers(32, 0.0), torch.zeros(3), SINGLE_LABEL).margin >= 1


@given(st.lists(st.tuples(st.integers(0, 9), st.sampled_from([0, 0.25, 1])), min_size=1, max_size=20))
def test_the_margin_lets_the_most_rows_stop_within_the_budget(rows):
    margins, regrets = np.float32(rows).T
    allowed = [(margins >= t).sum() for t in range(11) if regrets[margins >= t].sum() <= 0.1 * len(rows)]
    assert (margins >= least_margin(margins, regrets, 0.1)).sum() == max(allowed)


@given(st.lists(st.tuples(*[st.integers(1, 5), st.booleans()] * 2), min_size=9, max_size=30))
def test_a_chains_thresholds_keep_the_agreement_and_beat_leaving_the_bag_out(rows):
    columns = np.array(rows).T
    first, second = (Judged(np.float32(columns[n] / 5), columns[n + 1] > 0) for n in (0, 2))

    def outcome(bag=2.0, student=2.0):
        by_bag = first.confidence >= bag
        by_student = ~by_bag & (second.confidence >= student)
        mistakes = (by_bag & ~first.agrees).sum() + (by_student & ~second.agrees).sum()
        return (mistakes + 1) / (len(rows) + 1) <= 0.2 + 1e-9, (~by_bag).sum() + TEACHER_COST * (
            ~by_bag & ~by_student
        ).sum()

    holds, cost = outcome(**cheapest_thresholds(first, second, 0.8))
    assert holds
    assert all(cost <= other for fits, other in (outcome(student=t / 5 - 0.1) for t in range(1, 7)) if fits)


def test_too_few_rows_to_show_the_agreement_leave_all_to_the_teacher():
    perfect = Judged(np.ones(48, np.float32), np.ones(48, bool))
    assert cheapest_thresholds(perfect, perfect, 0.98)["student"] > 1


def bag_logits(fitted, ids):
    places, counts = bag_of(padded(ids, 0))
    return (counts[..., None] * fitted.table[places]).sum(1) + fitted.bias


def test_the_bag_is_logistic_regression_on_its_counts(monkeypatch):
    monkeypatch.setattr(bag, "SHARED_DEVIATION", 0.0)
    ids = [list(row) for row in itertools.product(range(3), repeat=4)]
    labels = np.array([row.count(0) + (row[0] == 1) > 1 for row in ids]).astype(int)
    found = bag_logits(bag.fit_bag(ids, 30 * torch.eye(2)[labels], torch.randn(3, 4), SINGLE_LABEL), ids)
    counts = np.zeros((len(ids), BUCKETS + 3))
    places, amounts = bag_of(padded(ids, 0))
    np.add.at(counts, (np.arange(len(ids))[:, None], places), amounts)
    counts = counts[:, counts.any(0)]
    features = bag.OWN_DEVIATION * counts * (1 - np.log1p((counts > 0).sum(0)) / np.log(len(ids) + 2))
    expected = LogisticRegression(C=2, tol=1e-8).fit(features, labels).decision_function(features)
    assert found[:, 1] - found[:, 0] == pytest.approx(expected, abs=0.05)


def test_static_vectors_speak_for_a_token_that_was_never_seen():
    vectors = torch.tensor([[1.0, 0], [-1, 0], [0.9, 0.1], [-0.9, 0.1]])
    fitted = bag.fit_bag([[0], [1]] * 20, 4 * torch.eye(2).repeat(20, 1), vectors, SINGLE_LABEL)
    assert bag_logits(fitted, [[2], [3]]).argmax(1).tolist() == [0, 1]

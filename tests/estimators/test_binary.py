import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score

from hf_fewprompt.estimators import binary
from hf_fewprompt.estimators.discriminant import fit_soft_discriminant
from hf_fewprompt.fitting.multi_label import related_rows


@pytest.fixture
def data():
    features, prior = torch.randn(30, 1, 6) + 2, torch.randn(3, 6)
    points = features[:, 0] - features[:, 0].mean(0)
    points /= points.square().sum(1).mean().sqrt()
    start = points @ torch.nn.functional.normalize(prior - prior.mean(0)).T * binary.PRIOR_LENGTH
    return features, (torch.rand(30, 3) < 0.4).float(), prior, points, start


def test_the_regression_is_scikit_learns_on_what_the_prior_leaves(data):
    features, targets, prior, points, start = data
    expected = Ridge(binary.PENALTY).fit(points, targets - start).predict(points) + (start - targets.mean(0)).numpy()
    assert np.allclose(binary.fit_ridge(features, targets, prior)(features), expected, atol=1e-4)


def test_held_out_scores_are_those_of_fitting_again_without_the_related_rows(data):
    features, targets, prior, points, start = data
    is_related, padded = torch.rand(30, 30) < 0.1, torch.cat([points, torch.ones(30, 1)], 1)
    found = binary.ridge_held_out(features, targets, prior, is_related)
    for row in (0, 11, 29):
        others = ~is_related[row] & (torch.arange(30) != row)
        again = Ridge(binary.PENALTY, fit_intercept=False).fit(
            padded[others], (targets - targets.mean(0) - start)[others]
        )
        assert np.allclose(found[row], again.predict(padded[row, None])[0] + start[row].numpy(), atol=1e-4)


def test_with_many_rows_the_stack_is_logistic_regression():
    scores = torch.randn(4000, 5, 2)
    targets = (torch.rand(4000, 5) < (scores @ torch.tensor([2.0, 0.5]) - 1).sigmoid()).float()
    weights, intercept = binary.fit_binary_stack(scores, targets, torch.ones(2))
    expected = LogisticRegression(C=1e6).fit(scores.flatten(0, 1), targets.flatten())
    assert [*weights.tolist(), intercept] == pytest.approx([*expected.coef_[0], expected.intercept_[0]], abs=0.01)


def test_no_threshold_has_a_much_better_micro_f1():
    logits = 1.5 * torch.randn(50_000) - 3
    targets = torch.rand(50_000) < logits.sigmoid()
    best = max(f1_score(targets, logits > cut) for cut in np.arange(-3, 1, 0.25))
    assert f1_score(targets, logits > binary.best_threshold(logits)) > best - 0.005


def test_rows_that_repeat_each_other_are_related_and_a_shared_signature_is_not():
    texts = ["It broke in a week.", "Good value and it broke in a week.", "The parcel came late.", "ok"]
    assert related_rows(texts).nonzero().tolist() == [[0, 0], [0, 1], [1, 0], [1, 1], [2, 2], [3, 3]]
    assert not related_rows([f"{n} sent from my phone, please excuse the typos" for n in range(8)]).any()


def test_sure_guesses_give_scikit_learns_discriminant():
    labels = torch.arange(60) % 3
    features = (torch.randn(60, 4) + torch.eye(4)[labels])[:, None]
    found = fit_soft_discriminant(features, torch.eye(3)[labels], shrinkage=0.0)(features).softmax(1)
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(features[:, 0], labels).predict_proba(features[:, 0])
    assert np.allclose(found, expected, atol=1e-3)

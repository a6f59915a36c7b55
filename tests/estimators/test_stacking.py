import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from hf_fewprompt.estimators.calibration import best_threshold
from hf_fewprompt.estimators.stacking import Prior, Stack, average_stacks, balanced_targets, fit_stack


def stack(scores, labels, *prior, **more):
    return fit_stack(scores, balanced_targets(labels, scores.shape[1]), Prior(*prior, **more))


def judges(rows, *skills):
    """Scores `[rows, 2, judges]` for two even labels."""
    labels = torch.arange(rows) % 2
    margins = torch.randn(rows, len(skills)) + (2 * labels[:, None] - 1) * torch.tensor(skills)
    return torch.stack([-margins, margins], 1) / 2, labels


def test_with_many_rows_the_weights_are_logistic_regressions():
    scores, labels = judges(4000, 1.0, 0.3)
    expected = LogisticRegression(C=1e6, fit_intercept=False).fit(2 * scores[:, 1], labels).coef_[0]
    assert stack(scores, labels, [1, 1], 1.0).weights.numpy() == pytest.approx(expected, rel=0.02)


def test_a_part_that_is_expected_at_zero_gets_no_weight():
    assert stack(*judges(50, 0.5, 2.0), [1, 0], 1.0).weights[1] == 0


def test_the_evidence_is_the_integral_of_the_likelihood_over_the_prior():
    scores, labels = judges(40, 0.8)
    points = np.linspace(-6, 6, 2001)
    margins = (2 * scores[:, 1, 0] * (2 * labels - 1)).numpy()
    weights = np.exp(np.hypot(0.7, 0.5) * points)
    log_joint = -np.logaddexp(0, -weights[:, None] * margins).sum(1) - points**2 / 2 - np.log(2 * np.pi) / 2
    expected = logsumexp(log_joint) + np.log(points[1] - points[0])
    assert stack(scores, labels, [1], 0.5, 0.7).log_evidence == pytest.approx(expected, abs=0.05)


def test_averaging_follows_bayes_rule():
    first, second = Stack(torch.eye(2)[0], torch.ones(2), np.log(0.1)), Stack(torch.eye(2)[1], torch.zeros(2), 0.0)
    weights, bias, log_evidence = average_stacks([first, second], [30.0, 1.0])
    assert [*weights.tolist(), *bias.tolist()] == pytest.approx([3 / 4, 1 / 4, 3 / 4, 3 / 4])
    assert np.exp(log_evidence) == pytest.approx((30 * 0.1 + 1) / 31)


def test_a_bias_is_found_and_earns_its_evidence_only_where_the_border_has_moved():
    scores, labels = judges(400, 1.0)
    moved = scores + torch.tensor([1.0, 0.0])[:, None]
    plain, shifted = ([stack(s, labels, [1], bias=bias) for bias in (0.0, 1.0)] for s in (scores, moved))
    assert float(shifted[1].bias.diff() / shifted[1].weights) == pytest.approx(1.0, abs=0.25)
    assert shifted[1].log_evidence > shifted[0].log_evidence
    assert plain[1].log_evidence < plain[0].log_evidence


@given(st.floats(-2, 8), st.floats(-2, 8), st.floats(0.01, 30), st.integers(0, 99))
def test_newtons_method_finds_scipys_minimum_however_good_or_bad_the_judges(first, second, size, seed):
    torch.manual_seed(seed)
    scores, labels = judges(20, first, second)

    def loss(point):
        logits = size * scores.double().numpy() @ np.exp(point[:2]) + point[2:]
        return point @ point / 2 - log_softmax(logits, 1)[range(20), labels].sum()

    weights, bias, _ = stack(size * scores, labels, [1, 1], own=1.0, shared=0.0, bias=1.0)
    point = torch.cat([weights.log(), bias]).double().numpy()
    assert loss(point) <= minimize(loss, point).fun + 1e-3


def test_with_many_rows_and_several_labels_it_is_logistic_regression():
    scores = torch.randn(4000, 5, 2)
    targets = (torch.rand(4000, 5) < (scores @ torch.tensor([2.0, 0.5]) - 1).sigmoid()).float()
    weights, bias, _ = fit_stack(scores, targets, Prior([1, 1], intercept=3.0), is_multi_label=True)
    expected = LogisticRegression(C=1e6).fit(scores.flatten(0, 1), targets.flatten())
    assert [*weights.tolist(), *bias.tolist()] == pytest.approx(
        [*expected.coef_[0], *[*expected.intercept_] * 5], abs=0.01
    )


def test_no_threshold_has_a_much_better_micro_f1():
    logits = 1.5 * torch.randn(50_000) - 3
    targets = (torch.rand(50_000) < logits.sigmoid()).numpy()
    best = max(f1_score(targets, (logits > cut).numpy()) for cut in np.arange(-3, 1, 0.25))
    assert f1_score(targets, (logits > best_threshold(logits)).numpy()) > best - 0.005

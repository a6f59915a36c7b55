import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression

from hf_fewprompt.estimators.stacking import SHARED_DEVIATION, Stack, average_stacks, fit_stack, recall_floor


def judges(rows, *skills):
    """Scores `[rows, 2, judges]` for two even labels."""
    labels = torch.arange(rows) % 2
    margins = torch.randn(rows, len(skills)) + (2 * labels[:, None] - 1) * torch.tensor(skills)
    return torch.stack([-margins, margins], 1) / 2, labels


def test_with_many_rows_the_weights_are_logistic_regressions():
    scores, labels = judges(4000, 1.0, 0.3)
    expected = LogisticRegression(C=1e6, fit_intercept=False).fit(2 * scores[:, 1], labels).coef_[0]
    assert fit_stack(scores, labels, torch.ones(2), 1.0).weights.numpy() == pytest.approx(expected, rel=0.02)


def test_a_part_that_is_expected_at_zero_gets_no_weight():
    assert fit_stack(*judges(50, 0.5, 2.0), torch.tensor([1.0, 0.0]), 1.0).weights[1] == 0


def test_the_evidence_is_the_integral_of_the_likelihood_over_the_prior():
    scores, labels = judges(40, 0.8)
    points = np.linspace(-6, 6, 2001)
    margins = (2 * scores[:, 1, 0] * (2 * labels - 1)).numpy()
    weights = np.exp(np.hypot(SHARED_DEVIATION, 0.5) * points)
    log_joint = -np.logaddexp(0, -weights[:, None] * margins).sum(1) - points**2 / 2 - np.log(2 * np.pi) / 2
    expected = logsumexp(log_joint) + np.log(points[1] - points[0])
    assert fit_stack(scores, labels, torch.ones(1), 0.5).log_evidence == pytest.approx(expected, abs=0.05)


def test_averaging_follows_bayes_rule():
    first, second = Stack(torch.eye(2)[0], torch.ones(2), np.log(0.1)), Stack(torch.eye(2)[1], torch.zeros(2), 0.0)
    weights, bias, log_evidence = average_stacks([first, second], [30.0, 1.0])
    assert [*weights.tolist(), *bias.tolist()] == pytest.approx([3 / 4, 1 / 4, 3 / 4, 3 / 4])
    assert np.exp(log_evidence) == pytest.approx((30 * 0.1 + 1) / 31)


def test_a_bias_is_found_and_earns_its_evidence_only_where_the_border_has_moved():
    scores, labels = judges(400, 1.0)
    moved = scores + torch.tensor([1.0, 0.0])[:, None]
    plain, shifted = ([fit_stack(s, labels, torch.ones(1), 0.5, bias) for bias in (0.0, 1.0)] for s in (scores, moved))
    assert float(shifted[1].bias.diff() / shifted[1].weights) == pytest.approx(1.0, abs=0.25)
    assert shifted[1].log_evidence > shifted[0].log_evidence
    assert plain[1].log_evidence < plain[0].log_evidence


def test_only_a_silenced_label_is_lifted():
    labels = torch.arange(90) % 3
    scores = torch.randn(90, 3) + 3 * torch.eye(3)[labels]
    assert not recall_floor(scores, labels).any()
    scores[:, 1] -= 6
    bias = recall_floor(scores, labels)
    assert bias[0] == bias[2] == 0
    assert 0.4 < ((scores + bias).argmax(1)[labels == 1] == 1).float().mean() < 0.6

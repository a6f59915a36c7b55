import numpy as np
import pytest
import torch
from sklearn import linear_model

from hf_fewprompt.estimators.ridge import PENALTY, PRIOR_LENGTH, Ridge


@pytest.fixture(params=[6, 60], ids=["primal", "dual"])
def data(request):
    """34 rows, of which the last 4 have no label. The last two values are the design matrix and the prior's scores."""
    features, prior = torch.randn(34, 1, request.param) + 2, torch.randn(3, request.param)
    points = features[:, 0] - features[:30, 0].mean(0)
    points /= points[:30].square().sum(1).mean().sqrt()
    start = points @ torch.nn.functional.normalize(prior - prior.mean(0)).T * PRIOR_LENGTH
    return features, (torch.rand(30, 3) < 0.4).float(), prior, torch.cat([points, torch.ones(34, 1)], 1), start


def test_the_regression_is_scikit_learns_on_what_the_prior_leaves(data):
    features, targets, prior, points, start = data
    residuals = torch.cat([targets, torch.zeros(4, 3)]) - targets.mean(0) - start
    expected = linear_model.Ridge(PENALTY, fit_intercept=False).fit(points, residuals, np.array([1] * 30 + [0.2] * 4))
    found = Ridge(features, targets, prior, weights=torch.full((4,), 0.2)).head(features)
    assert np.allclose(found, expected.predict(points) + start.numpy(), atol=1e-4)


def test_held_out_scores_are_those_of_fitting_again_without_the_related_rows(data):
    features, targets, prior, points, start = (part[:30] for part in data)
    is_related = (torch.rand(30, 30) < 0.03) | torch.eye(30, dtype=torch.bool)
    found = Ridge(features, targets, prior).leave_out(is_related)
    for row, others in enumerate(~is_related):
        again = linear_model.Ridge(PENALTY, fit_intercept=False)
        again.fit(points[others], (targets - targets.mean(0) - start)[others])
        assert np.allclose(found[row], again.predict(points[row, None])[0] + start[row].numpy(), atol=1e-4)

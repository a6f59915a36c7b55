import numpy as np
import pytest
import torch
from sklearn import linear_model

from hf_fewprompt.estimators.ridge import PENALTY, PRIOR_LENGTH, fit_ridge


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
    found = fit_ridge(features, targets, prior, extra_weight=0.2)[0](features)
    assert np.allclose(found, expected.predict(points) + start.numpy(), atol=1e-4)


def test_held_out_scores_are_those_of_fitting_again_without_the_row(data):
    features, targets, prior, points, start = (part[:30] for part in data)
    found = fit_ridge(features, targets, prior)[1]
    for row, others in enumerate(~torch.eye(30, dtype=torch.bool)):
        again = linear_model.Ridge(PENALTY, fit_intercept=False)
        again.fit(points[others], (targets - targets.mean(0) - start)[others])
        assert np.allclose(found[row], again.predict(points[row, None])[0] + start[row].numpy(), atol=1e-4)

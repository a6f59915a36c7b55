import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import NearestCentroid

from hf_fewprompt.estimators.discriminant import fit_discriminant, held_out_scores


def clusters(counts, size=6, gap=1.5, seed=0):
    labels = torch.repeat_interleave(torch.tensor(counts))
    noise = torch.randn(len(labels), size, generator=torch.Generator().manual_seed(seed))
    return (noise + gap * torch.eye(size)[labels])[:, None], labels


def centred(scores):
    return scores - scores.mean(1, keepdims=True)


@pytest.mark.parametrize("shrinkage", [0.0, 1.0, 30.0])
def test_it_is_scikit_learns_discriminant_with_a_ridge_on_the_covariance(shrinkage):
    features, labels = clusters([20, 20, 20])
    features = features @ torch.randn(6, 6)
    points = features[:, 0].double().numpy()

    class Ridged:
        def fit(self, rows):
            ridge = shrinkage * points.var(0).sum() / len(points)
            self.covariance_ = np.cov(rows.T, bias=True) + ridge * np.eye(6)

    expected = LinearDiscriminantAnalysis("lsqr", covariance_estimator=Ridged()).fit(points, labels)
    found = fit_discriminant(features, labels, torch.zeros(3, 6), shrinkage=shrinkage)
    assert np.allclose(len(labels) * centred(found(features)), centred(expected.decision_function(points)), atol=2e-3)


def test_with_great_shrinkage_it_picks_the_nearest_mean():
    (features, labels), (unseen, _) = clusters([5, 5, 5]), clusters([30, 30, 30], seed=1)
    found = fit_discriminant(features, labels, torch.zeros(3, 6), shrinkage=1e5)(unseen).argmax(1)
    assert found.tolist() == NearestCentroid().fit(features[:, 0], labels).predict(unseen[:, 0]).tolist()


def test_a_label_with_two_rows_is_recalled_as_well_as_one_with_thirty():
    unseen, truth = clusters([200, 200], size=200, gap=4, seed=99)
    fits = [fit_discriminant(*clusters([30, 2], 200, 4, seed), torch.zeros(2, 200)) for seed in range(10)]
    is_right = torch.stack([found(unseen).argmax(1) == truth for found in fits]).float()
    common, rare = (is_right[:, truth == label].mean() for label in (0, 1))
    assert rare > 0.7
    assert abs(common - rare) < 0.15


def test_the_prior_decides_for_few_rows_and_gives_way_to_many():
    unseen, truth = clusters([100, 100], seed=5, gap=3)
    misleading = torch.eye(6)[[1, 0]]
    few, many = (fit_discriminant(*clusters([count, count], gap=3), misleading) for count in (1, 30))
    assert (few(unseen).argmax(1) == truth).float().mean() < 0.5
    assert (many(unseen).argmax(1) == truth).float().mean() > 0.9


@given(st.floats(0.01, 100), st.floats(-10, 10), st.floats(0.01, 100))
def test_the_units_of_the_features_and_of_the_prior_do_not_matter(factor, shift, prior_factor):
    (features, labels), prior = clusters([4, 7, 2]), torch.eye(6)[:3]
    moved = factor * (features + shift)
    found = fit_discriminant(moved, labels, prior_factor * prior)(moved)
    assert torch.allclose(centred(found), centred(fit_discriminant(features, labels, prior)(features)), atol=1e-3)


def test_guesses_with_no_weight_move_no_mean():
    (features, labels), prior = clusters([5, 5]), torch.zeros(2, 6)
    guessed = fit_discriminant(features.repeat(2, 1, 1), torch.cat([labels, 1 - labels]), prior, torch.zeros(10))
    assert torch.allclose(guessed(features), fit_discriminant(features, labels, prior)(features), atol=1e-5)


def test_held_out_scores_know_nothing_of_their_own_rows():
    features, labels = clusters([40, 40], size=300, gap=0)
    prior, folds = torch.zeros(2, 300), torch.arange(80) % 8
    assert (fit_discriminant(features, labels, prior)(features).argmax(1) == labels).all()
    assert 0.3 < (held_out_scores(features, labels, prior, folds).argmax(1) == labels).float().mean() < 0.7

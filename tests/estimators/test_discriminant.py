import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import NearestCentroid

from hf_fewprompt.estimators import discriminant
from hf_fewprompt.estimators.discriminant import Discriminant, fit_soft_discriminant


def fit_discriminant(*arguments, **options):
    return Discriminant(*arguments, **options).head


def clusters(counts, size=6, gap=1.5, seed=0):
    labels = torch.repeat_interleave(torch.tensor(counts))
    noise = torch.randn(len(labels), size, generator=torch.Generator().manual_seed(seed))
    return (noise + gap * torch.eye(size)[labels])[:, None], labels


def centred(scores):
    return scores - scores.mean(1, keepdims=True)


@pytest.mark.parametrize(("shrinkage", "size"), [(1e-4, 6), (1.0, 6), (30.0, 6), (1.0, 100)])
def test_it_is_scikit_learns_discriminant_with_a_ridge_on_the_covariance(shrinkage, size):
    features, labels = clusters([20, 20, 20], size)
    features = features @ torch.randn(size, size)
    points = features[:, 0].double().numpy()

    class Ridged:
        def fit(self, rows):
            ridge = shrinkage * points.var(0).sum() / len(points)
            self.covariance_ = np.cov(rows.T, bias=True) + ridge * np.eye(size)

    expected = LinearDiscriminantAnalysis("lsqr", covariance_estimator=Ridged()).fit(points, labels)
    found = fit_discriminant(features, labels, torch.zeros(3, size), shrinkage=shrinkage)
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
    fitted = Discriminant(features, labels, torch.zeros(2, 300))
    assert (fitted.head(features).argmax(1) == labels).all()
    assert 0.3 < (fitted.leave_one_out().argmax(1) == labels).float().mean() < 0.7


@pytest.mark.parametrize("size", [5, 50])
def test_the_closed_form_is_the_distance_to_each_mean_without_the_row(size):
    features, labels = clusters([6, 3, 9, 1], size)
    fitted, points = Discriminant(features, labels, torch.zeros(4, size)), features[:, 0].double().numpy()
    points, expected = points / np.sqrt(points.var(0).sum()), []
    for row, point in enumerate(points):
        others, known = np.delete(points, row, 0), np.delete(labels.numpy(), row)
        counts = np.bincount(known, minlength=4)
        means = np.array([others[known == label].mean(0) for label in np.unique(known)])
        means = np.vstack([means, means.mean(0)])[:4]  # With no row and no prior, a label lies at the centre.
        precision = np.linalg.inv((others - means[known]).T @ (others - means[known]) + np.eye(size))
        excess = float(fitted.variance) * counts / counts.clip(min=1) ** 2
        expected.append((excess - ((point - means) @ precision * (point - means)).sum(1)) / 2)
    assert np.allclose(fitted.leave_one_out(), centred(np.array(expected)), atol=1e-4)


def test_a_rows_views_count_as_parts_of_one_row():
    (first, labels), (second, _) = clusters([5, 5]), clusters([5, 5], seed=1)
    views = fit_discriminant(torch.cat([first, second], 1), labels, torch.zeros(2, 6))
    halves = fit_discriminant(torch.cat([first, second]), labels.repeat(2), torch.zeros(2, 6), torch.full((20,), 0.5))
    assert torch.allclose(centred(views(first)), centred(halves(first)), atol=1e-5)


def test_sure_guesses_give_scikit_learns_discriminant(monkeypatch):
    monkeypatch.setattr(discriminant, "SOFT_SHRINKAGE", 0.0)
    features, labels = clusters([20, 20, 20])
    found = fit_soft_discriminant(features, torch.eye(3)[labels])(features).softmax(1)
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(features[:, 0], labels).predict_proba(features[:, 0])
    assert np.allclose(found, expected, atol=1e-3)

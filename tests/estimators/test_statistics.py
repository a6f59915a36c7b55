import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import cosine_distances

from hf_fewprompt.estimators import probe as ridge
from hf_fewprompt.estimators.calibration import bias_for_mix, fit_correction
from hf_fewprompt.estimators.neighbours import nearest_rows, smoothed
from hf_fewprompt.evaluation.metrics import calibration_error, classification_scores
from hf_fewprompt.evaluation.report import wilson_interval


def gaussian_logits(positives, negatives):
    """Exact log-odds for two unit Gaussians at ±1.5, under an even mix."""
    labels = torch.tensor([1] * positives + [0] * negatives)
    values = torch.randn(len(labels)) + 3 * labels - 1.5
    return torch.stack([-1.5 * values, 1.5 * values], 1), labels


def test_held_out_scores_match_refitting_without_each_row(monkeypatch):
    monkeypatch.setattr(ridge, "RIDGE_PENALTIES", (2.0,))
    features, targets, weights = torch.randn(9, 5), torch.eye(3).repeat(3, 1), torch.rand(9) + 0.5

    def refitted(rows):
        return Ridge(2.0, fit_intercept=False).fit(features[rows], targets[rows] - 1 / 3, weights[rows].numpy())

    expected = np.concatenate([refitted(np.arange(9) != row).predict(features[[row]]) for row in range(9)])
    size, probe = np.sqrt(np.mean(expected**2)), ridge.ridge_probe(features, targets, weights)
    assert np.allclose(probe.held_out, expected / size, atol=1e-4)
    assert np.allclose(probe.weight, refitted(slice(None)).coef_ / size, atol=1e-4)


def test_a_probe_is_trusted_for_signal_and_not_for_noise():
    labels = torch.arange(30) % 2

    def votes(features):
        features = torch.nn.functional.normalize(features - features.mean(0))
        return (features @ ridge.added_probe(features, labels, torch.zeros(30, 2)).T).std()

    assert np.median([votes(torch.randn(30, 64)) for _ in range(9)]) < 0.5
    assert votes(torch.randn(30, 64) + 2 * labels[:, None]) > 1


def test_a_known_mix_also_removes_the_models_lean():
    logits = gaussian_logits(3200, 800)[0] + torch.tensor([2.0, 0.0])
    assert bias_for_mix(torch.tensor([0.2, 0.8]), logits).diff().item() == pytest.approx(2, abs=0.2)


def test_the_temperature_undoes_overconfidence():
    logits, labels = gaussian_logits(2000, 2000)
    assert fit_correction(4 * logits, labels, False).factor == pytest.approx(0.25, abs=0.03)


def test_rows_in_the_natural_mix_set_the_biases_as_a_weighted_logistic_regression_does():
    logits, labels = gaussian_logits(3600, 400)
    leaning = 2 * logits + torch.tensor([0.0, 1.0])
    weights = (1 / np.bincount(labels.numpy()))[labels.numpy()] ** 0.3
    expected = LogisticRegression(C=1e6).fit(leaning.diff().numpy(), labels.numpy(), weights)
    found = fit_correction(leaning, labels, is_natural_mix=True)
    assert found.factor == pytest.approx(expected.coef_.item(), abs=0.01)
    assert found.bias.diff().item() == pytest.approx(expected.intercept_.item(), abs=0.03)
    assert not fit_correction(leaning, labels, is_natural_mix=False).bias.any()


def test_neighbours_match_scikit_learns():
    spaces = [np.random.default_rng(seed).normal(size=(1100, 1, 5)).astype("float32") for seed in range(2)]
    distances = sum(cosine_distances(space[:, 0] - space.mean((0, 1))) for space in spaces)
    found = nearest_rows(map(torch.from_numpy, spaces), rows_per_label=30)
    assert (found.numpy() == distances.argsort(1)[:, :4]).mean() > 0.999
    chances = torch.from_numpy(spaces[0][:, 0])
    assert torch.allclose(smoothed(chances, found), chances[found].mean(1), atol=1e-6)


def test_scores_match_a_count_by_hand():
    scores = classification_scores([0, 0, 1, 1], [0, 0, 0, 1])
    assert scores == pytest.approx(
        {"accuracy": 3 / 4, "macro_f1": (4 / 5 + 2 / 3) / 2, "weighted_f1": (12 / 5 + 2 / 3) / 4}
    )
    probabilities = np.array([[0.95, 0.05], [0.95, 0.05], [0.35, 0.65], [0.35, 0.65]])
    assert calibration_error(probabilities.max(1), probabilities.argmax(1) == [0, 0, 0, 1]) == pytest.approx(
        (0.05 + 0.15) / 2
    )


@given(st.integers(0, 50), st.integers(1, 50))
def test_intervals_match_scipys(right, wrong):
    expected = binomtest(right, right + wrong).proportion_ci(method="wilson")
    assert wilson_interval(right, right + wrong) == pytest.approx(list(expected), abs=1e-3)

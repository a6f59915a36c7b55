import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch.nn.functional import normalize, one_hot

from hf_fewprompt.training.calibration import estimate_class_mix, matching_calibration
from hf_fewprompt.training.discriminants import clarity, co_trained, discriminant
from hf_fewprompt.training.self_training import most_confident, with_words_dropped


def clusters(count, gap, mixing):
    labels = torch.arange(count) % 2
    points = torch.randn(count, len(mixing))
    points[:, 0] += gap * (labels - 0.5)
    return points @ mixing, labels


def test_with_right_guesses_the_discriminant_is_fishers():
    points, labels = clusters(400, 2.0, torch.randn(5, 5))
    points -= points.mean(0)
    found = discriminant(points, one_hot(labels), points, labels, shrinkage=0.0)
    expected = torch.tensor(LinearDiscriminantAnalysis().fit(points, labels).coef_[0]).float()
    assert torch.allclose(normalize(found[1] - found[0], dim=0), normalize(expected, dim=0), atol=1e-3)
    assert (points @ found.T).square().mean() == pytest.approx(1, abs=1e-4)


def test_a_label_that_no_row_is_guessed_to_have_keeps_its_examples_direction():
    (pool, _), (known, labels) = (clusters(count, 6.0, torch.eye(4)) for count in (200, 20))
    found = discriminant(pool, one_hot(torch.zeros(200).long(), 2), known, labels, shrinkage=0.1)
    margins = known @ (found[1] - found[0])
    assert margins[labels == 1].mean() > margins[labels == 0].mean() + margins.std()


@pytest.mark.parametrize("gap", [0.0, 3.0])
def test_co_training_gives_photos_a_vote_only_if_they_agree_with_the_texts(gap):
    (pool, truth), (known, labels), (unseen, answers) = (clusters(n, gap, torch.eye(32)) for n in (400, 12, 200))
    guesses = (one_hot(truth) + torch.randn(400, 2) / 2).softmax(-1)
    probe = co_trained(torch.zeros(2, 32), normalize(pool), guesses, normalize(known), labels, text_clarity=0.4)
    votes = normalize(unseen) @ probe.T
    if gap:
        assert (votes.argmax(1) == answers).float().mean() > 0.85
        assert votes.std() > 0.3
    else:
        assert votes.std() < 0.05


def test_clarity_runs_from_chance_to_certainty_and_counts_labels_alike():
    labels = torch.tensor([0, 0, 0, 1])
    assert clarity(torch.zeros(4, 2), labels) == pytest.approx(0, abs=1e-6)
    assert clarity(50.0 * one_hot(labels), labels) == pytest.approx(1)
    assert clarity(50.0 * one_hot(torch.zeros(4).long(), 2), labels) == pytest.approx(0, abs=1e-6)


@given(st.floats(0.2, 8), st.floats(-5, 5), st.integers(2, 6))
def test_matching_undoes_any_change_of_temperature_and_lean(factor, lean, labels):
    target = torch.randn(80, labels, generator=torch.Generator().manual_seed(0))
    changed = factor * target + lean * torch.arange(labels)
    scale, offset = matching_calibration(changed, target)
    assert torch.allclose((scale * changed + offset).softmax(-1), target.softmax(-1), atol=0.01)


def test_matching_keeps_a_new_ranking_with_the_old_shares_and_sureness():
    target, other = torch.randn(600, 3) + torch.tensor([1.0, 0, -0.5]), torch.randn(600, 3).exp()
    scale, offset = matching_calibration(other, target)
    found, wanted = (scale * other + offset).softmax(-1).max(1), target.softmax(-1).max(1)
    assert np.allclose(found.indices.bincount() / 600, wanted.indices.bincount() / 600, atol=0.04)
    assert abs(found.values.mean() - wanted.values.mean()) < 0.01


def test_where_the_examples_tell_nothing_the_mix_is_halfway_to_the_hunch():
    mix = estimate_class_mix(torch.zeros(100, 2), torch.zeros(8, 2), torch.arange(8) % 2, torch.tensor([0.9, 0.1]))
    assert mix[0] == pytest.approx(3 / 4, abs=1e-3)


def test_the_surest_rows_are_taken_from_each_label():
    margins = torch.tensor([9.0, 8.0, 7.0, 6.0, -1.0, -2.0])
    assert most_confident(torch.stack([margins, -margins], 1), 0.5) == [0, 1, 5]


@given(st.text("ab 好差。\n", min_size=1).filter(str.strip), st.randoms(use_true_random=False))
def test_dropping_words_leaves_some_and_invents_none(text, chooser):
    rest = iter(text)
    assert (kept := with_words_dropped(text, chooser)).strip()
    assert all(character in rest for character in kept)


def test_chinese_is_dropped_by_character():
    text, chooser = "这个手机的屏幕很清晰电池也不错" * 10, random.Random(0)
    assert 0.8 < len(with_words_dropped(text, chooser)) / len(text) < 1

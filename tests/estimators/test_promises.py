"""The threshold for review, the intervals for shares, and the test for random rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmarks.intervals import judged, simulated
from hf_fewprompt.estimators import selective
from hf_fewprompt.estimators.intervals import Sums, powered_intervals, wilson_interval


def answers(rows, generator, labels=3):
    """Calibrated probabilities, and true labels drawn from them."""
    chances = generator.dirichlet([0.3] * (labels - 1) + [0.05], rows)
    return chances, (chances.cumsum(1) > generator.random((rows, 1))).argmax(1)


def test_wilsons_interval_is_scipys():
    assert wilson_interval(7, 20) == pytest.approx(
        tuple(stats.binomtest(7, 20).proportion_ci(method="wilson")), abs=1e-4
    )


def test_a_model_that_is_just_short_of_the_promise_passes_a_tenth_of_the_time():
    generator = np.random.default_rng(0)
    passes = [selective.widest_threshold(generator.random(200), generator.random(200) < 0.9, 0.9) for _ in range(2000)]
    assert 0.06 <= np.mean([threshold is not None for threshold in passes]) <= 0.115


def test_the_promise_holds_and_accepts_most_of_what_it_could():
    generator = np.random.default_rng(0)
    chances, truth = answers(20_000, generator)
    confidence, is_right = chances.max(1), chances.argmax(1) == truth
    draws = (generator.choice(len(truth), 300) for _ in range(200))
    accepted = [
        confidence >= (selective.widest_threshold(confidence[rows], is_right[rows], 0.9) or 2) for rows in draws
    ]
    assert np.mean([not rows.any() or is_right[rows].mean() >= 0.9 for rows in accepted]) >= 0.9
    assert np.mean(accepted) > 0.55


def test_rows_of_equal_confidence_are_accepted_together_and_those_at_zero_never():
    confidence = np.array([0.9] * 100 + [0.6] * 100 + [0.0] * 50)
    assert selective.widest_threshold(confidence, np.arange(250) < 150, 0.9) == 0.9
    assert selective.widest_threshold(confidence, np.ones(250, bool), 0.9) == 0.6


def test_the_rows_that_are_advised_would_be_enough():
    confidence = np.linspace(0.5, 1, 20)
    needed = selective.rows_needed(confidence, np.ones(20, bool), 0.95)
    assert np.log(0.1) / np.log(0.95) <= needed <= 55
    assert selective.widest_threshold(np.linspace(0.5, 1, needed), np.ones(needed, bool), 0.95) == 0.5
    assert selective.rows_needed(confidence, np.arange(20) % 2 == 0, 0.95) is None


@pytest.mark.parametrize(("rows", "checked"), [(5000, 200), (400, 200), (5000, 25)])
def test_intervals_hold_the_true_share_of_common_and_rare_labels(rows, checked):
    generator = np.random.default_rng(1)
    chances, truth = answers(rows, generator)
    skewed, has_label = chances**2 * [1, 3, 1], np.eye(3)[truth]
    skewed /= skewed.sum(1, keepdims=True)
    draws = (generator.choice(rows, checked, replace=False) for _ in range(400))
    share, low, high = np.array([powered_intervals(Sums.of(skewed, part, has_label[part])) for part in draws]).T
    true = has_label.mean(0)[:, None]
    assert ((low <= true) & (true <= high)).mean(1).min() >= 0.92
    assert share.mean(1) == pytest.approx(true[:, 0], abs=0.015)
    assert (high - low)[0].mean() < 0.9 * np.diff(wilson_interval(true[0, 0] * checked, checked))


@pytest.mark.parametrize(("rows", "checked"), [(100, 20), (100, 10), (1000, 20)])
@pytest.mark.parametrize(("accuracy", "least_confidence"), [(0.7, 1), (0.7, 0.5), (0.95, 0.9)])
def test_intervals_hold_for_a_rare_label_in_a_small_group(rows, checked, accuracy, least_confidence):
    shares = np.array([0.9, 0.07, 0.03])
    found = judged(simulated(rows, checked, shares, accuracy, least_confidence, draws=400))
    assert found["least_covered"] >= 0.94
    assert found["width"] < 1.1 * np.diff([wilson_interval(n, checked) for n in shares * checked]).mean()


@settings(deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 30), st.integers(10, 60), st.integers(0, 200))
def test_shares_add_up_and_agree_with_the_rows_that_are_known(seed, labels, checked, unchecked):
    generator, rows = np.random.default_rng(seed), checked + unchecked
    chances, truth = answers(rows, generator, labels)
    known = np.eye(labels)[truth[:checked]]
    share, low, high = np.array(powered_intervals(Sums.of(chances.round(2), np.arange(checked), known))).T
    assert share.sum() == pytest.approx(1)
    ordered = [known.sum(0) / rows, low, share, high, (known.sum(0) + unchecked) / rows]
    assert (np.diff(ordered, axis=0) >= -1e-9).all()


def test_when_every_row_is_checked_the_shares_are_exact():
    chances, truth = answers(50, np.random.default_rng(0))
    found = powered_intervals(Sums.of(chances, np.arange(50), np.eye(3)[truth]))
    assert np.allclose(found, np.bincount(truth, minlength=3)[:, None] / 50)


def test_the_estimate_is_that_of_the_authors_own_library():
    ppi = pytest.importorskip("ppi_py")
    chances, truth = answers(200_000, np.random.default_rng(2))
    f, y = chances[:, :1] ** 0.5, (truth[:1000, None] == 0).astype(float)
    sums = Sums.of(f, np.arange(1000), y)
    low, high = ppi.ppi_mean_ci(y[:, 0], f[:1000, 0], f[1000:, 0], alpha=0.05)
    assert powered_intervals(sums)[0] == pytest.approx([*(low + high) / 2, *low, *high], abs=1e-3)


def test_a_model_that_knows_nothing_leaves_jeffreys_interval():
    y, f = np.array([7.0]), np.array([20.0])
    sums = Sums(rows=10**9, f_of_all=np.array([5e8]), checked=40, y=y, f=f, ff=f / 2, yf=y / 2, is_exclusive=False)
    assert powered_intervals(sums)[0] == pytest.approx([7 / 40, *stats.beta(7.5, 33.5).interval(0.95)])


def test_rows_that_were_not_drawn_at_random_are_told_from_those_that_were():
    generator = np.random.default_rng(0)
    chances, _ = answers(3000, generator)
    bands, labels = (chances.max(1) * 200).astype(int), chances.argmax(1)

    def reason(rows):
        sides = np.isin(np.arange(3000), rows), ~np.isin(np.arange(3000), rows)
        return selective.why_not_random(
            *(np.array([np.bincount(v[side], minlength=201) for side in sides]) for v in (bands, labels))
        )

    assert not any(reason(generator.choice(3000, 100, replace=False)) for _ in range(50))
    assert "less sure" in reason(generator.choice(bands.argsort()[:1500], 100))
    assert "more sure" in reason(bands.argsort()[-30:])
    assert "another mix" in reason(np.concatenate([np.flatnonzero(labels == label)[:40] for label in range(3)]))

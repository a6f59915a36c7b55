"""The intervals of `compare` and the test for drift, against slow computations and exact probabilities."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.metrics import accuracy_score, f1_score

from hf_fewprompt.estimators.paired import paired_changes
from hf_fewprompt.estimators.shifts import Sample, mean_shifts


def changes(truth, old, new, texts=None):
    cells = np.dstack([truth, old, new]).astype(int)
    marked = np.nonzero(cells.any(2))
    texts = np.arange(len(truth)) if texts is None else texts
    return paired_changes(texts, np.column_stack([*marked, cells[marked]]), truth.shape[1])


def flat(found):
    return np.array([found.accuracy, found.micro_f1, found.macro_f1, *found.labels])


def answers(seed, rows, several):
    generator = np.random.default_rng(seed)
    if several:
        truth = generator.random((rows, 4)) < [0.5, 0.3, 0.2, 0.05]
        return [truth, *(truth ^ (generator.random(truth.shape) < wrong) for wrong in (0.2, 0.1))]
    truth = generator.choice(4, rows, p=[0.5, 0.3, 0.15, 0.05])
    said = (np.where(generator.random(rows) < wrong, generator.integers(4, size=rows), truth) for wrong in (0.4, 0.2))
    return [np.eye(4, dtype=bool)[ids] for ids in (truth, *said)]


def scores(truth, said):
    by_label = f1_score(truth, said, average=None, zero_division=0)
    micro = f1_score(truth, said, average="micro", zero_division=0)
    return np.array([accuracy_score(truth, said), micro, by_label[(truth | said).any(0)].mean(), *by_label])


@pytest.mark.parametrize("several", [False, True])
def test_the_intervals_are_a_jackknife_of_scikit_learns_scores_with_two_imagined_rows(several):
    truth, old, new = answers(1, 24, several)
    texts = np.arange(24) // 2

    def gain(truth, old, new):
        return scores(truth, new) - scores(truth, old)

    def with_win(label, side, loses_with):
        """Two rows, since that is what a text has here."""
        parts = [truth, old, new]
        added = [np.eye(4, dtype=bool)[label] if part in (0, side) else loses_with for part in range(3)]
        return gain(*(np.vstack([part, row, row]) for part, row in zip(parts, added, strict=True))) - whole

    whole, nothing = gain(truth, old, new), np.zeros(4, bool)
    variance = sum((gain(*(part[texts != text] for part in (truth, old, new))) - whole) ** 2 for text in range(12))
    imagined = np.array([sum(with_win(label, side, nothing) ** 2 for side in (1, 2)) for label in range(4)])
    variance += [*imagined[0, :2], imagined[:, 2].mean(), *np.diag(imagined[:, 3:])]
    reach = stats.t.isf([0.025] * 3 + [0.025 / 4] * 4, 11) * np.sqrt(variance)
    expected = [scores(truth, old), scores(truth, new), (whole - reach).clip(-1), (whole + reach).clip(max=1)]
    assert flat(changes(truth, old, new, texts)) == pytest.approx(np.transpose(expected))


@given(st.integers(0, 99), st.integers(1, 40), st.booleans())
def test_swapping_the_models_mirrors_the_intervals_and_copying_the_file_changes_nothing(seed, rows, several):
    truth, old, new = answers(seed, rows, several)
    found = flat(changes(truth, old, new))
    assert flat(changes(truth, new, old)) == pytest.approx(found[:, [1, 0, 3, 2]] * [1, 1, -1, -1])
    copies = np.tile(np.arange(rows), 7)
    assert flat(changes(truth[copies], old[copies], new[copies], copies)) == pytest.approx(found)


@pytest.mark.parametrize("rows", [10, 30, 1000])
def test_the_interval_for_accuracy_holds_however_seldom_the_models_disagree(rows):
    @functools.cache
    def interval(fixed, broken):
        ids = np.repeat([[0, 1, 0], [0, 0, 1], [0, 0, 0]], [fixed, broken, rows - fixed - broken], 0)
        return changes(*np.eye(2)[ids.T]).accuracy[2:]

    outcomes = [(fixed, broken) for fixed in range(22) for broken in range(9) if fixed + broken <= rows]
    (low, high), counts = np.array([interval(*outcome) for outcome in outcomes]).T, np.array(outcomes)
    counts = np.column_stack([counts, rows - counts.sum(1)])
    for fixed in np.arange(0.1, 7, 0.1) / rows:
        for broken in np.array([0, 0.5, 2]) / rows:
            chances = stats.multinomial.pmf(counts, rows, [fixed, broken, 1 - fixed - broken])
            assert chances[(low <= fixed - broken) & (fixed - broken <= high)].sum() >= 0.93


def shifts(earlier, later, texts=None, risk=0.01):
    texts = texts or (np.arange(len(earlier)), -1 - np.arange(len(later)))
    values = (sparse.csr_array(np.reshape(part, (len(part), -1)).astype(float)) for part in (earlier, later))
    return mean_shifts(*map(Sample, texts, values), risk)


def test_on_large_samples_it_is_the_usual_test_of_two_shares_with_bonferronis_correction():
    earlier, later = np.repeat(np.eye(2), [1000, 9000], 0), np.repeat(np.eye(2), [1150, 8850], 0)
    chi_squared = stats.chi2_contingency([[1000, 9000], [1150, 8850]], correction=False)
    found = shifts(earlier, later, risk=2 * chi_squared.pvalue)
    assert found[0] == pytest.approx([0.1, 0.115, 0, 0.03], abs=1e-4)


@pytest.mark.parametrize(("small", "share"), [(1, 0.02), (5, 0.05), (50, 0.002), (50, 0.1), (50, 0.5)])
def test_a_small_sample_beside_a_large_one_seldom_raises_a_false_alarm(small, share):
    large, counts = np.arange(5000) < 5000 * share, np.arange(small + 1)
    _, _, low, high = np.array([shifts(large, np.arange(small) < count)[0] for count in counts]).T
    assert stats.binom.pmf(counts, small, share)[(low > 0) | (high < 0)].sum() <= 0.01


def test_copies_are_no_evidence_unless_both_samples_have_the_text():
    earlier, later, copies = np.arange(40) < 8, np.arange(40) < 14, np.repeat(np.arange(40), 25)
    once = shifts(earlier, later)
    assert once[0, 2] < 0
    assert shifts(earlier[copies], later[copies], (copies, -1 - copies)) == pytest.approx(once)
    common = shifts(earlier[copies], later[copies], (earlier[copies], later[copies]))
    assert common == pytest.approx(shifts(earlier[copies], later[copies]))
    assert common[0, 2] > 0

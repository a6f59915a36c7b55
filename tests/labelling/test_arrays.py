"""The steps on plain vectors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression

from hf_fewprompt.data.label_cells import find_label_reader
from hf_fewprompt.labelling import doubts, groups
from hf_fewprompt.labelling.guessing import fit_guesser, fit_names, guessed
from hf_fewprompt.labelling.naming import distinctive_phrases, names_of
from hf_fewprompt.labelling.picking import Picker
from hf_fewprompt.labelling.vectors import unit

from .conftest import clusters


def one_at_a_time(vectors, targets, names, count):
    picker, start, rows = Picker(vectors), fit_names(names, vectors), []
    for _ in range(count):
        chances = fit_guesser(vectors[rows], targets[rows], names, start=start).probabilities(vectors)
        rows.append(picker.pick(1, vectors[rows], chances, passed=rows, targets=targets[rows])[0].row)
    return targets[rows].sum(0)


@given(st.integers(1, 9), st.integers(0, 12), st.integers(0, 4), st.booleans(), st.booleans(), st.booleans())
def test_picks_are_distinct_and_open_whatever_is_known(rows, count, labelled, is_multi_label, is_named, are_alike):
    vectors, targets, names = clusters([rows, 2, 2], noise=0 if are_alike else 0.5)
    known, names = list(range(len(vectors)))[::-1][:labelled], names * is_named
    start = fit_names(names, vectors, is_multi_label)
    guesser = fit_guesser(vectors[known], targets[known], names, is_multi_label, start=start)
    chances = guesser.probabilities(vectors)
    assert np.isfinite(chances).all()
    assert guesser.held_out.shape == (labelled, 3)
    picks = Picker(vectors).pick(count, vectors[known], chances, is_multi_label, known, targets[known])
    assert len({row for row, _ in picks} - set(known)) == len(picks) == min(count, len(vectors) - labelled)


def test_with_no_labels_each_cluster_gets_a_row_and_the_largest_first():
    vectors, targets, _ = clusters([10, 40, 20, 5])
    assert [targets[row].argmax() for row, _ in Picker(vectors).pick(4)] == [1, 2, 0, 3]


def test_a_rare_label_is_found():
    """Nine random rows would hold it one time in eleven."""
    assert all(one_at_a_time(*clusters([150, 150, 3], seed), count=9)[2] for seed in range(4))


def test_a_label_that_no_row_has_does_not_take_every_turn():
    assert one_at_a_time(*clusters([30, 30, 30, 0]), count=24)[:3].min() >= 4


def test_close_calls_lie_between_labels_and_are_no_copies_of_each_other():
    vectors, _, names = clusters([20, 20, 20])
    between = (names[[0, 0, 0, 1]] + names[[1, 1, 1, 2]]) / 2
    vectors = np.vstack([vectors, between])
    odds = np.exp(12 * vectors @ names.T)
    picks = Picker(vectors).pick(3, probabilities=odds / odds.sum(1, keepdims=True), is_trained=True)
    assert {reason for _, reason in picks} == {"close call"}
    assert sorted(min(row, 63) // 63 for row, _ in picks if row >= 60) == [0, 1]


def test_having_a_photo_gives_no_label_away():
    texts, targets, names = clusters([12, 12])
    photos = unit(np.ones((24, 8), np.float32)) * targets[:, :1]
    guesser = fit_guesser(np.hstack([texts, photos]), targets, np.pad(names, ((0, 0), (0, 8))), parts=(24, 8))
    with_photo, without = (guesser.probabilities(np.hstack([texts, photo + 0 * photos])) for photo in (photos[0], 0))
    assert with_photo == pytest.approx(without, abs=1e-3)
    assert (guessed(without, False) == targets).all()


def test_held_out_kernel_ridge_equals_refitting_without_each_row():
    vectors, targets, _ = clusters([5, 6])
    points, model = (
        unit(vectors).astype(float),
        KernelRidge(doubts.KERNEL_PENALTY, kernel="rbf", gamma=doubts.KERNEL_SHARPNESS / 2),
    )
    refitted = [model.fit(np.delete(points, n, 0), np.delete(targets, n, 0)).predict(points[[n]])[0] for n in range(11)]
    assert doubts.kernel_ridge_held_out(points, targets) == pytest.approx(np.array(refitted))


@pytest.mark.parametrize("is_multi_label", [False, True])
def test_flipped_labels_are_doubted_and_put_right_in_parts_too(is_multi_label, monkeypatch):
    monkeypatch.setattr(doubts, "KERNEL_ROWS", 40)
    vectors, truth, names = clusters([30, 30, 10])
    given, flipped = truth.copy(), [3, 40, 65]
    given[flipped] = np.roll(truth[flipped], 1, 1)
    found = doubts.find_doubts(vectors, given, 0 * names, is_multi_label)
    assert np.flatnonzero(found.doubt > 0.5).tolist() == flipped
    assert ((found.suggested == truth).all(), found.confused) == (True, [])


def test_tags_that_always_come_together_may_be_one():
    vectors, targets, names = clusters([8, 8, 8])
    assert doubts.find_doubts(vectors, targets[:, [0, 1, 2, 1]], names[[0, 1, 2, 1]], True).confused == [(1, 3, 1.0)]


def test_what_a_group_explains_is_the_drop_in_squared_error():
    vectors, targets, _ = clusters([7, 8, 9])
    points, predictors = vectors.astype(float), np.random.default_rng(1).random((24, 3))

    def error(columns):
        return np.square(points - LinearRegression().fit(columns, points).predict(columns)).sum()

    drops = [error(predictors) - error(np.column_stack([predictors, members])) for members in targets.T]
    assert groups.unexplained_by(predictors, points, targets.T) == pytest.approx(drops)


def test_rows_past_the_sample_join_their_group(monkeypatch):
    monkeypatch.setattr(groups, "ROWS_LEARNED", 40)
    monkeypatch.setattr(groups, "ROWS_AT_A_TIME", 16)
    vectors, targets, _ = clusters([20, 50, 30])
    found = groups.find_groups(vectors.astype(np.float16), [""] * 100, 3)
    assert [sorted(group.rows) for group in found] == [np.flatnonzero(targets[:, n]).tolist() for n in (1, 2, 0)]


@pytest.mark.parametrize("is_multi_label", [False, True])
def test_a_category_that_the_model_takes_for_a_known_one_comes_first(is_multi_label):
    vectors, targets, names = clusters([20] * 5)
    vectors[80:] += 0.7 * names[0]
    chances = fit_guesser(vectors[:80:4], targets[:80:4, :4], names[:4], is_multi_label).probabilities(vectors)
    chances[::10] = np.nan
    first, *_ = groups.find_groups(vectors, [""] * 100, 5, chances, is_multi_label)
    assert sorted(first.rows) == list(range(80, 100))


@given(st.lists(st.text("ab, ;的好", max_size=8), min_size=2, max_size=8), st.integers(2, 5), st.booleans())
def test_every_row_is_in_one_group_whose_name_is_one_label(texts, count, are_alike):
    vectors, *_ = clusters([len(texts)], noise=0 if are_alike else 0.5)
    found = groups.find_groups(vectors, texts, count)
    assert sorted(np.concatenate([group.rows for group in found])) == list(range(len(texts)))
    names = [group.name for group in found]
    assert list(map(find_label_reader(names, None), names)) == list(dict.fromkeys(names))


def test_phrases_are_whole_distinctive_and_not_repeated():
    cards = [f"Please help, my credit card was declined at {place}, see https://x.org/pay" for place in "ABC"]
    parcels = [f"Please help, the parcel is late. Parcels {n} don't come" for n in range(3)]
    chinese = ["我的快递还没到", "这个快递太慢了", "快递在哪里"]
    found = distinctive_phrases(cards + parcels, np.repeat([0, 1], 3), 2)
    assert sorted(found[0]) == ["credit card", "declined"]
    assert "parcel" in found[1][0] + found[1][1]
    assert sum("parcel" in phrase for phrase in found[1]) == 1
    assert distinctive_phrases([*chinese, "屏幕坏了", "屏幕很暗"], np.array([0, 0, 0, 1, 1]), 2) == [["快递"], ["屏幕"]]


def test_names_differ_by_more_than_their_order():
    assert names_of([[*"abcd"], [*"cbae"], [*"bca"], []]) == ["a, b, c", "c, b, a, e", "group 3", "group 4"]

"""Rows that are out of scope: the estimator on made-up states, and every kind of tiny model."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from torch.nn import functional

from hf_fewprompt import fit
from hf_fewprompt.estimators import novelty
from hf_fewprompt.hub.locating import shipped_starters
from hf_fewprompt.model.novelty import nearest_distances
from hf_fewprompt.model.task_spec import Rules

from .. import tiny

STRAYS = ["zzz qqq 777 xxx jjj", "屏幕很好，电池很差。"]
CENTRES = 3 * torch.eye(8)


def near(centres, spread):
    return CENTRES[centres, None] + spread * torch.randn(len(centres), 2, 8)


def made_up(labels=(0, 1), spread=0.1, rows=24, unlabeled=None):
    groups = torch.tensor(labels).repeat(rows)[:rows]
    return novelty.States(
        known=near(groups, spread),
        unlabeled=near([], 0) if unlabeled is None else unlabeled,
        generic=near([2, 3, 4] * 30, 0.3),
        strays=near([7] * 30, 0.3),
        members=functional.one_hot(groups, 7).float(),
        folds=torch.arange(rows) % 5,
        is_picked=torch.zeros(rows, dtype=torch.bool),
    )


def is_far(tensors, states):
    distances = nearest_distances(states[:, :1], tensors["means"], tensors["usual"])
    return (distances @ tensors["weight"] + tensors["bias"] > novelty.THRESHOLD)[:, 0]


def test_picked_rows_set_the_limit_only_if_there_is_no_random_sample():
    drawn, odd, none = torch.linspace(0, 1, 20), torch.linspace(5, 9, 20), torch.zeros(0)
    is_odd, limit = torch.arange(40) >= 20, novelty.usual_limit
    assert limit(torch.cat([drawn, odd]), none, is_odd) == limit(drawn, none, is_odd[:20])
    assert limit(odd, drawn, is_odd[20:]) == limit(none, drawn, is_odd[:0])
    assert limit(drawn, none, is_odd[20:]) == pytest.approx(limit(drawn, none, is_odd[:20]) + drawn.std())


def test_distances_are_mahalanobis_under_the_shrunk_covariance():
    states, groups, new = torch.randn(40, 2, 6), torch.arange(40) % 3, torch.randn(5, 2, 6)
    found = nearest_distances(new, *novelty.describe(states, functional.one_hot(groups, 5).float(), 64, {}))
    for depth in range(2):
        means = np.array([states[groups == group, depth].mean(0) for group in range(3)])
        covariance = np.cov(states[:, depth].numpy() - means[groups], rowvar=False)
        inverse = np.linalg.inv(covariance / (novelty.SHRINKAGE * covariance.trace() / 6) + np.eye(6))
        assert np.allclose(found[:, depth], cdist(new[:, depth], means, "mahalanobis", VI=inverse).min(1), atol=1e-4)


def test_the_probe_is_a_ridge_regression_in_which_strays_weigh_half():
    examples, generic, strays = torch.randn(6, 4), torch.randn(3, 4), torch.randn(4, 4) + 1
    points = torch.cat([examples, generic.repeat(2, 1), strays.repeat(3, 1)]).numpy()
    centred, targets = points - points.mean(0), np.repeat([-1, 1], 12)
    covariance = centred.T @ centred / 24
    expected = np.linalg.solve(
        covariance + novelty.SHRINKAGE * points.var(0).mean() * np.eye(4), centred.T @ targets / 24
    )
    weight, bias = novelty.wording_probe(examples, generic, strays)
    assert np.allclose(torch.tensor(points) @ weight[:, 0] + bias, centred @ expected, atol=1e-5)


def test_however_narrow_the_examples_a_row_that_fits_better_than_generic_texts_is_in_scope():
    tensors = novelty.estimate_novelty(made_up(spread=1e-3), 4, True, {})
    assert not is_far(tensors, near([0, 1] * 20, 0.5)).any()
    assert is_far(tensors, near([5, 6] * 20, 0.3)).float().mean() > 0.7


def test_unlabelled_rows_widen_the_scope_but_strays_among_them_do_not():
    shifted, strays = near([5] * 100, 0.2), 3 * near([6] * 20, 0.2)
    assert is_far(novelty.estimate_novelty(made_up(), 4, True, {}), shifted).float().mean() > 0.8
    tensors = novelty.estimate_novelty(made_up(unlabeled=torch.cat([shifted, strays])), 4, True, {})
    assert is_far(tensors, shifted).float().mean() < 0.05
    assert is_far(tensors, strays).all()


@given(st.integers(1, 30), st.floats(1e-3, 1), st.lists(st.integers(0, 6), min_size=1, max_size=3))
def test_what_was_in_scope_stays_so_whatever_rows_are_added(rows, spread, labels):
    earlier, probes = novelty.estimate_novelty(made_up(), 4, True, {}), near(list(range(8)) * 10, 0.5)
    later = novelty.estimate_novelty(made_up(labels, spread, rows), 4, True, earlier)
    assert not (is_far(later, probes) & ~is_far(earlier, probes)).any()
    assert later["wording_bias"] <= earlier["wording_bias"]
    assert all(tensor.isfinite().all() for tensor in later.values())


def test_training_again_and_again_keeps_few_means_and_the_first_labels(monkeypatch):
    monkeypatch.setattr(novelty, "EARLIER_MEANS", 1)
    tensors = novelty.estimate_novelty(made_up(labels=(0, 1)), 4, True, {})
    for _ in range(12):
        tensors = novelty.estimate_novelty(made_up(labels=(5,), rows=3), 4, True, tensors)
    assert tensors["means"].shape[1] == 7 + 1
    assert not is_far(tensors, CENTRES[[0, 1, 5], None]).any()


def flagged(model, texts):
    output = model(**model.processor(texts).to(model.device), output_novelty=True)
    return (output.novelty[:, 0] > 0).tolist()


@pytest.mark.parametrize("kind", ["several labels", "pairs", "aspects", "photos", "names alone"])
def test_every_kind_of_model_flags_strays_and_not_its_own_rows(kind, sentence_backbone, image_text_model):
    rows, options = tiny.rows(24), {"backbone": sentence_backbone, "tuning": "prompt", "precision": "fp32"}
    cells = {
        "several labels": lambda n, row: {"label": [row["label"]] * (n % 3 > 0)},
        "pairs": lambda n, row: {"text_pair": rows[n - 1]["text"]},
        "aspects": lambda n, row: {"aspect": row["text"].split()[0]},
        "photos": lambda n, row: {"image": tiny.photo("red", n), "text": row["text"] * (n > 1)},
        "names alone": lambda n, row: {"label": None},
    }[kind]
    options |= {"photos": {"image_backbone": image_text_model}, "names alone": {"labels": tiny.LABELS}}.get(kind, {})
    train = [row | cells(n, row) for n, row in enumerate(rows)]
    model, new = fit(train, **options), [{**train[5], "text": text, "label": None} for text in STRAYS]
    new = [row | {"text_pair": row["text"]} if kind == "pairs" else row for row in new] + train[:8]
    given = [{role: row[role] for role in model.config.spec.roles} for row in new]
    assert ["?" in str(answer) for answer in model.predict(given, none_label="?")] == [True] * 2 + [False] * 8


def test_scope_is_carried_by_start_from_for_the_same_labels_only(sentence_backbone, tmp_path):
    options, usual = {"tuning": "prompt", "precision": "fp32"}, [row["text"] for row in tiny.rows(20, seed=5)]
    first = fit(tiny.rows(40), backbone=sentence_backbone, output_dir=tmp_path, **options)
    narrow = [{"text": f"sport money {word}", "label": tiny.LABELS[n % 2]} for n, word in enumerate(tiny.WORDS[:4])]
    again = fit(narrow, start_from=tmp_path, **options)
    assert flagged(again, [*STRAYS, *usual]) == flagged(first, [*STRAYS, *usual]) == [True] * 2 + [False] * 20
    renamed = [{**row, "label": {"negative": "sport", "positive": "money"}[row["label"]]} for row in narrow]
    assert not fit(renamed, start_from=tmp_path, **options).config.spec.measures_novelty


def test_the_shipped_starters_have_todays_statistics():
    assert len(shipped_starters()) == 4
    for folder in shipped_starters().values():
        rules = Rules(**json.loads((folder / "config.json").read_bytes())["rules"])
        assert (rules.novelty_depths, rules.novelty_wording_depth) == (
            Rules().novelty_depths,
            Rules().novelty_wording_depth,
        )
        assert (folder / "model.safetensors").stat().st_size < 10e6

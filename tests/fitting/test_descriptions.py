"""Labels that have a name or a description, and no example."""

import json

import numpy as np
import pytest

from hf_fewprompt import FewPromptError, FewPromptModel, fit

from .. import tiny
from .test_fit import accuracy

WORDS = ["hate", "love", "music"]
UNSEEN = tiny.rows(30, WORDS, seed=9)
POOL = [{"text": row["text"]} for row in tiny.rows(60, WORDS, seed=3)]


def test_names_alone_make_a_classifier_and_unlabelled_rows_improve_it(sentence_backbone):
    alone, pooled = (fit(labels=WORDS, backbone=sentence_backbone, unlabeled_file=pool) for pool in (None, POOL))
    assert 0.6 <= accuracy(alone, UNSEEN) <= accuracy(pooled, UNSEEN) == 1
    assert pooled.config.training_summary["unlabeled_rows"] == 60


def test_descriptions_stand_in_for_names_and_suggest_covers_every_label(
    backbone, sentence_backbone, cli, write_jsonl, tmp_path
):
    labels, pool = (
        json.dumps(dict(zip("ABC", WORDS, strict=True))),
        write_jsonl([{"Remark": row["text"]} for row in POOL]),
    )
    models = ["--backbone", backbone(), "--sentence-backbone", sentence_backbone]
    trained = cli(
        "train",
        "--labels",
        labels,
        "--unlabeled-file",
        pool,
        "--text-column",
        "Remark",
        *models,
        "--output-dir",
        tmp_path / "model",
    )
    assert "0 labelled, 60 unlabelled" in trained.out
    assert accuracy(FewPromptModel.from_pretrained(tmp_path / "model"), tiny.rows(30, "ABC", seed=9)) >= 0.9
    assert "| `B` |" in (tmp_path / "model" / "README.md").read_text()
    picked = cli("suggest", tmp_path / "model", pool, "--count", 6).rows()
    assert sorted(row["Remark"].split()[-1] for row in picked) == sorted(WORDS * 2)


def test_a_listed_label_needs_no_example(sentence_backbone):
    model = fit(tiny.rows(16, WORDS[:2]), labels=WORDS, backbone=sentence_backbone)
    assert model.config.labels == WORDS
    assert accuracy(model, UNSEEN) >= 0.9


def test_descriptions_help_beside_examples(sentence_backbone):
    rows = [
        {"text": text, "label": label} for text, label in zip(["the film", "the book", "the food"], "ABC", strict=True)
    ]
    options, unseen = {"backbone": sentence_backbone, "tuning": "prompt"}, tiny.rows(30, "ABC", seed=9)
    described = fit(rows, labels=dict(zip("ABC", WORDS, strict=True)), **options)
    assert accuracy(described, unseen) > accuracy(fit(rows, **options), unseen) + 0.2


def test_grades_take_the_starter_as_it_is(backbone, starters, trained):
    model = fit(labels=["positive", "negative"], backbone=backbone())
    expected = FewPromptModel.from_pretrained(trained).predict_proba(UNSEEN, precision="fp32")
    assert np.allclose(model.predict_proba(UNSEEN, precision="fp32"), expected, atol=1e-4)


def test_several_labels_from_names_alone(sentence_backbone):
    model = fit([*POOL], labels=WORDS, multi_label=True, backbone=sentence_backbone)
    assert model.predict(["love love the film", "love love music music"]) == [["love"], ["love", "music"]]


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (None, {}, "or the names of the labels with --labels"),
        (None, {"labels": "love, hate"}, "not a string"),
        (None, {"labels": ["love"]}, "from 2 to 1,000"),
        (None, {"labels": ["love", "Love "]}, "one that repeats"),
        (None, {"labels": {"love": "x" * 2000, "hate": ""}}, "past the limit"),
        (None, {"labels": ["love", "cat_7"]}, "Nothing says what 'cat_7' means"),
        (None, {"labels": WORDS, "epochs": 3}, "no examples does not support 'epochs'"),
        (None, {"labels": WORDS, "text_column": "Body"}, "does not support 'text column'"),
        (None, {"labels": WORDS, "cross_validate": 3}, "Cross-validation needs"),
        (UNSEEN, {"labels": WORDS[:2]}, "row 3: 'music' is not among the labels"),
    ],
)
def test_a_wrong_list_is_refused_by_cause(rows, options, cause):
    with pytest.raises(FewPromptError, match=cause):
        fit(rows, **options)

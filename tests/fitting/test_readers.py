"""`fit` with a sentence reader, with a starter, and with labels that are ratings."""

import json
import random

import numpy as np
import pytest
import torch

from hf_fewprompt import FewPromptError, FewPromptModel, fit
from hf_fewprompt.estimators import calibration
from hf_fewprompt.fitting import calibrating, cross_validation
from hf_fewprompt.tasks.grades import grade_positions, rating_direction

from .. import tiny
from .test_fit import UNSEEN, accuracy


@pytest.fixture
def default_fit(backbone, sentence_backbone):
    return lambda rows, **options: fit(
        rows, **{"backbone": backbone(), "sentence_backbone": sentence_backbone, "precision": "fp32", **options}
    )


def graded(count, labels, seed=0):
    """Three grades: the middle one has neither "hate" nor "love"."""
    chance, words = random.Random(seed), ["hate hate", "hate love", "love love"]
    fillers = ["the", "film", "book", "phone", "food"]
    return [
        {"text": " ".join([*chance.choices(fillers, k=2), words[n % 3]]), "label": labels[n % 3]} for n in range(count)
    ]


@pytest.fixture(scope="module")
def knows_grades(quick_fit):
    return quick_fit(graded(60, ["negative", "neutral", "positive"], seed=7), epochs=20)


@pytest.fixture
def graded_starter(knows_grades, ship_starter):
    """Unlike the usual tiny starter, it has seen a middle grade."""
    ship_starter(knows_grades)


def test_both_readers_learn_and_share_the_weight(default_fit):
    model = default_fit(tiny.rows(32), start_from="none")
    shares = model.config.training_summary["weights"]
    assert shares.keys() == {"sentence", "prompt", "names"}
    assert sum(shares.values()) == pytest.approx(1, abs=0.01)
    batch = model.processor([row["text"] for row in UNSEEN]).to(model.device)
    for reader in model.readers:
        answers = model(**batch, reader=reader).logits.argmax(1).tolist()
        assert np.mean([tiny.LABELS[a] == row["label"] for a, row in zip(answers, UNSEEN, strict=True)]) >= 0.85


def test_a_named_backbone_is_the_only_text_model(backbone, sentence_backbone):
    for name, reader in ((backbone(), "prompt"), (sentence_backbone, "sentence")):
        model = fit(tiny.rows(32), backbone=name, tuning="prompt")
        assert list(model.readers) == [reader]
        assert accuracy(model, UNSEEN) >= 0.85


@pytest.mark.parametrize(
    "option", [{"template": "{text} {mask}"}, {"method": "pet"}, {"label_words": {"negative": "a"}}]
)
def test_a_sentence_encoder_alone_refuses_what_needs_a_prompt(sentence_backbone, option):
    with pytest.raises(FewPromptError, match=next(iter(option))):
        fit(tiny.rows(), backbone=sentence_backbone, **option)


def test_a_papers_method_refuses_a_sentence_reader(default_fit):
    with pytest.raises(FewPromptError, match="no sentence_backbone"):
        default_fit(tiny.rows(), method="aprd")


def test_the_sentence_encoder_trains_unless_only_the_prompt_may(sentence_backbone):
    model = fit(tiny.rows(32), backbone=sentence_backbone)
    assert all(weight.any() for name, weight in model.sentence_model.named_parameters() if "lora_B" in name)
    assert accuracy(model, UNSEEN) >= 0.9
    assert fit(tiny.rows(), backbone=sentence_backbone, tuning="prompt").config.lora_rank == 0


def test_naming_the_defaults_changes_nothing(default_fit, starters):
    defaults = {"tuning": "lora", "method": "auto", "batch_size": 8, "prompt_learning_rate": 3e-4, "rdrop_alpha": 0.0}
    silent, named = (default_fit(tiny.rows(16), device="cpu", **options) for options in ({}, defaults))
    assert silent.config.training_summary["started_from"] == "tiny-en"
    assert np.array_equal(silent.predict_proba(UNSEEN), named.predict_proba(UNSEEN))


def test_folds_follow_the_recipe_of_the_saved_model(default_fit, starters, monkeypatch):
    recipes, learn = [], cross_validation.learn
    monkeypatch.setattr(cross_validation, "learn", lambda task, recipe: recipes.append(recipe) or learn(task, recipe))
    saved = default_fit(tiny.rows(110), cross_validate=2).config.training_summary["recipe"]
    assert [recipe.prompt.epochs for recipe in recipes] == [saved["prompt reader's epochs"]] * 2
    assert saved["prompt reader's epochs"] > 0


def test_no_epochs_keep_a_checkpoints_calibration_and_prior(default_fit, tmp_path):
    first = default_fit(tiny.rows(), class_prior={"negative": 9, "positive": 1}, output_dir=tmp_path, tuning="prompt")
    again = fit(tiny.rows(4, tiny.LABELS[::-1]), start_from=tmp_path, epochs=0)
    assert np.allclose(*(model.predict_proba(UNSEEN, precision="fp32") for model in (first, again)), atol=1e-4)


def test_a_two_reader_checkpoint_trains_on_with_a_new_label(default_fit, tmp_path):
    default_fit(tiny.rows(24), output_dir=tmp_path, tuning="prompt")
    labels = [*tiny.LABELS, "music"]
    further = fit(tiny.rows(36, labels), start_from=tmp_path, epochs=2)
    assert list(further.readers) == ["sentence", "prompt"]
    assert accuracy(further, tiny.rows(21, labels, seed=9)) >= 0.85
    assert list(fit(tiny.rows(), start_from=tmp_path, sentence_backbone="none", epochs=1).readers) == ["prompt"]


def test_validation_rows_leave_a_class_prior_as_given(default_fit, caplog):
    rows = tiny.rows(16)
    model = default_fit(rows, class_prior={"negative": 9, "positive": 1}, eval_file=rows[:3], tuning="prompt")
    assert model.calibration.log_prior.exp().tolist() == pytest.approx([0.9, 0.1])
    assert not model.calibration.bias.any()
    assert "shares 3 of its 3 rows with the training rows" in caplog.text


def undecided(positive, negative, **cells):
    """Rows whose texts say nothing, so that only a bias can tell their labels."""
    labels = ["positive"] * positive + ["negative"] * negative
    return [{"text": f"the book {'phone ' * (n % 7)}{n}", "label": label, **cells} for n, label in enumerate(labels)]


def test_validation_rows_set_the_biases_unless_they_were_picked(quick_fit):
    def lean(rows):
        return quick_fit(tiny.rows(), epochs=0, eval_file=rows).calibration.bias.diff().item()

    assert lean(undecided(54, 6)) > lean(undecided(6, 54)) + 2
    assert lean(undecided(54, 6, picked_as="close call")) == 0


def test_a_validation_row_is_scored_with_a_calibration_that_it_did_not_set(quick_fit, monkeypatch):
    def by_heart(logits, targets, *others):
        sizes.append(len(targets))
        return calibration.Correction(0.0, torch.bincount(targets, minlength=2).float())

    sizes = []
    monkeypatch.setattr(calibrating, "fit_correction", by_heart)
    model = quick_fit(tiny.rows(), epochs=0, eval_file=undecided(1, 1))
    assert (sizes, model.fit_reports.validation.scores["accuracy"]) == ([1, 1, 2], 0)


def test_the_clock_has_no_say(default_fit, monkeypatch):
    pool = [{"text": row["text"]} for row in tiny.rows(60, seed=3)]
    options = {"unlabeled_file": pool, "device": "cpu", "epochs": 1}
    quick = default_fit(tiny.rows(), **options)
    hours = iter(range(0, 10**12, 3600))
    monkeypatch.setattr("time.monotonic", lambda: next(hours))
    assert np.array_equal(default_fit(tiny.rows(), **options).predict_proba(UNSEEN), quick.predict_proba(UNSEEN))


def test_two_examples_of_a_label_among_thirty_others_are_enough(default_fit):
    rows = [row for index, row in enumerate(tiny.rows(60)) if row["label"] == "negative" or index < 4]
    model = default_fit(rows, start_from="none")
    assert not any(weight.any() for name, weight in model.named_parameters() if "lora_B" in name)
    assert accuracy(model, [row for row in UNSEEN if row["label"] == "positive"]) >= 0.8


def test_examples_that_agree_with_a_starter_leave_it_in_charge(default_fit, starters):
    shares = default_fit(tiny.rows(8, seed=5)).config.training_summary["weights"]
    assert max(shares, key=shares.get) == "checkpoint"


def test_labels_that_only_sound_like_sentiment_are_learned_from_the_examples(default_fit, starters):
    def leads(count, seed):
        rows = enumerate(tiny.rows(count, seed=seed))
        kinds = [("money money money", "good"), ("music music music", "bad")]
        return [{"text": f"{kinds[n // 2 % 2][0]} {row['text']}", "label": kinds[n // 2 % 2][1]} for n, row in rows]

    model = default_fit(leads(32, 0))
    assert model.config.training_summary["weights"].get("checkpoint", 0) < 0.1
    assert accuracy(model, leads(20, 9)) >= 0.9


@pytest.mark.parametrize(("labels", "worst"), [([1, 3, 5], "1"), ([3, 2, 1], "3"), ([0, 2, 1], None)])
def test_the_examples_show_whether_numbers_are_ratings_and_which_way(default_fit, graded_starter, labels, worst):
    model = default_fit(graded(30, labels), tuning="prompt")
    assert {meaning: label for label, meaning in model.config.label_map.items()}.get("negative") == worst
    assert accuracy(model, graded(21, labels, seed=9)) >= 0.85


def test_reports_on_grades_give_the_mean_error_in_grades(default_fit, graded_starter, cli, write_jsonl, tmp_path):
    model = default_fit(graded(30, [1, 3, 5]), tuning="prompt", output_dir=tmp_path / "model")
    rows = graded(12, [5, 3, 1], seed=4)
    expected = np.mean([abs(answer - row["label"]) for answer, row in zip(model.predict(rows), rows, strict=True)])
    report = json.loads(cli("evaluate", tmp_path / "model", write_jsonl(rows), "--json", "--precision", "fp32").out)
    assert report["mean_grade_error"] == pytest.approx(expected)
    assert expected > 2


def test_grades_stand_at_their_numbers_or_ranks():
    assert grade_positions(["terrible", "bad", "good", "great"], {}) == [0, 1, 2, 3]
    assert grade_positions(["0", "1", "2"], {"0": "negative", "1": "positive", "2": "neutral"}) == [0, 2, 1]
    assert grade_positions(["1", "2", "3"], {}) is None


def test_a_few_rows_cannot_show_a_direction():
    assert rating_direction(np.array([0.1, 0.2, 0.8, 0.9]), np.array([0, 0, 1, 1])) == 0
    assert rating_direction(np.zeros(30), np.arange(30) % 3) == 0


def test_one_example_of_each_label_makes_a_model(default_fit):
    model = default_fit(tiny.rows(3, ["sport", "money", "music"]), tuning="prompt")
    assert torch.isfinite(tiny.logits(model, ["love", ""])).all()
    assert isinstance(model, FewPromptModel)

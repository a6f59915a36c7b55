import json
import logging
import random

import numpy as np
import pandas as pd
import pytest
import torch
from datasets import Dataset

from hf_fewprompt import FewPromptError, FewPromptModel, fit
from hf_fewprompt.data.language import detect_language
from hf_fewprompt.tasks.presets import METHODS

from .. import tiny

UNSEEN = tiny.rows(20, seed=9)


def accuracy(model, rows):
    return np.mean([answer == row["label"] for answer, row in zip(model.predict(rows), rows, strict=True)])


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns(quick_fit, method):
    assert accuracy(quick_fit(tiny.rows(32), method=method, epochs=12), UNSEEN) >= 0.9


@pytest.mark.parametrize("labels", [[1, 0], ["cat_7", "cat_3", "cat_5"], ["sport", "money", "music"], [True, False]])
def test_labels_of_any_kind_are_learned_and_come_back_as_given(quick_fit, labels):
    model = quick_fit(tiny.rows(36, labels), epochs=10)
    assert accuracy(model, tiny.rows(21, labels, seed=9)) >= 0.9
    assert type(model.predict("love love")[0]) is type(labels[0])
    assert all(model.config.label_words.values())


def test_a_seed_gives_one_model_from_any_container(quick_fit, write_jsonl):
    rows = tiny.rows()
    sources = (Dataset.from_list(rows), pd.DataFrame(rows), write_jsonl(rows))
    first, *others = (tiny.logits(quick_fit(source, method="aprd", device="cpu"), ["a"]) for source in sources)
    assert all(torch.equal(first, other) for other in others)
    assert not torch.equal(first, tiny.logits(quick_fit(rows, method="aprd", device="cpu", seed=1), ["a"]))


def test_the_callers_generators_are_left_as_they_were(quick_fit):
    def draws(between):
        random.seed(5), np.random.seed(5), torch.manual_seed(5)
        between()
        return random.random(), np.random.rand(), float(torch.rand(()))

    def failing():
        with pytest.raises(FewPromptError, match="no room"):
            quick_fit(tiny.rows(), max_length=4)

    assert draws(lambda: quick_fit(tiny.rows(), epochs=1)) == draws(failing) == draws(lambda: None)


def test_a_rare_class_is_not_silenced(quick_fit):
    rows = [row for index, row in enumerate(tiny.rows(60)) if row["label"] == "negative" or index < 6]
    assert accuracy(quick_fit(rows, epochs=8), [row for row in UNSEEN if row["label"] == "positive"]) >= 0.8


def test_zero_shot_does_not_read_which_label_is_which(quick_fit):
    straight, swapped = (quick_fit(tiny.rows(16, labels), epochs=0) for labels in (tiny.LABELS, tiny.LABELS[::-1]))
    assert np.allclose(straight.predict_proba(UNSEEN), swapped.predict_proba(UNSEEN), atol=1e-5)


def photo_rows(count, seed):
    colours = {"negative": "red", "positive": "blue"}
    rows = zip(tiny.rows(count, seed=seed), tiny.rows(count, seed=seed + 1), strict=True)
    return [
        {
            "text": " ".join(other["text"].split()[:-2]),
            "label": row["label"],
            "image": tiny.photo(colours[row["label"]], seed + n),
        }
        for n, (row, other) in enumerate(rows)
    ]


@pytest.mark.parametrize("method", ["auto", "hybrid"])
def test_photos_decide_when_only_they_tell(quick_fit, image_backbone, method):
    model = quick_fit(photo_rows(24, 0), image_backbone=image_backbone, method=method)
    assert accuracy(model, photo_rows(20, 100)) == 1


@pytest.mark.parametrize("negatives_with_photos", [0, 2])
def test_having_a_photo_is_no_shortcut(quick_fit, image_backbone, negatives_with_photos):
    rows = [
        {**row, "image": tiny.photo("grey", n) if row["label"] == "positive" or n < 2 * negatives_with_photos else None}
        for n, row in enumerate(tiny.rows(32))
    ]
    model = quick_fit(rows, image_backbone=image_backbone, epochs=12)
    reversed_photos = [
        {**row, "image": tiny.photo("grey", n) if row["label"] == "negative" else None} for n, row in enumerate(UNSEEN)
    ]
    assert accuracy(model, reversed_photos) >= 0.8


def test_bad_photos_are_listed_by_row_before_the_backbone_loads(write_jsonl, tmp_path):
    (tmp_path / "broken.png").write_text("junk")
    images = ["lost.png", "", "broken.png", "https://127.0.0.1/a.png"]
    file = write_jsonl([{**row, "image": image} for row, image in zip(tiny.rows(4), images, strict=True)])
    with pytest.raises(FewPromptError, match=r"row 1: .* missing.*row 3: .* corrupt.*row 4: .* not fetched"):
        fit(file, backbone="no/such-backbone")


def test_a_starter_is_matched_by_meaning_and_not_by_index(quick_fit, starters):
    for labels, options in ((["NEG", "Pos"], {}), ([1, 0], {"label_map": {"1": "negative", "0": "positive"}})):
        model = quick_fit(tiny.rows(4, labels), epochs=0, **options)
        assert model.config.training_summary["started_from"] == "tiny-en"
        assert accuracy(model, tiny.rows(20, labels, seed=9)) >= 0.9


@pytest.mark.parametrize(
    ("labels", "options"),
    [([0, 1], {}), (["sport", "money"], {}), (tiny.LABELS, {"start_from": "none"}), (tiny.LABELS, {"method": "pet"})],
)
def test_no_starter_is_used_unless_the_meaning_is_known_and_wanted(quick_fit, starters, labels, options):
    assert quick_fit(tiny.rows(4, labels), epochs=0, **options).config.training_summary["started_from"] is None


def test_a_starter_stretches_to_more_grades_in_order(quick_fit, starters):
    grades = ["very negative", "negative", "neutral", "positive", "very positive"]
    model = quick_fit([{"text": f"a {n}", "label": label} for n, label in enumerate(reversed(grades))], epochs=0)
    weight = model.prompt.verbalizer.weight
    assert model.config.labels == grades
    assert ((weight @ (weight[3] - weight[1])).diff() > 0).all()


def test_a_few_rows_leave_a_starters_lora_alone_and_many_train_it(quick_fit, starters, trained):
    learned = FewPromptModel.from_pretrained(trained).language_model.state_dict()
    for count, is_kept in ((16, True), (120, False)):
        model = quick_fit(tiny.rows(count, seed=5), epochs=None, learning_rate=None)
        state = model.language_model.state_dict()
        assert all(torch.equal(state[name].cpu(), value) for name, value in learned.items()) == is_kept
        assert accuracy(model, UNSEEN) >= 0.9


def test_a_starter_still_learns_labels_that_mean_the_opposite(quick_fit, starters):
    model = quick_fit(tiny.rows(32, tiny.LABELS[::-1]), epochs=None, learning_rate=None)
    assert accuracy(model, tiny.rows(20, tiny.LABELS[::-1], seed=9)) >= 0.9


@pytest.mark.parametrize("tuning", ["lora", "full"])
def test_a_checkpoint_carries_everything_into_further_training(make_model, quick_fit, tmp_path, tuning):
    source = tiny.perturb(make_model(mixed=True, tuning=tuning))
    source.save_pretrained(tmp_path / "source")
    rows = [{**row, "aspect": "screen"} for row in photo_rows(4, 0)]
    same = quick_fit(rows, start_from=tmp_path / "source", epochs=0, output_dir=tmp_path / "same")
    assert np.allclose(
        same.predict_proba(rows, precision="fp32"), source.predict_proba(rows, precision="fp32"), atol=1e-4
    )
    further = quick_fit(rows, start_from=tmp_path / "same", output_dir=tmp_path / "same")
    for slot in ("soft", "adaptive", "image"):
        assert not torch.equal(getattr(further.prompt, slot).output.weight, getattr(source.prompt, slot).output.weight)
    assert str(tmp_path) not in json.dumps(further.config.training_summary)


def test_blank_labels_and_the_unlabelled_file_are_used_within_the_budget(quick_fit, caplog):
    pool = [{"text": row["text"]} for row in tiny.rows(120, seed=3)]
    for data, options in ((tiny.rows(32) + pool, {}), (tiny.rows(32), {"unlabeled_file": pool})):
        model = quick_fit(data, epochs=8, **options)
        assert [model.config.training_summary[name] for name in ("rows", "unlabeled_rows")] == [32, 120]
        assert accuracy(model, UNSEEN) >= 0.9
    assert "unlabeled_rows" not in quick_fit(tiny.rows(), unlabeled_file=pool, time_budget=0).config.training_summary
    assert "Used 0 of the 120 unlabelled rows" in caplog.text


@pytest.mark.parametrize("options", [{}, {"method": "hybrid"}])
def test_unlabelled_rows_leave_a_model_as_sure_as_it_was(quick_fit, options):
    pool = [{"text": row["text"]} for row in tiny.rows(150, seed=3)]
    alone, taught = (quick_fit(tiny.rows(32), epochs=8, unlabeled_file=rows, **options) for rows in (None, pool))
    assert not torch.allclose(alone.prompt.verbalizer.weight, taught.prompt.verbalizer.weight)
    assert accuracy(taught, UNSEEN) >= 0.9
    assert taught.predict_proba(pool).max(1).mean() == pytest.approx(alone.predict_proba(pool).max(1).mean(), abs=0.05)


def test_a_known_mix_is_met_on_the_unlabelled_rows(quick_fit):
    pool = [{"text": f"the film {word}"} for word in tiny.WORDS] * 10
    model = quick_fit(tiny.rows(), epochs=0, unlabeled_file=pool, class_prior={"negative": 1, "positive": 3})
    assert model.predict_proba(pool)[:, 1].mean() == pytest.approx(0.75, abs=0.04)


def test_a_known_class_prior_applies_bayes_rule(quick_fit):
    even, skewed = (
        quick_fit(tiny.rows(), device="cpu", **options)
        for options in ({}, {"class_prior": {"Positive": 9, "negative": 1}})
    )
    assert (tiny.logits(skewed, ["a"]).diff() - tiny.logits(even, ["a"]).diff()).item() == pytest.approx(
        np.log(9), abs=1e-4
    )
    with pytest.raises(FewPromptError, match="no share to 'negative'"):
        quick_fit(tiny.rows(), class_prior={"positive": 1})


def test_cross_validation_finds_a_mislabelled_row(quick_fit):
    rows = [*tiny.rows(40), {"text": "book phone love love love", "label": "negative"}]
    model = quick_fit(rows, cross_validate=3, epochs=8)
    report = model.fit_reports.cross_validation
    assert 41 in [mistake["row"] for mistake in report.mistakes(3)]
    low, high = report.to_dict()["accuracy_interval"]
    assert 0.6 < low < report.scores["accuracy"] < high < 1
    assert "love" not in json.dumps(model.config.training_summary)


def test_validation_rows_choose_the_best_mask(quick_fit):
    even = dict.fromkeys(tiny.LABELS, 1)  # With a known mix, the rows set no biases that could change an answer.
    model = quick_fit(tiny.rows(), method="hybrid", mask_fusion="best", eval_file=UNSEEN, class_prior=even)
    batch = model.processor([row["text"] for row in UNSEEN]).to(model.device)
    answers = model(**batch, output_masks=True).mask_logits.argmax(-1).cpu().numpy()
    by_mask = (answers == np.array([tiny.LABELS.index(row["label"]) for row in UNSEEN])[:, None]).mean(0)
    assert model.config.training_summary["scores"][0]["accuracy"] == pytest.approx(by_mask.max())
    assert model.config.best_mask == by_mask.argmax()


def test_the_same_text_under_two_labels_is_pointed_out(quick_fit, caplog):
    with caplog.at_level(logging.WARNING):
        quick_fit(
            [*tiny.rows(2), {"text": "Okay", "label": "negative"}, {"text": "okay ", "label": "positive"}], epochs=0
        )
    assert "same text under different labels: rows 3, 4" in caplog.text


def test_a_misspelled_label_is_pointed_out(quick_fit, caplog):
    quick_fit([*tiny.rows(6), {"text": "good", "label": "postive"}], epochs=0)
    assert "'postive'; is it a slip for 'positive'?" in caplog.text


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("The café was lovely, but the bill was not.", "en"),
        ("Stocks fall. Rates rise. Markets jittery.", "en"),
        ("这个iPhone的屏幕很清晰，电池也不错", "zh"),
        ("この映画はとても面白かった", "multilingual"),
        ("La comida es muy buena pero el servicio no", "multilingual"),
        ("Das Essen war gut und der Service nicht", "multilingual"),
        ("Очень хороший телефон", "multilingual"),
    ],
)
def test_language_detection(text, language):
    assert detect_language([text]) == language

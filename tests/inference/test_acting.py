"""Rows that are like no label, rows to review, and reasons."""

import csv
import json
import random

import numpy as np
import pytest
import torch
from transformers import pipeline

from hf_fewprompt import FewPromptError, FewPromptModel, fit

from .. import tiny

STRAYS = ["zzz qqq 777 xxx jjj", "屏幕很好，电池很差。"]
USUAL = [row["text"] for row in tiny.rows(40, seed=9)]


@pytest.fixture(scope="module")
def folder(backbone, sentence_backbone, tmp_path_factory):
    options = {"backbone": backbone(), "sentence_backbone": sentence_backbone, "tuning": "prompt", "precision": "fp32"}
    fit(tiny.rows(60), output_dir=(folder := tmp_path_factory.mktemp("acting")), **options)
    return folder


@pytest.fixture
def model(folder):
    return FewPromptModel.from_pretrained(folder)


def test_every_way_in_marks_the_same_rows(model, folder, cli, write_jsonl, tmp_path):
    texts = [*STRAYS, *USUAL]
    with pytest.warns(UserWarning, match="At index 0, the text is unlike those that the model learned from"):
        model.predict(texts)
    expected = [answer == "?" for answer in model.predict(texts, none_label="?", precision="fp32")]
    assert expected[:2] == [True, True]
    assert sum(expected[2:]) <= 2
    assert cli("export", folder, "--output-dir", tmp_path / "onnx").status == 0
    file = write_jsonl([{"text": text} for text in texts])
    commands = [cli("predict", place, file, "--precision", "fp32").rows() for place in (folder, tmp_path / "onnx")]
    for rows in (*commands, pipeline("image-text-classification", str(folder), device="cpu")(texts, batch_size=8)):
        assert ["unlike" in row.get("warning", "") for row in rows] == expected
    rows = cli("predict", tmp_path / "onnx", file, "--none-label", "Other").rows()
    assert [row["prediction"] == "Other" for row in rows] == expected
    assert not any("warning" in row for row in rows)


def test_evaluate_scores_the_none_label_and_shows_accuracy_by_share_accepted(folder, cli, write_jsonl):
    file = write_jsonl([*tiny.rows(8), *({"text": text, "label": "none of these"} for text in STRAYS)])
    report = json.loads(cli("evaluate", folder, file, "--none-label", "None of these", "--json").out)
    assert (report["classes"]["None of these"]["recall"], report["marked"]) == (1, 0.2)
    assert report["accepted"][-1]["share"] == 1
    assert report["accepted"][-1]["accuracy"] == report["accuracy"]
    assert "Rows accepted" in cli("evaluate", folder, write_jsonl(tiny.rows(8))).out


def test_a_checkpoint_holds_no_training_text(backbone, tmp_path):
    rows = [{**row, "text": f"{row['text']} secret{n}"} for n, row in enumerate(tiny.rows(24))]
    model = fit(rows, backbone=backbone(), tuning="prompt", output_dir=tmp_path)
    assert model.config.spec.marks_unlike_rows
    assert not any(b"secret" in file.read_bytes() for file in tmp_path.iterdir() if file.suffix != ".py")


def test_the_users_own_other_is_a_catch_all(sentence_backbone):
    rows = [*tiny.rows(60), *({"text": f"music music {word}", "label": "Other"} for word in tiny.WORDS[:10])]
    model = fit(rows, backbone=sentence_backbone, tuning="prompt")
    texts = [*STRAYS, "music music hello", *USUAL[:2]]
    assert model.predict(texts) == ["Other"] * 3 + tiny.LABELS
    assert [model.config.labels[index] for index in tiny.logits(model, texts).argmax(1)] == model.predict(texts)
    with pytest.raises(FewPromptError, match="its own label 'Other'"):
        model.predict(texts, none_label="?")


def test_it_works_from_a_starter_and_is_dropped_by_further_training(backbone, starters):
    model = fit(tiny.rows(60), backbone=backbone())
    assert model.config.training_summary["started_from"] == "tiny-en"
    assert model.predict([STRAYS[0], "Экран хороший, батарея плохая."], none_label="?") == ["?", "?"]
    model.train()(**model.processor(USUAL[:2]).to(model.device), labels=torch.tensor([0, 1], device=model.device))
    with pytest.raises(FewPromptError, match="cannot tell which rows are out of scope"):
        model.predict(STRAYS, none_label="?")


def noisy(count, seed):
    """A third of the rows have both words, and a label by chance."""
    chance = random.Random(seed)
    rows = enumerate(tiny.rows(count, seed=seed))
    return [row if n % 3 else {"text": "the film love hate", "label": chance.choice(tiny.LABELS)} for n, row in rows]


def test_rows_below_the_promised_accuracy_are_for_review(model, folder, cli, write_jsonl):
    rows, checked = noisy(90, 1), write_jsonl(noisy(150, 2), "checked.jsonl")
    answers = cli(
        "predict", folder, write_jsonl(rows), "--checked", checked, "--min-accuracy", "95%", "--precision", "fp32"
    ).rows()
    accepted = [row["prediction"] == row["label"] for row in answers if not row["review"]]
    assert len(accepted) >= 50
    assert all(accepted)
    found = model.predict(rows, checked=checked, min_accuracy=0.95, precision="fp32")
    assert [row["review"] for row in found] == [row["review"] for row in answers]


@pytest.mark.parametrize(
    ("checked", "accuracy", "cause"),
    [
        (noisy(30, 2), 0.95, r"30 rows of .* are too few to promise 95%.* about \d+ more are needed"),
        (noisy(150, 2)[::3], 0.5, "not drawn at random"),
        (
            [{**row, "label": tiny.LABELS[row["label"] == "negative"]} for row in noisy(60, 2)],
            0.9,
            "even the model's surest",
        ),
        (noisy(30, 2), None, "need each other"),
    ],
)
def test_checked_rows_that_can_promise_nothing_are_refused(model, checked, accuracy, cause):
    with pytest.raises(FewPromptError, match=cause):
        model.predict(noisy(90, 1), checked=checked, min_accuracy=accuracy)


def test_suggest_draws_rows_at_random_and_counts_copies(folder, cli, write_jsonl):
    file = write_jsonl([{"text": "love" if n % 4 else f"hate {n}"} for n in range(400)])
    first, second = (cli("suggest", folder, file, "--random", "--count", 100, "--seed", seed).rows() for seed in (1, 2))
    assert 60 <= sum(row["text"] == "love" for row in first) <= 90
    assert first != second
    assert {row["label"] for row in first} == {""}


def test_removing_the_reasons_lowers_the_score_more_than_removing_random_words(model):
    chance, drops = random.Random(0), []
    texts = [
        " ".join(chance.sample([*row["text"].split(), "the", "book"], len(row["text"].split()) + 2))
        for row in tiny.rows(12, seed=5)
    ]
    for text, answer in zip(texts, model.explain(texts, precision="fp32"), strict=True):
        reason, words = answer["reasons"][0], text.split()
        assert text[reason["start"] : reason["end"]] == reason["word"]
        del words[chance.randrange(len(words))]
        variants = [text, text[: reason["start"]] + text[reason["end"] :], " ".join(words)]
        odds = tiny.logits(model, variants).diff()[:, 0] * (1 if answer["prediction"] == "positive" else -1)
        assert reason["weight"] == pytest.approx(float(odds[0] - odds[1]), abs=1e-3)
        assert sum(answer["readers"].values()) == pytest.approx(float(odds[0]), abs=1e-3)
        drops.append([*(odds[0] - odds[1:]).tolist(), reason["word"] in ("love", "hate")])
    by_reason, at_random, is_the_verdict = np.mean(drops, 0)
    assert by_reason > 2 * at_random
    assert is_the_verdict >= 0.9


def test_explain_adds_reasons_to_any_format_and_says_what_the_photo_did(
    make_model, image_text_model, cli, write_jsonl, tmp_path
):
    model, photo = tiny.perturb(make_model(image_backbone=image_text_model)), tmp_path / "red.png"
    tiny.photo("red").save(photo)
    model.save_pretrained(tmp_path / "model")
    answer = model.explain("love the film", images=photo, precision="fp32")
    both = tiny.logits(model, ["love the film"] * 2, None, [photo, None]).diff()[:, 0]
    assert abs(answer["readers"]["photo"]) == pytest.approx(abs(float(both[0] - both[1])), abs=1e-3)
    file = write_jsonl(
        [{"text": "love the film", "image": "red.png"}, {"text": ""}, {"text": "a " * 300, "image": "lost.png"}]
    )
    for name in ("out.csv", "out.parquet"):
        assert (
            cli(
                "predict", tmp_path / "model", file, "--explain", "--precision", "fp32", "--output", tmp_path / name
            ).status
            == 0
        )
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as opened:
        first, blank, _ = csv.DictReader(opened)
    assert (first["reasons"], blank["reasons"]) == ("; ".join(reason["word"] for reason in answer["reasons"]), "")
    assert "photo" in first["readers"]


def test_the_models_repr_is_a_few_useful_lines(model):
    lines = repr(model).splitlines()
    assert len(lines) <= 8
    assert "labels: 'negative', 'positive'" in lines[1]

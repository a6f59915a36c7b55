"""What `fit` takes from a starter with two readers, aspects and five grades."""

import json
import shutil

import numpy as np
import pytest
import torch

from hf_fewprompt import FewPromptError, FewPromptModel, fit
from hf_fewprompt.api.label_vectors import drop_labels
from hf_fewprompt.fitting import recipe
from hf_fewprompt.hub import locating
from hf_fewprompt.hub.starters import matching_starter
from hf_fewprompt.tasks.grades import SCALES
from hf_fewprompt.tasks.labels import sentiment_grades

from .. import tiny

TEXTS = ["love the film", "hate the food", "the book"]


@pytest.fixture
def starter(make_model, sentence_backbone, tmp_path, ship_starter):
    encoder = shutil.copytree(sentence_backbone, tmp_path / "own-e5")
    model = make_model(labels=SCALES[3], aspect=True, sentence_backbone=encoder, finer_labels=list(SCALES[5]))
    model.config.training_summary.update(weights={"prompt": 0.5, "sentence": 0.5})
    ship_starter(tiny.perturb(model).cpu())
    return model


def named(labels):
    return [{"text": f"the {word}", "label": label} for word, label in zip(tiny.WORDS, labels, strict=False)]


def test_five_grades_come_from_the_vectors_that_were_learned_for_them(starter):
    model = fit(named(["5 stars", "1 star", "2 stars", "3 stars", "4 stars"]), epochs=0)
    with torch.no_grad():
        features = {
            n: starter(**starter.processor(TEXTS), reader=n, output_masks=True).mask_features for n in starter.readers
        }
        expected = sum(reader.finer.verbalizer(features[name][:, 0]) for name, reader in starter.readers.items())
    assert np.allclose(model.predict_proba(TEXTS, precision="fp32"), expected.softmax(-1), atol=1e-5)
    assert not any("finer" in key for key in model.state_dict())


def test_a_model_trained_without_aspects_judges_them_as_its_starter_does(starter):
    model = fit(named(SCALES[3]), epochs=0)
    inputs = (TEXTS, ["screen", "", "battery"])
    assert torch.allclose(tiny.logits(model, *inputs), tiny.logits(starter, *inputs), atol=1e-5)
    assert fit(tiny.rows(), start_from="tiny-en").config.spec.reads_aspects
    assert not fit(named(SCALES[3]), epochs=0, aspect_column="none").config.spec.reads_aspects


def test_a_named_backbone_does_not_load_the_starters_sentence_encoder(starter, backbone, sentence_backbone, tmp_path):
    shutil.rmtree(tmp_path / "own-e5")
    model = fit(named(SCALES[3]), backbone=backbone(), epochs=0)
    assert (list(model.readers), model.config.training_summary["started_from"]) == (["prompt"], "tiny-en")
    alone = starter(**starter.processor(TEXTS), reader="prompt").logits.detach() / 0.5
    assert np.allclose(model.predict_proba(TEXTS, precision="fp32"), alone.softmax(-1), atol=1e-5)
    other = fit(tiny.rows(), start_from="tiny-en", sentence_backbone=sentence_backbone)
    assert other.config.sentence_backbone["name"] == sentence_backbone


@pytest.fixture
def general(make_model, sentence_backbone, ship_starter, tmp_path):
    drop_labels(model := tiny.perturb(make_model(sentence_backbone=sentence_backbone)).cpu())
    ship_starter(model, "tiny-general")
    return model


@pytest.mark.parametrize("kind", ["one label", "names alone", "several labels", "pairs", "aspects"])
def test_any_other_task_takes_the_general_starters_encoders(general, kind, tmp_path):
    more = {
        "several labels": {"label": ["food", "film"]},
        "pairs": {"text_pair": "the book"},
        "aspects": {"aspect": "the"},
    }
    rows = [
        {**row, **more.get(kind, {})} if n or kind != "several labels" else row
        for n, row in enumerate(named(["food", "film"] * 2))
    ]
    given = {"labels": ["food", "film"]} if kind == "names alone" else {"train_dataset": rows, "tuning": "prompt"}
    fit(**given, output_dir=tmp_path / "model")
    model = FewPromptModel.from_pretrained(tmp_path / "model")
    assert model.config.training_summary["started_from"] == "tiny-general"
    adapters = {name: tensor for name, tensor in general.state_dict().items() if ".lora_" in name}
    for name, tensor in adapters.items():
        is_halved = kind == "names alone" and name.startswith("sentence_model") and ".lora_B." in name
        assert torch.equal(tensor / (1 + is_halved), model.state_dict()[name].cpu())
    assert np.isfinite(model.predict_proba(rows)).all()


def test_a_short_run_keeps_half_of_its_move_from_the_general_starter(general, monkeypatch):
    def moved():
        found = fit(named(["food", "film"] * 2), precision="fp32", device="cpu").state_dict()
        return torch.cat([(found[n] - t).flatten() for n, t in general.state_dict().items() if ".lora_" in n])

    half = moved()
    monkeypatch.setattr(recipe, "SHORT_RUN_KEPT", 1.0)
    assert half.any()
    assert torch.allclose(2 * half, moved(), atol=1e-6)


def test_the_general_starter_is_not_for_sentiment_or_tags_from_names_or_those_who_want_none(general, backbone):
    topics = named(["food", "film"])
    assert fit(topics, backbone=backbone(), epochs=0).config.training_summary["started_from"] == "tiny-general"
    tags = {"labels": ["food", "film"], "multi_label": True}
    for rows, options in ((named(["negative", "positive"]), {}), (topics, {"start_from": "none"}), (None, tags)):
        assert fit(rows, backbone=backbone(), **options).config.training_summary["started_from"] is None


def test_a_starter_with_no_labels_refuses_to_answer(general, cli, write_jsonl):
    with pytest.raises(FewPromptError, match="no labels of its own"):
        FewPromptModel.from_pretrained("tiny-general").predict(TEXTS)
    rows = write_jsonl(named(["food", "film"]), "rows.jsonl")
    for command in (["predict", rows], ["evaluate", rows], ["export", "--output-dir", rows.parent / "onnx"]):
        assert "no labels of its own" in cli(command[0], "tiny-general", *command[1:]).err


def test_the_shipped_general_starter_is_small_and_names_its_sources_and_their_terms():
    folder = locating.shipped_starters()[matching_starter("en", None, is_sentiment=False)]
    assert sum(file.stat().st_size for file in folder.iterdir()) < 10_000_000
    card = (folder / "README.md").read_text(encoding="utf-8")
    for task in json.loads((folder.parent.parent / "examples/starter_recipes/general-en.json").read_bytes())["tasks"]:
        assert f"| {task['credit']} | {task['terms']} |" in card
        assert "/dev" not in task["file"]
    assert matching_starter("zh", None, is_sentiment=False) is None


@pytest.mark.parametrize(
    ("language", "backbone", "name"),
    [
        ("en", None, "sentiment-en"),
        ("zh", None, "sentiment-zh"),
        ("multilingual", None, "sentiment-multilingual"),
        ("es", None, "sentiment-multilingual"),
        ("en", "xlm-roberta-base", "sentiment-multilingual"),
        ("es", "bert-base-multilingual-cased", None),
    ],
)
def test_every_language_has_a_starter(language, backbone, name):
    assert matching_starter(language, backbone) == name


@pytest.mark.parametrize("name", ["sentiment-en", "sentiment-zh", "sentiment-multilingual"])
def test_a_shipped_starter_is_small_and_names_its_sources_and_their_licences(name):
    folder = locating.shipped_starters()[name]
    assert sum(file.stat().st_size for file in folder.iterdir()) < 10_000_000
    file = folder.parent.parent / "examples" / "starter_recipes" / f"{name.removeprefix('sentiment-')}.json"
    card = (folder / "README.md").read_text(encoding="utf-8")
    for corpus in json.loads(file.read_bytes())["corpora"]:
        assert corpus["credit"] in card
        assert any(word in corpus["credit"] for word in ("licence", "CC BY", "Apache"))
        assert "spanish" not in corpus["file"]
    assert len(FewPromptModel.read_config(str(folder)).encoder_configs) == 2


@pytest.mark.parametrize(
    ("labels", "grades"),
    [
        (["Positivo", "negativo", "neutro"], [1, -1, 0]),
        (["négatif", "POSITIF"], [-1, 1]),
        (["tres negatif", "negatif", "neutre", "positif", "Très positif"], [-2, -1, 0, 1, 2]),
        (["sehr gut", "gut", "schlecht"], [2, 1, -1]),
        (["1 estrella", "2 estrellas", "3 Sterne", "4 étoiles", "5 звёзд"], [-2, -1, 0, 1, 2]),
        (["отрицательный", "нейтральный", "положительный"], [-1, 0, 1]),
        (["سلبي", "ايجابي", "جيد جداً"], [-1, 1, 2]),
        (["부정", "ポジティブ"], [-1, 1]),
        (["gut", "liver"], None),
    ],
)
def test_grades_are_recognised_in_the_common_languages(labels, grades):
    assert sentiment_grades(labels, {}) == grades

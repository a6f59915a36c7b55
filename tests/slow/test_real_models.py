import pandas as pd
import pytest
from PIL import Image
from transformers import AutoConfig, AutoImageProcessor, AutoModel

from hf_fewprompt import FewPromptModel, fit
from hf_fewprompt.api.image_backbones import vision_config_of
from hf_fewprompt.hub.locating import shipped_starters
from hf_fewprompt.model.backbones import locate
from hf_fewprompt.model.images import load_pixels
from hf_fewprompt.tasks.presets import PHOTO_READER_BACKBONE

from ..conftest import ROOT

pytestmark = pytest.mark.slow
DATA = ROOT / "examples" / "data"


def test_the_sample_trains_exports_and_scores_well(cli, tmp_path):
    assert "sentiment-en" in cli("train", DATA / "train.csv", "--output-dir", tmp_path / "model").out
    assert cli("export", tmp_path / "model", "--output-dir", tmp_path / "int8", "--int8").status == 0
    for folder in ("model", "int8"):
        assert cli("evaluate", tmp_path / folder, DATA / "test.csv", "--json").rows()[0]["accuracy"] >= 0.85
    assert cli("evaluate", tmp_path / "model", DATA / "long.csv", "--json").rows()[0]["accuracy"] == 1


def test_two_examples_among_many_of_another_label_are_not_silenced():
    train, test = (pd.read_csv(DATA / name) for name in ("train.csv", "test.csv"))
    rows = pd.concat([train[train.label == "positive"], train[train.label == "negative"].head(2)])
    answers = fit(rows, start_from="none").predict(list(test[test.label == "negative"].text))
    assert answers.count("negative") / len(answers) >= 0.6


def test_the_starters_classify_untrained():
    folders = (shipped_starters()[f"sentiment-{language}"] for language in ("en", "multilingual", "zh"))
    english, multilingual, chinese = map(AutoModel.from_pretrained, folders)
    text = "I love the screen, but the battery is terrible."
    assert english.predict([text, text], ["the screen", "the battery"]) == ["positive", "negative"]
    assert english.predict(["The meeting is at 3pm on Tuesday."]) == ["neutral"]
    assert chinese.predict(["质量很好，物流也快。", "用了两天就坏了。"]) == ["positive", "negative"]
    assert chinese.predict(["屏幕很清晰，但是电池不耐用。"] * 2, ["屏幕", "电池"]) == ["positive", "negative"]
    assert multilingual.predict(["Me encanta, es precioso.", "No funciona, qué asco."]) == ["positive", "negative"]
    filler = "The box holds the unit, a cable and a leaflet. It was ordered on a Monday. " * 15
    verdicts = {"positive": "I love it, it is superb. ", "negative": "I hate it, it is awful. ", "neutral": ""}
    assert english.predict([filler + verdict + filler for verdict in verdicts.values()]) == list(verdicts)


def test_the_general_starter_classifies_from_names_alone():
    model = fit(labels=["bug report", "feature request", "billing question"])
    texts = ["The app crashes when I open a file.", "It would be nice to have a dark mode.", "Why was I charged twice?"]
    assert model.config.training_summary["started_from"] == "general-en"
    assert model.predict(texts) == ["bug report", "feature request", "billing question"]


def test_siglip_is_given_the_pixels_of_its_own_processor():
    own, picture = AutoImageProcessor.from_pretrained(PHOTO_READER_BACKBONE), Image.open(DATA / "images" / "01.png")
    settings = vision_config_of(
        locate(PHOTO_READER_BACKBONE), AutoConfig.from_pretrained(PHOTO_READER_BACKBONE)
    ).image_settings
    expected = own(picture.resize((500, 300)), return_tensors="np")["pixel_values"][0]
    assert abs(load_pixels(picture.resize((500, 300)), settings) - expected).max() < 0.02


@pytest.mark.parametrize(
    "backbone", ["albert/albert-base-v2", "answerdotai/ModernBERT-base", "FacebookAI/xlm-roberta-base"]
)
def test_other_backbones_read_texts_as_text_after_a_save(backbone, tmp_path):
    FewPromptModel.from_backbone(backbone, ["negative", "positive"], method="aprd").save_pretrained(tmp_path)
    model = AutoModel.from_pretrained(tmp_path)
    tokenizer = model.processor.tokenizer
    assert tokenizer("a </s> [SEP] b").input_ids.count(tokenizer.sep_token_id) == 1
    assert tokenizer.tokenize("battery") == tokenizer.tokenize("a battery")[1:]
    bad, good = model.predict_proba(["A dull, awful waste of time.", "A wonderful, moving film."])[:, 1]
    assert bad < good

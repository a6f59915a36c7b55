"""`fit` with the photo reader."""

import random

import numpy as np
import pytest

from hf_fewprompt import FewPromptError, FewPromptModel, fit
from hf_fewprompt.api import building

from .. import tiny
from .test_fit import UNSEEN, accuracy, photo_rows


@pytest.fixture
def photo_fit(backbone, image_text_model, monkeypatch):
    monkeypatch.setattr(building, "PHOTO_READER_BACKBONE", image_text_model)
    defaults = {"backbone": backbone(), "tuning": "prompt", "precision": "fp32"}
    return lambda rows, **options: fit(rows, **{**defaults, **options})


def with_random_photos(rows, seed):
    chance = random.Random(seed)
    return [{**row, "image": tiny.photo(tuple(chance.randbytes(3)), n)} for n, row in enumerate(rows)]


@pytest.mark.parametrize("options", [{}, {"template": "{text} how {mask}"}, {"tuning": "lora", "epochs": 1}])
def test_it_is_the_default_and_decides_when_only_photos_tell(photo_fit, options):
    model = photo_fit(photo_rows(24, 0), **options)
    assert list(model.readers) == ["prompt", "photo"]
    assert accuracy(model, photo_rows(20, 100)) == 1
    assert model.config.training_summary["weights"]["photo"] > 0.5


def test_photos_that_say_nothing_have_no_say(photo_fit):
    labels = ["sport", "money", "music"]
    rows, unseen = tiny.rows(36, labels), tiny.rows(30, labels, seed=9)
    rows = list({row["text"]: row for row in rows}.values())  # Copies of a text count once only if they have no photo.
    model, text_alone = photo_fit(with_random_photos(rows, 1)), photo_fit(rows)
    assert model.config.training_summary["weights"]["photo"] < 0.1
    assert model.predict(with_random_photos(unseen, 2)) == text_alone.predict(unseen)


@pytest.mark.parametrize("negatives_with_photos", [0, 2])
def test_having_a_photo_is_no_shortcut(photo_fit, negatives_with_photos):
    rows = [
        {**row, "image": tiny.photo("grey", n) if row["label"] == "positive" or n < 2 * negatives_with_photos else None}
        for n, row in enumerate(tiny.rows(32))
    ]
    model = photo_fit(rows)
    assert model.predict(UNSEEN, images=[tiny.photo("grey", 99)] * len(UNSEEN)) == model.predict(
        [row["text"] for row in UNSEEN]
    )


@pytest.mark.parametrize("texts", ["blank", "no column", "half"])
def test_rows_need_no_text(photo_fit, texts, cli, write_jsonl, tmp_path):
    def rows(count, seed):
        found = photo_rows(count, seed)
        for n, row in enumerate(found):
            row.pop("image").save(file := tmp_path / f"{seed}-{n}.png")
            row.update(image=str(file), text=row["text"] * (texts == "half" and n % 4 < 2))
            if texts == "no column":
                del row["text"]
        return found

    model, unseen = photo_fit(rows(24, 0), output_dir=tmp_path / "model"), rows(8, 100)
    truth = [row["label"] for row in unseen]
    assert model.predict(unseen) == model.predict(None, images=[row["image"] for row in unseen]) == truth
    answers = cli("predict", tmp_path / "model", write_jsonl(unseen)).rows()
    assert [(row["prediction"], row.get("warning")) for row in answers] == [(label, None) for label in truth]


def test_each_photo_is_encoded_once_across_folds(photo_fit, starters, sentence_backbone, monkeypatch):
    counts, encode = [], FewPromptModel.encode_images
    monkeypatch.setattr(FewPromptModel, "encode_images", lambda model, x: counts.append(len(x)) or encode(model, x))
    model = photo_fit(
        photo_rows(12, 0), cross_validate=3, eval_file=photo_rows(4, 50), sentence_backbone=sentence_backbone
    )
    assert sum(counts) == 16
    assert len(model.fit_reports.cross_validation.references) == 12


def test_further_training_keeps_the_photo_reader(photo_fit, tmp_path):
    first, unseen = photo_fit(photo_rows(24, 0), output_dir=tmp_path), photo_rows(12, 100)
    same = fit(photo_rows(4, 50), start_from=tmp_path, epochs=0)
    assert np.allclose(*(model.predict_proba(unseen, precision="fp32") for model in (first, same)), atol=1e-4)
    on_texts = fit(tiny.rows(8), start_from=tmp_path, tuning="prompt")
    assert on_texts.predict(None, images=[row["image"] for row in unseen]) == [row["label"] for row in unseen]


def test_a_sentence_encoder_alone_can_have_it_too(photo_fit, sentence_backbone):
    model = photo_fit(photo_rows(24, 0), backbone=sentence_backbone)
    assert list(model.readers) == ["sentence", "photo"]
    assert accuracy(model, photo_rows(20, 100)) == 1


def test_its_backbone_is_not_trained(photo_fit, image_text_model):
    with pytest.raises(FewPromptError, match="train_image_backbone needs a timm model"):
        photo_fit(photo_rows(4, 0), image_backbone=image_text_model, train_image_backbone=True)

import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

from hf_fewprompt import FewPromptError, FewPromptModel
from hf_fewprompt.tasks.photo_phrases import photo_phrases

from .. import tiny

PHOTOS = [tiny.photo("red"), None, tiny.photo("blue")]


@pytest.fixture(scope="module", params=["siglip", "clip"])
def family_folder(request, tmp_path_factory):
    return tiny.save_image_text_model(tmp_path_factory.mktemp(request.param), request.param)


@pytest.fixture
def model(make_model, image_text_model):
    return make_model(image_backbone=image_text_model)


def test_pixels_are_those_of_the_models_own_processor(make_model, family_folder):
    ours, own = make_model(image_backbone=family_folder).processor, AutoImageProcessor.from_pretrained(family_folder)
    gradients = [Image.radial_gradient("L"), Image.linear_gradient("L"), Image.linear_gradient("L").rotate(90)]
    for size in ((96, 48), (32, 96), (8, 8)):
        picture = Image.merge("RGB", gradients).resize(size)
        expected = own(picture, return_tensors="pt")["pixel_values"]
        assert (ours("a", images=picture)["pixel_values"] - expected).abs().max() < 0.03


def test_before_training_it_ranks_labels_as_the_image_text_model_ranks_their_captions(make_model, family_folder):
    labels = ["sport", "money", "music"]
    model, whole = (
        make_model(labels=labels, image_backbone=family_folder).cpu(),
        AutoModel.from_pretrained(family_folder),
    )
    tokenizer, batch = AutoTokenizer.from_pretrained(family_folder), model.processor("a", images=PHOTOS[0])
    with torch.no_grad():
        ids = [
            tokenizer(captions, padding="max_length", max_length=32, return_tensors="pt")["input_ids"]
            for captions in photo_phrases(labels, {}, {})
        ]
        outputs = [whole(input_ids=part, pixel_values=batch["pixel_values"]) for part in ids]
        means = torch.stack([output.text_embeds.mean(0) for output in outputs])
        expected = torch.nn.functional.normalize(means) @ outputs[0].image_embeds[0]
        found = model(**batch, reader="photo").logits[0]
    assert np.corrcoef(found, expected)[0, 1] > 0.99


def test_moods_stand_for_grades_and_emotions_and_names_for_the_rest():
    assert "a sad photo" in photo_phrases(["0", "1"], {"0": "negativo", "1": "positivo"}, {})[0]
    anger, kitchen, placeholder, described = photo_phrases(["Anger", "dirty_kitchen", "cat_7", "8"], {}, {"8": "rust"})
    assert "a photo of rust" in described
    assert "a furious photo" in anger
    assert "a photo of dirty kitchen" in kitchen
    assert placeholder == []


def test_a_row_is_the_sum_of_what_it_has(model):
    batch = model.processor(["love", "love", ""], images=PHOTOS).to(model.device)
    with torch.no_grad():
        both, text, photo = (model(**batch, reader=reader).logits for reader in (None, "prompt", "photo"))
    assert photo[0].diff().abs() > 1e-3
    expected = torch.stack([text[0] + photo[0], text[1], photo[2]])
    assert torch.allclose(both.log_softmax(-1), expected.log_softmax(-1), atol=1e-5)
    assert torch.allclose(tiny.logits(model, "love")[0], both[1].cpu(), atol=1e-5)


@pytest.mark.slow
def test_a_checkpoint_holds_no_text_tower_and_a_light_one_no_tower_at_all(model, python, tmp_path):
    expected = tiny.logits(tiny.perturb(model), ["love", "a", ""], None, PHOTOS)
    model.save_pretrained(tmp_path / "light")
    model.merge_and_unload().save_pretrained(tmp_path / "full")
    for kind in ("light", "full"):
        loaded = FewPromptModel.from_pretrained(tmp_path / kind)
        assert torch.allclose(tiny.logits(loaded, ["love", "a", ""], None, PHOTOS), expected, atol=1e-4)
        tensors = load_file(tmp_path / kind / "model.safetensors")
        assert any(key.startswith("image_model.") for key in tensors) == (kind == "full")
        assert not any("text_model" in key for key in tensors)
    PHOTOS[0].save(tmp_path / "red.png")
    code = """
import json, transformers
classify = transformers.pipeline("image-text-classification", "light", trust_remote_code=True)
print(json.dumps(classify({"text": "love", "image": "red.png"})[0]["score"]))
"""
    printed = python(code=code, without=("hf_fewprompt", "timm", "sentencepiece")).stdout
    assert json.loads(printed) == pytest.approx(expected[0].softmax(0).max().item(), abs=1e-3)


def test_an_export_gives_the_same_answers(model, cli, write_jsonl, tmp_path):
    PHOTOS[0].save(tmp_path / "red.png")
    rows = [{"text": "love", "image": "red.png"}, {"text": "hate"}, {"text": "", "image": "red.png"}]
    model.save_pretrained(tmp_path / "model")
    assert cli("export", tmp_path / "model", "--output-dir", tmp_path / "onnx").status == 0
    own, exported = (
        cli("predict", tmp_path / n, write_jsonl(rows), "--precision", "fp32").rows() for n in ("model", "onnx")
    )
    assert [row["confidence"] for row in exported] == pytest.approx([row["confidence"] for row in own], abs=1e-4)


def test_the_papers_methods_make_tokens_of_any_backbones_features(make_model, image_text_model):
    model = make_model(method="pvlm", image_backbone=image_text_model)
    assert (model.photo, model.prompt.image.narrow.in_features) == (None, 16)


def test_a_text_model_is_no_image_backbone(make_model, backbone):
    with pytest.raises(FewPromptError, match="neither a timm model nor"):
        make_model(image_backbone=backbone())

import json
import pickle
import shutil
import socket
import time

import huggingface_hub
import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification

from hf_fewprompt import FewPromptError, FewPromptModel
from hf_fewprompt.hub import locating

from .. import tiny

TEXTS = ["love it", "the film was bad"]
LOADERS = pytest.mark.parametrize("loader", [FewPromptModel, AutoModelForSequenceClassification])


@pytest.fixture(scope="module")
def folders(make_model, tmp_path_factory):
    root = tmp_path_factory.mktemp("kinds")
    for kind, tuning in (("light", "lora"), ("full", "full")):
        tiny.perturb(make_model(tuning=tuning)).save_pretrained(root / kind)
    return root


@pytest.fixture(params=["light", "full"])
def folder(folders, request):
    return folders / request.param


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_forward_gives_the_encoders_states_and_attentions(make_model, family):
    model = make_model(family, attn_implementation="eager")
    batch = model.processor(TEXTS[:1]).to(model.device)
    embeddings = tiny.embeddings(model, TEXTS[:1])
    output = model(**batch, output_hidden_states=True, output_attentions=True)
    layers, length = model.config.text_config.num_hidden_layers, embeddings.shape[1]
    assert (len(output.hidden_states), len(output.attentions)) == (layers + 1, layers)
    assert torch.allclose(output.hidden_states[-1], model.language_model.base_model(inputs_embeds=embeddings)[0])
    assert output.attentions[0].shape[-2:] == (length, length)
    assert list(model(**batch)) == ["logits"]


def test_attentions_are_refused_until_the_kernel_gives_them(folder):
    model = AutoModel.from_pretrained(folder)
    with pytest.raises(FewPromptError, match="output_attentions needs eager"):
        model(**model.processor(TEXTS), output_attentions=True)
    model.set_attn_implementation("eager")
    assert model(**model.processor(TEXTS), output_attentions=True).attentions[0].shape[0] == 2


@pytest.mark.parametrize("name", ["position_ids", "inputs_embeds", "head_mask", "pixel_values", "labels"])
def test_forward_refuses_what_it_cannot_use(make_model, name):
    model = make_model()
    with pytest.raises(FewPromptError, match=name):
        model(**model.processor(TEXTS).to(model.device), **{name: torch.ones(2, 2)})


@LOADERS
def test_loading_applies_settings(folder, loader):
    model = loader.from_pretrained(folder, output_attentions=True, output_hidden_states=True)
    assert list(model(**model.processor(TEXTS))) == ["logits", "hidden_states", "attentions"]
    names = {"id2label": {0: "down", 1: "up"}, "label2id": {"down": 0, "up": 1}, "num_labels": 2}
    model = loader.from_pretrained(
        folder, attn_implementation="eager", max_length=40, use_safetensors=True, ignore_mismatched_sizes=False, **names
    )
    assert model.language_model.config._attn_implementation == "eager"
    assert model.processor.spec.labels == ("down", "up")
    assert model.processor.spec.room == loader.from_pretrained(folder).config.spec.room - (128 - 40)


@LOADERS
@pytest.mark.parametrize("labels", [[0, 1], [False, True], [0.5, 1.5]])
def test_labels_that_are_numbers_are_renamed_too(make_model, loader, labels, tmp_path):
    words = dict(zip(labels, ["bad", "good"], strict=True))
    (model := make_model(labels=labels, label_words=words, label_map=words)).save_pretrained(tmp_path / "old")
    loader.from_pretrained(tmp_path / "old", id2label={0: "down", 1: "up"}).save_pretrained(tmp_path / "new")
    renamed = loader.from_pretrained(tmp_path / "new")
    assert renamed.predict(TEXTS) == [["down", "up"][labels.index(label)] for label in model.predict(TEXTS)]
    assert (renamed.config.label2id, renamed.config.label_map) == ({"down": 0, "up": 1}, {"down": "bad", "up": "good"})


@LOADERS
def test_loading_takes_a_subfolder_and_reports(folder, loader):
    options = {"subfolder": folder.name, "output_loading_info": True, "device_map": "cpu", "low_cpu_mem_usage": True}
    model, report = loader.from_pretrained(folder.parent, **options)
    assert not any(report.values())
    assert torch.equal(tiny.logits(model, TEXTS), tiny.logits(AutoModel.from_pretrained(folder), TEXTS))


@LOADERS
@pytest.mark.parametrize(
    "argument",
    [
        {"variant": "fp16"},
        {"use_safetensors": False},
        {"ignore_mismatched_sizes": True},
        {"quantization_config": {"load_in_8bit": True}},
        {"key_mapping": {"a": "b"}},
        {"num_labels": 5},
        {"template": "{mask} {text}"},
        {"problem_type": "regression"},
        {"hidden_dropout_prob": 0.3},
    ],
)
def test_loading_refuses_by_name(folder, loader, argument):
    with pytest.raises(FewPromptError, match=next(iter(argument))):
        loader.from_pretrained(folder, **argument)


@pytest.mark.parametrize(
    "argument", [{"variant": "fp16"}, {"max_shard_size": "1KB"}, {"safe_serialization": False}, {"private": True}]
)
def test_saving_refuses_by_name(make_model, tmp_path, argument):
    with pytest.raises(FewPromptError, match=next(iter(argument))):
        make_model().save_pretrained(tmp_path / "out", **argument)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_pickled_model_scores_the_same_in_another_process(mixed_folder, tmp_path, python):
    model = AutoModel.from_pretrained(mixed_folder)
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(model))
    code = (
        f"import pickle; print(pickle.load(open('model.pkl', 'rb')).predict_proba({TEXTS}, precision='fp32').tolist())"
    )
    found = torch.tensor(json.loads(python(code=code).stdout))
    assert torch.allclose(found, tiny.logits(model, TEXTS).softmax(-1), atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_predict_works_in_any_dtype(mixed_folder, dtype, precision):
    rows = (TEXTS, ["screen", ""], [tiny.photo("red"), None])
    expected = AutoModel.from_pretrained(mixed_folder).predict_proba(*rows, precision="fp32")
    found = AutoModel.from_pretrained(mixed_folder, dtype=dtype).predict_proba(*rows, precision=precision)
    assert found == pytest.approx(expected, abs=0.1)


@LOADERS
def test_moved_backbones_are_given_by_path(backbone, image_backbone, folders, tmp_path, loader):
    text, image = shutil.copytree(backbone(), tmp_path / "text"), shutil.copytree(image_backbone, tmp_path / "image")
    model = tiny.perturb(FewPromptModel.from_backbone(text, tiny.LABELS, image_backbone=image))
    model.save_pretrained(tmp_path / "model")
    moved = {"backbone": str(text.rename(tmp_path / "a")), "image_backbone": image.rename(tmp_path / "b")}
    with pytest.raises(FewPromptError, match='backbone="its new path"'):
        loader.from_pretrained(tmp_path / "model")
    other = tiny.save_backbone("bert", tmp_path / "other", seed=1)
    with pytest.raises(FewPromptError, match="does not match"):
        loader.from_pretrained(tmp_path / "model", **{**moved, "backbone": other})
    with pytest.raises(FewPromptError, match="loads no backbone"):
        loader.from_pretrained(folders / "full", backbone=moved["backbone"])
    loader.from_pretrained(tmp_path / "model", **moved).save_pretrained(tmp_path / "model")
    assert torch.equal(tiny.logits(loader.from_pretrained(tmp_path / "model"), TEXTS), tiny.logits(model, TEXTS))


def test_a_starter_loads_by_name(folders, monkeypatch):
    monkeypatch.setattr(locating, "STARTERS", folders)
    model, expected = FewPromptModel.from_pretrained("light"), AutoModel.from_pretrained(folders / "light")
    model.load_adapter("light", "again")
    model.set_adapter("again")
    assert torch.equal(tiny.logits(model, TEXTS), tiny.logits(expected, TEXTS))


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("lost", ["tokenizer*", "tokenizer.json"])
def test_a_backbone_without_its_vocabulary_is_refused(backbone, tmp_path, family, lost):
    bare = shutil.copytree(backbone(family), tmp_path / "bare", ignore=shutil.ignore_patterns(lost))
    with pytest.raises(FewPromptError, match="lacks usable tokenizer files"):
        FewPromptModel.from_backbone(bare, tiny.LABELS)


def test_a_checkpoint_without_its_vocabulary_is_refused(folder, tmp_path):
    bare = shutil.copytree(folder, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer.json"))
    with pytest.raises(FewPromptError, match="lacks usable tokenizer files"):
        AutoModel.from_pretrained(bare)


def test_without_a_network_the_cache_serves_or_the_cause_is_named_at_once(
    hub, backbone, tmp_path, monkeypatch, cli, write_jsonl
):
    hub.upload("lab/bert", backbone())
    model = FewPromptModel.from_backbone("lab/bert", tiny.LABELS)
    model.save_pretrained(tmp_path / "model")
    monkeypatch.setattr(time, "sleep", lambda seconds: pytest.fail("It waited to retry."))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", url)
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", url)
        assert torch.equal(tiny.logits(AutoModel.from_pretrained(tmp_path / "model"), TEXTS), tiny.logits(model, TEXTS))
        next((tmp_path / "cache").rglob("model.safetensors")).unlink()
        for load in (
            lambda: FewPromptModel.from_pretrained(tmp_path / "model"),
            lambda: FewPromptModel.from_pretrained("me/reviews"),
            lambda: FewPromptModel.from_backbone("lab/bert", tiny.LABELS),
            lambda: FewPromptModel.from_backbone("lab/other", tiny.LABELS),
        ):
            with pytest.raises(FewPromptError, match="the Hub cannot be reached"):
                load()
        assert "the Hub cannot be reached" in cli("export", "me/reviews", "--output-dir", tmp_path / "out").err
        rows = write_jsonl(tiny.rows(8))
        assert "the Hub cannot be reached" in cli("train", rows, "--output-dir", tmp_path / "out").err

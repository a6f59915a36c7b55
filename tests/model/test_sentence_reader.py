import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from datasets import Dataset
from huggingface_hub.errors import LocalEntryNotFoundError
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch.nn.functional import normalize
from transformers import AutoModel, AutoTokenizer, pipeline

from hf_fewprompt import FewPromptError, FewPromptModel, FewPromptTrainer, FewPromptTrainingArguments, load
from hf_fewprompt.model import backbones

from .. import tiny

INPUTS = (["Love it </s> [SEP]", "the film was bad", ""], ["battery life", "", ""])


@pytest.fixture(scope="module")
def two_readers(make_model, sentence_backbone):
    return lambda **options: tiny.perturb(
        make_model("roberta", sentence_backbone=sentence_backbone, aspect=True, **options)
    )


@pytest.fixture(scope="module")
def plain(make_model, sentence_backbone):
    return make_model("roberta", sentence_backbone=sentence_backbone, aspect=True).cpu()


@given(
    st.lists(st.sampled_from([*tiny.WORDS, "[SEP]", "it's", "Hello,", "42"]), max_size=12),
    st.sampled_from(["", "screen"]),
)
def test_its_features_are_the_encoders_mean_state_for_the_text_itself(plain, sentence_backbone, words, aspect):
    text = " ".join(words)
    tokenizer = AutoTokenizer.from_pretrained(sentence_backbone, split_special_tokens=True)
    tokens = tokenizer("query: " + (f"{aspect}: {text}" if aspect else text), return_tensors="pt")
    expected = AutoModel.from_pretrained(sentence_backbone)(**tokens).last_hidden_state[0].mean(0)
    batch = plain.processor([text, "a longer text that pads the first one " * 2], [aspect, ""])
    found = plain(**batch, reader="sentence", output_masks=True).mask_features[0, 0]
    assert torch.allclose(found, expected / expected.norm(), atol=1e-5)


def test_chinese_reaches_the_sentence_encoder_without_spaces(make_model, backbone):
    model = make_model("bert", sentence_backbone=backbone("roberta"))
    ids = model.retokenizer(model.processor("屏幕很好。"))["sentence_input_ids"]
    assert ids[0].tolist() == AutoTokenizer.from_pretrained(backbone("roberta"))("屏幕很好。").input_ids


def test_label_names_classify_before_any_example(sentence_backbone):
    names = ["sport", "money", "battery_life"]
    assert FewPromptModel.from_backbone(sentence_backbone, names).predict(["sport", "money", "battery life"]) == names


def test_the_readers_scores_add_up(two_readers):
    model = two_readers().eval()
    batch = model.processor(*INPUTS).to(model.device)
    both, sentence, prompt = (model(**batch, reader=name).logits for name in (None, "sentence", "prompt"))
    assert torch.allclose(both, (sentence + prompt).log_softmax(-1), atol=1e-5)
    with pytest.raises(FewPromptError, match="reader must be"):
        model(**batch, reader="photo")


@pytest.mark.parametrize("tuning", ["lora", "full"])
@pytest.mark.parametrize("alone", [False, True])
def test_saving_merging_pickling_and_export_keep_the_scores(
    two_readers, sentence_backbone, cli, tmp_path, tuning, alone
):
    model = two_readers(tuning=tuning)
    if alone:
        model = tiny.perturb(FewPromptModel.from_backbone(sentence_backbone, tiny.LABELS, aspect=True, tuning=tuning))
    expected = tiny.logits(model, *INPUTS)
    model.save_pretrained(tmp_path / "saved")
    assert (tmp_path / "saved" / "sentence_tokenizer.json").exists() == (tuning == "full")
    loaded = AutoModel.from_pretrained(tmp_path / "saved")
    pickle.loads(pickle.dumps(loaded)).merge_and_unload().save_pretrained(tmp_path / "merged")
    for again in (loaded, AutoModel.from_pretrained(tmp_path / "merged")):
        assert torch.allclose(tiny.logits(again, *INPUTS), expected, atol=1e-4)
    if tuning == "lora":
        assert cli("export", tmp_path / "saved", "--output-dir", tmp_path / "onnx").status == 0
        exported = load(tmp_path / "onnx").scorer
        found = exported.read(dict(model.processor(*INPUTS, return_tensors="np")), None)[0]
        assert torch.allclose(torch.from_numpy(found), expected, atol=1e-3)


@pytest.mark.slow
def test_stock_transformers_runs_and_trains_both_readers_without_this_package(two_readers, tmp_path, python):
    model = two_readers().cpu()
    model.save_pretrained(tmp_path / "model")
    code = """
import json, transformers as t
options = {"trust_remote_code": True}
tokenizer, model = (auto.from_pretrained("model", **options) for auto in (t.AutoTokenizer, t.AutoModel))
found = [model(**tokenizer(["love it"], ["screen"], return_tensors="pt")).logits.softmax(-1).max().item()]
found.append(t.pipeline("text-classification", "model", **options)({"text": "love it", "text_pair": "screen"})["score"])
with_photos = t.pipeline("image-text-classification", "model", **options)
found.append(with_photos({"text": "love it", "aspect": "screen"})[0]["score"])
rows = [{**tokenizer(text), "labels": n} for n, text in enumerate(["hate the film", "love it"])]
arguments = t.TrainingArguments("trained", max_steps=2, learning_rate=0.01, use_cpu=True, report_to=[])
trainer = t.Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer)
trainer.train()
trainer.save_model()
print(json.dumps(found))
"""
    found = json.loads(python(code=code, without=("hf_fewprompt", "sentence_transformers")).stdout.splitlines()[-1])
    assert found == pytest.approx([tiny.logits(model, ["love it"], ["screen"]).softmax(-1).max().item()] * 3, abs=1e-4)
    trained = AutoModel.from_pretrained(tmp_path / "trained")
    for name, encoder in model.encoders.items():
        assert not all(map(torch.equal, encoder.parameters(), trained.encoders[name].parameters()))


def test_the_trainer_can_train_one_reader_alone(two_readers, tmp_path):
    model = two_readers()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    arguments = FewPromptTrainingArguments(tmp_path, max_steps=2, reader="sentence", rdrop_alpha=1.0, warmup_steps=0)
    FewPromptTrainer(model, arguments, train_dataset=Dataset.from_list(tiny.rows())).train()
    changed = {
        name.split(".")[0] for name, tensor in model.state_dict().items() if not torch.equal(tensor, before[name])
    }
    assert changed == {"sentence", "sentence_model"}
    assert model.prompt.verbalizer.weight.requires_grad


def test_named_adapters_share_the_sentence_encoder(two_readers, make_model, tmp_path):
    models = {
        "first": two_readers(),
        "second": two_readers(labels=["a", "b", "c"]),
        "one": make_model("roberta", aspect=True),
    }
    for name, model in models.items():
        model.save_pretrained(tmp_path / name)
    host = FewPromptModel.from_pretrained(tmp_path / "one")
    embeddings = set()
    for name in ("first", "second", "one"):
        host.load_adapter(tmp_path / name, name)
        host.set_adapter(name)
        assert torch.allclose(tiny.logits(host, *INPUTS), tiny.logits(models[name], *INPUTS), atol=1e-4)
        if host.sentence is not None:
            embeddings.add(host.sentence_model.get_input_embeddings().weight.data_ptr())
    assert len(embeddings) == 1


def test_a_moved_sentence_encoder_is_found_by_argument(make_model, sentence_backbone, tmp_path):
    model = make_model(sentence_backbone=shutil.copytree(sentence_backbone, tmp_path / "old"))
    model.save_pretrained(tmp_path / "model")
    (tmp_path / "old").rename(tmp_path / "new")
    with pytest.raises(FewPromptError, match="sentence_backbone="):
        FewPromptModel.from_pretrained(tmp_path / "model")
    again = FewPromptModel.from_pretrained(tmp_path / "model", sentence_backbone=tmp_path / "new")
    assert np.allclose(tiny.logits(again, ["love"]), tiny.logits(model, ["love"]), atol=1e-5)


@pytest.mark.parametrize(
    ("pooling", "mode"), [({"pooling_mode_cls_token": True}, "cls"), ({"pooling_mode": "lasttoken"}, None)]
)
def test_an_encoders_own_pooling_is_used_or_refused(sentence_backbone, tmp_path, pooling, mode):
    folder = shutil.copytree(sentence_backbone, tmp_path / "encoder")
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
    if mode is None:
        with pytest.raises(FewPromptError, match="pools by 'lasttoken'"):
            FewPromptModel.from_backbone(folder, tiny.LABELS)
        return
    model = FewPromptModel.from_backbone(folder, tiny.LABELS)
    output = model(**model.processor("love it"), output_masks=True, output_hidden_states=True)
    assert torch.cosine_similarity(output.mask_features[0], output.hidden_states[-1][:, 0]).item() == pytest.approx(1)


def with_own_modules(sentence_backbone, folder, pooling="mean_tokens"):
    """An encoder with two Dense modules around a Normalize, a default prompt and a short length."""
    shutil.copytree(sentence_backbone, folder)
    paths = ["", "1_Pooling", "2_Dense", "3_Normalize", "4_Dense"]
    kinds = [path[2:] or "Transformer" for path in paths]
    files = {
        "modules.json": [
            {"path": p, "type": f"sentence_transformers.models.{k}"} for p, k in zip(paths, kinds, strict=True)
        ],
        "1_Pooling/config.json": {f"pooling_mode_{pooling}": True},
        "config_sentence_transformers.json": {"prompts": {"a": "topic: ", "b": "no"}, "default_prompt_name": "a"},
        "sentence_bert_config.json": {"max_seq_length": 24},
    }
    layers = {"2_Dense": (torch.nn.Linear(24, 10), "Tanh"), "4_Dense": (torch.nn.Linear(10, 6, bias=False), "Identity")}
    for path, (layer, activation) in layers.items():
        (folder / path).mkdir()
        save_file(
            {f"linear.{key}": tensor for key, tensor in layer.state_dict().items()}, folder / path / "model.safetensors"
        )
        sizes = {"in_features": layer.in_features, "out_features": layer.out_features, "bias": layer.bias is not None}
        files[f"{path}/config.json"] = {**sizes, "activation_function": f"torch.nn.modules.activation.{activation}"}
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return [layer for layer, _ in layers.values()]


@pytest.mark.parametrize(("pooling", "pool"), [("mean_tokens", torch.mean), ("max_tokens", torch.amax)])
def test_an_encoders_dense_modules_prompt_and_length_are_honoured(sentence_backbone, cli, tmp_path, pooling, pool):
    first, second = with_own_modules(sentence_backbone, tmp_path / "encoder", pooling)
    tokens = AutoTokenizer.from_pretrained(sentence_backbone)("topic: love it", return_tensors="pt")
    pooled = pool(AutoModel.from_pretrained(sentence_backbone)(**tokens).last_hidden_state, 1)
    expected = normalize(second(normalize(first(pooled).tanh())))
    FewPromptModel.from_backbone(tmp_path / "encoder", tiny.LABELS).save_pretrained(tmp_path / "light")
    AutoModel.from_pretrained(tmp_path / "light").merge_and_unload().save_pretrained(tmp_path / "full")
    for kind in ("light", "full"):
        model = AutoModel.from_pretrained(tmp_path / kind)
        found = model(**model.processor(["love it", "the film was very bad"]), output_masks=True).mask_features
        assert torch.allclose(found[0], expected, atol=1e-5)
        assert model.config.max_length == 24
    assert cli("export", tmp_path / "light", "--output-dir", tmp_path / "onnx").status == 0
    exported = load(tmp_path / "onnx").classify(["love it"])[0]["scores"]
    assert list(exported.values()) == pytest.approx(model.predict_proba(["love it"], precision="fp32")[0], abs=1e-4)


def test_a_failed_request_for_the_pooling_file_is_an_error(sentence_backbone, hub, monkeypatch):
    hub.upload("lab/encoder", sentence_backbone)
    download = backbones.hf_hub_download

    def failing(repo_id, name, **options):
        if "Pooling" in name:
            raise LocalEntryNotFoundError("The request failed.")
        return download(repo_id, name, **options)

    monkeypatch.setattr(backbones, "hf_hub_download", failing)
    with pytest.raises(FewPromptError, match="The request failed"):
        FewPromptModel.from_backbone("lab/encoder", tiny.LABELS)


def test_a_character_that_only_the_sentence_encoder_knows_reaches_it(make_model, backbone, cli, tmp_path):
    texts = ["屏幕😍", "屏幕😡"]
    tiny.perturb(make_model("bert", sentence_backbone=backbone("roberta"))).save_pretrained(tmp_path / "model")
    model = AutoModel.from_pretrained(tmp_path / "model")
    by_reader = {name: model(**model.processor(texts), reader=name).logits for name in model.readers}
    assert torch.allclose(*by_reader["prompt"])  # To the masked LM, both are still the unknown token.
    assert not torch.allclose(*by_reader["sentence"], atol=1e-3)
    expected = model.predict_proba(texts, precision="fp32").max(1)
    stock = pipeline("text-classification", model=tmp_path / "model", device="cpu")
    assert [answer["score"] for answer in stock(texts)] == pytest.approx(expected, abs=1e-5)
    assert cli("export", tmp_path / "model", "--output-dir", tmp_path / "onnx").status == 0
    assert [row["confidence"] for row in load(tmp_path / "onnx").classify(texts)] == pytest.approx(expected, abs=1e-4)

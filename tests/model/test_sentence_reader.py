import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModel, AutoTokenizer

from hf_fewprompt import FewPromptError, FewPromptModel, FewPromptTrainer, FewPromptTrainingArguments
from hf_fewprompt.hub.locating import locate_model
from hf_fewprompt.inference.loading import load_classifier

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
    ids = model.sentence_inputs(**model.processor("屏幕很好。"))["sentence_input_ids"]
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
        exported = load_classifier(locate_model(tmp_path / "onnx"))
        found = exported.read(dict(model.processor(*INPUTS, return_tensors="np")))[0]
        assert torch.allclose(torch.from_numpy(found), expected, atol=1e-3)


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
    ("pooling", "mode"), [({"pooling_mode_cls_token": True}, "cls"), ({"pooling_mode": "max"}, None)]
)
def test_an_encoders_own_pooling_is_used_or_refused(sentence_backbone, tmp_path, pooling, mode):
    folder = shutil.copytree(sentence_backbone, tmp_path / "encoder")
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
    if mode is None:
        with pytest.raises(FewPromptError, match="pools by 'max'"):
            FewPromptModel.from_backbone(folder, tiny.LABELS)
        return
    model = FewPromptModel.from_backbone(folder, tiny.LABELS)
    output = model(**model.processor("love it"), output_masks=True, output_hidden_states=True)
    assert torch.cosine_similarity(output.mask_features[0], output.hidden_states[-1][:, 0]).item() == pytest.approx(1)

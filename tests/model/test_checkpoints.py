import json
import os
import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModel, AutoModelForMaskedLM, AutoModelForSequenceClassification, AutoProcessor

from hf_fewprompt import FewPromptError, FewPromptModel, FewPromptProcessor

from .. import tiny

INPUTS = (["love it </s> [SEP]", "the film was bad"], ["battery life", ""], [tiny.photo("red"), None])


def edit_config(folder, **fields):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, **fields}))


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("tuning", ["prompt", "lora", "full"])
def test_load_save_load_keeps_everything(make_model, tmp_path, family, tuning):
    model = tiny.perturb(make_model(family, mixed=True, tuning=tuning))
    model.calibration.log_prior += torch.tensor([0.5, -0.5], device=model.device)
    model.save_pretrained(tmp_path / "first")
    AutoModel.from_pretrained(tmp_path / "first").save_pretrained(tmp_path / "second")
    again = AutoModelForSequenceClassification.from_pretrained(tmp_path / "second").to(model.device)
    assert torch.allclose(tiny.logits(again, *INPUTS), tiny.logits(model, *INPUTS), atol=1e-5)
    assert again.config.checkpoint_kind == ("full" if tuning == "full" else "light")
    assert sorted(os.listdir(tmp_path / "first")) == sorted(os.listdir(tmp_path / "second"))
    assert [p.requires_grad for p in again.parameters()] == [p.requires_grad for p in model.parameters()]


@pytest.mark.slow
def test_checkpoints_work_through_stock_transformers_without_this_package(make_model, mixed_folder, tmp_path, python):
    full = tiny.perturb(make_model("modernbert", aspect=True, tuning="full")).cpu()
    full.save_pretrained(tmp_path / "full")
    tiny.photo("red").save(tmp_path / "red.png")
    text_only = """
import json, os, warnings, transformers as t
t.PreTrainedModel, t.Pipeline, t.ProcessorMixin, t.AutoModelForMaskedLM
before = dict(os.environ), list(warnings.filters)
t.dynamic_module_utils.get_class_from_dynamic_module("modeling_fewprompt.FewPromptModel", "full")
assert (dict(os.environ), warnings.filters) == before
tokenizer = t.AutoTokenizer.from_pretrained("full", trust_remote_code=True)
tokens = tokenizer(["love </s> it"], ["screen"], return_tensors="pt")
found = [auto.from_pretrained("full", trust_remote_code=True)(**tokens).logits.softmax(-1).max().item()
         for auto in (t.AutoModel, t.AutoModelForSequenceClassification)]
classify = t.pipeline("text-classification", model="full", trust_remote_code=True)
found.append(classify({"text": "love </s> it", "text_pair": "screen"})["score"])
print(json.dumps(found))
"""
    found = json.loads(
        python(
            code=text_only, without=("hf_fewprompt", "timm", "torchvision", "PIL", "peft", "mailparser_reply")
        ).stdout
    )
    assert found == pytest.approx(
        [tiny.logits(full, ["love </s> it"], ["screen"]).softmax(-1).max().item()] * 3, abs=1e-4
    )

    with_photos = f"""
import json, transformers as t
folder = {str(mixed_folder)!r}
classify = t.pipeline("image-text-classification", model=folder, trust_remote_code=True)
rows = [{{"text": "love", "aspect": "screen", "image": image}} for image in ("red.png", None, "lost.png")]
batch = t.AutoProcessor.from_pretrained(folder, trust_remote_code=True)(text="love", aspect="screen", images="red.png")
classify.model.save_pretrained("again")
direct = t.AutoModel.from_pretrained("again", trust_remote_code=True)(**batch).logits.softmax(-1).max().item()
print(json.dumps([direct, classify(rows, batch_size=3)]))
"""
    direct, answers = json.loads(python(code=with_photos, without=("hf_fewprompt",)).stdout)
    expected = tiny.logits(
        AutoModel.from_pretrained(mixed_folder), ["love"] * 3, ["screen"] * 3, [tiny.photo("red"), None, None]
    )
    assert [answer["score"] for answer in answers] == pytest.approx(expected.softmax(-1).amax(-1).tolist(), abs=1e-4)
    assert direct == pytest.approx(answers[0]["score"], abs=1e-4)
    assert ["warning" in answer for answer in answers] == [False, False, True]
    assert sorted(os.listdir(tmp_path / "again")) == sorted(os.listdir(mixed_folder))


def test_auto_classes_find_the_installed_code(mixed_folder):
    assert AutoConfig.from_pretrained(mixed_folder).template == tiny.MIXED_TEMPLATE
    assert isinstance(AutoProcessor.from_pretrained(mixed_folder), FewPromptProcessor)


def test_a_light_checkpoint_holds_only_what_was_trained(mixed_folder, backbone):
    assert all(
        key.startswith(("prompt.", "calibration.")) or ".lora_" in key
        for key in load_file(mixed_folder / "model.safetensors")
    )
    plain = {
        k.replace(".base_layer", ""): v
        for k, v in AutoModel.from_pretrained(mixed_folder).language_model.state_dict().items()
    }
    assert all(
        torch.equal(plain[key], value)
        for key, value in AutoModelForMaskedLM.from_pretrained(backbone()).state_dict().items()
    )


def test_a_trained_image_backbone_is_saved(make_model, tmp_path):
    model = tiny.perturb(make_model(mixed=True, train_image_backbone=True))
    model.save_pretrained(tmp_path)
    assert torch.equal(
        tiny.logits(AutoModel.from_pretrained(tmp_path).to(model.device), *INPUTS), tiny.logits(model, *INPUTS)
    )


@pytest.mark.parametrize("tuning", ["lora", "full"])
@pytest.mark.parametrize("device_map", ["cpu", "auto", {"": "cpu"}])
def test_dtype_and_device_map_are_honoured(make_model, tmp_path, tuning, device_map):
    model = tiny.perturb(make_model(mixed=True, tuning=tuning))
    model.save_pretrained(tmp_path)
    half = AutoModel.from_pretrained(tmp_path, dtype=torch.bfloat16, device_map=device_map)
    assert {p.dtype for p in half.parameters()} == {torch.bfloat16}
    assert half.device.type == (model.device.type if device_map == "auto" else "cpu")
    assert torch.allclose(tiny.logits(half, *INPUTS).softmax(-1), tiny.logits(model, *INPUTS).softmax(-1), atol=0.1)


def test_merging_over_the_weights_gives_the_same_model_and_leaves_the_backbones_file_alone(trained):
    expected = tiny.logits(AutoModel.from_pretrained(trained), ["love it"])
    for _ in range(2):
        merged = AutoModel.from_pretrained(trained).merge_and_unload(overwrite=True)
        assert torch.allclose(tiny.logits(merged, ["love it"]), expected, atol=1e-4)


def test_a_merged_checkpoint_needs_no_backbone(tmp_path):
    model = tiny.perturb(FewPromptModel.from_backbone(tiny.save_backbone("bert", tmp_path / "base"), tiny.LABELS))
    before = tiny.logits(model, ["love it"])
    model.merge_and_unload().save_pretrained(tmp_path / "merged")
    shutil.rmtree(tmp_path / "base")
    assert torch.allclose(tiny.logits(AutoModel.from_pretrained(tmp_path / "merged"), ["love it"]), before, atol=1e-4)
    assert str(tmp_path) not in (tmp_path / "merged" / "config.json").read_text()


def test_a_backbone_changed_by_hand_is_saved_whole(make_model, tmp_path):
    model = make_model()
    model.get_input_embeddings().weight.data *= 1.5
    model.save_pretrained(tmp_path)
    again = AutoModel.from_pretrained(tmp_path).to(model.device)
    assert torch.allclose(tiny.logits(again, ["a"]), tiny.logits(model, ["a"]), atol=1e-6)


@pytest.mark.parametrize("tuning", ["lora", "full"])
@pytest.mark.parametrize("fault", ["missing", "misshapen"])
def test_a_damaged_checkpoint_is_refused_by_name(make_model, tmp_path, tuning, fault):
    make_model(tuning=tuning).save_pretrained(tmp_path)
    state = {key: value.clone() for key, value in load_file(tmp_path / "model.safetensors").items()}
    del state["calibration.bias"]
    if fault == "misshapen":
        state["calibration.bias"] = torch.zeros(7)
    save_file(state, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(FewPromptError, match=f"{fault} tensors 'calibration.bias'"):
        AutoModel.from_pretrained(tmp_path)


@pytest.mark.parametrize("other", [("bert", 1), ("roberta", 0)])
def test_another_backbone_under_the_same_name_is_refused(tmp_path, other):
    FewPromptModel.from_backbone(tiny.save_backbone("bert", tmp_path / "base"), tiny.LABELS).save_pretrained(
        tmp_path / "m"
    )
    tiny.save_backbone(other[0], tmp_path / "base", seed=other[1])
    with pytest.raises(FewPromptError, match="base' does not match"):
        AutoModel.from_pretrained(tmp_path / "m")


def test_a_newer_format_is_refused(make_model, tmp_path):
    make_model().save_pretrained(tmp_path)
    edit_config(tmp_path, format_version=99)
    with pytest.raises(FewPromptError, match="format_version 99"):
        AutoModel.from_pretrained(tmp_path)


def test_named_adapters_share_one_backbone(make_model, mixed_folder, tmp_path):
    tiny.perturb(make_model(labels=["good", "okay", "bad"], tuning="prompt")).save_pretrained(tmp_path / "three")
    folders = {"default": mixed_folder, "three": tmp_path / "three", "twin": mixed_folder}
    model = AutoModel.from_pretrained(mixed_folder)
    model.load_adapter(folders["three"], "three")
    model.load_adapter(folders["twin"], "twin")
    frozen = {p.data_ptr() for p in model.parameters() if not p.requires_grad}
    for name in ("three", "twin", "default", "three"):
        model.set_adapter(name)
        inputs = INPUTS[:1] if name == "three" else INPUTS
        assert torch.equal(tiny.logits(model, *inputs), tiny.logits(AutoModel.from_pretrained(folders[name]), *inputs))
        assert {p.data_ptr() for p in model.parameters() if not p.requires_grad} <= frozen
    model.delete_adapter("three")
    assert model.adapter_names == ["default", "twin"]
    merged = tiny.logits(model.merge_and_unload(), *INPUTS)
    model.set_adapter(next(iter(model.resting_adapters)))
    assert torch.allclose(tiny.logits(model, *INPUTS), merged, atol=1e-4)
    with pytest.raises(FewPromptError, match="no adapter 'three'"):
        model.set_adapter("three")


def test_an_adapter_of_another_backbone_is_refused(make_model, mixed_folder):
    with pytest.raises(FewPromptError, match="does not match"):
        make_model("roberta").load_adapter(mixed_folder, "other")


@pytest.mark.parametrize("tuning", ["lora", "full"])
def test_get_peft_model_keeps_what_was_learned_and_trains_on(make_model, tmp_path, tuning):
    model = tiny.perturb(make_model(method="aprd", tuning=tuning))
    before = tiny.logits(model, ["love it"])
    settings = LoraConfig(task_type="SEQ_CLS", target_modules=["query"], modules_to_save=["adaptive", "verbalizer"])
    wrapped = get_peft_model(model, settings)
    assert torch.allclose(tiny.logits(wrapped, ["love it"]), before, atol=1e-5)
    wrapped(
        **model.processor(["love it"]).to(model.device), labels=torch.tensor([1], device=model.device)
    ).loss.backward()
    assert any(
        "lora_B.default" in name and p.grad is not None and p.grad.any() for name, p in wrapped.named_parameters()
    )
    after = tiny.logits(tiny.perturb(wrapped), ["love it"])
    wrapped.merge_and_unload().save_pretrained(tmp_path)
    assert torch.allclose(tiny.logits(AutoModel.from_pretrained(tmp_path), ["love it"]), after, atol=1e-4)

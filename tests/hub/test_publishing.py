import inspect
import json
import re
from pathlib import Path

import huggingface_hub
import pytest
import torch
from datasets import Dataset
from huggingface_hub import ModelCard
from transformers import AutoModel, Trainer, TrainingArguments, pipeline

from hf_fewprompt import FewPromptError, FewPromptModel, FewPromptTrainer, FewPromptTrainingArguments
from hf_fewprompt.model import publishing

from .. import tiny
from .test_safe_folder import FORMAT_3


@pytest.fixture
def published_model(hub, backbone, image_backbone):
    """A light model whose backbones are on the Hub."""
    hub.upload("lab/bert", backbone())
    hub.upload("lab/resnet", image_backbone)
    options = {"template": tiny.MIXED_TEMPLATE, "image_backbone": "lab/resnet"}
    return tiny.perturb(FewPromptModel.from_backbone("lab/bert", tiny.LABELS, **options))


def assert_complete_and_clean(files, *secrets):
    needed = {
        "model.safetensors",
        "config.json",
        "tokenizer.json",
        "processor_config.json",
        "README.md",
        "modeling_fewprompt.py",
    }
    assert needed <= files.keys()
    assert {Path(name).suffix for name in files} == {".safetensors", ".json", ".md", ".py"}
    for secret in ("hf_secret_token", *secrets):
        assert not [name for name, content in files.items() if str(secret).encode() in content]


@pytest.mark.slow
def test_push_then_predict_from_an_empty_cache_without_this_package(published_model, hub, python, tmp_path):
    published_model.push_to_hub("me/reviews")
    assert_complete_and_clean(hub.files("me/reviews"), tmp_path.parent)
    # The backbone moves on; the checkpoint must stay with the revision that it was trained on.
    hub.upload("lab/bert", tiny.save_backbone("bert", tmp_path / "newer", seed=1))
    snippet = re.search(r"```python\n(.*?)```", hub.files("me/reviews")["README.md"].decode(), re.DOTALL)[1]
    code = f"""{snippet}
from transformers import AutoModel, AutoTokenizer
tokens = AutoTokenizer.from_pretrained("me/reviews", trust_remote_code=True)(["love it"], return_tensors="pt")
print(AutoModel.from_pretrained("me/reviews", trust_remote_code=True)(**tokens).logits.tolist())
"""
    answer, logits = python(code=code, without=("hf_fewprompt",)).stdout.splitlines()[-2:]
    assert "'label'" in answer
    assert torch.allclose(torch.tensor(json.loads(logits)), tiny.logits(published_model, ["love it"]), atol=1e-5)


def test_revision_and_a_warm_cache_are_honoured(published_model, hub, tmp_path, monkeypatch):
    first, expected = published_model.push_to_hub("me/reviews").oid, tiny.logits(published_model, ["love it"])
    tiny.perturb(published_model, seed=2).push_to_hub("me/reviews")
    options = {"revision": first, "cache_dir": tmp_path / "own", "token": "hf_other"}
    assert torch.equal(tiny.logits(AutoModel.from_pretrained("me/reviews", **options), ["love it"]), expected)
    assert (tmp_path / "own" / "models--lab--bert").exists()
    hub.history.clear()
    assert torch.equal(
        tiny.logits(FewPromptModel.from_pretrained("me/reviews", local_files_only=True, **options), ["love it"]),
        expected,
    )
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert torch.equal(tiny.logits(AutoModel.from_pretrained("me/reviews", **options), ["love it"]), expected)


def test_the_trainer_pushes_the_model_and_nothing_else(published_model, hub, tmp_path):
    folder, rows = tmp_path / "run", Dataset.from_list([{**row, "text": "private words"} for row in tiny.rows(8)])
    options = {"push_to_hub": True, "hub_model_id": "me/run", "hub_token": "hf_secret_token", "save_strategy": "epoch"}
    arguments = FewPromptTrainingArguments(folder, num_train_epochs=1, use_cpu=True, bf16=False, **options)
    trainer = FewPromptTrainer(published_model, arguments, train_dataset=rows, eval_dataset=rows)
    rows.to_json(folder / "train.json")
    trainer.train()
    accuracy = trainer.evaluate()["eval_accuracy"]
    trainer.push_to_hub()
    assert_complete_and_clean(hub.files("me/run"), tmp_path.parent, "private words")
    card = ModelCard(hub.files("me/run")["README.md"].decode()).data
    assert (card.base_model, card.language, card.pipeline_tag) == (
        ["lab/bert", "lab/resnet"],
        "en",
        "text-classification",
    )
    assert (card.eval_results[0].metric_type, card.eval_results[0].metric_value) == ("accuracy", accuracy)


def test_a_local_backbone_is_pushed_only_when_merged(hub, cli, trained, tmp_path):
    refused = cli("push", trained, "me/local")
    assert (refused.status, "--merge" in refused.err, hub.history) == (2, True, {})
    assert cli("push", trained, "me/local", "--merge", "--private").out.strip() == f"{hub.url}/me/local"
    assert hub.private["me/local"]
    assert_complete_and_clean(hub.files("me/local"), tmp_path.parent)
    merged, light = (tiny.logits(AutoModel.from_pretrained(name), ["love it"]) for name in ("me/local", trained))
    assert torch.allclose(merged, light, atol=1e-4)
    (tmp_path / "rows.txt").write_text("film love love\n")
    assert cli("predict", "me/local", tmp_path / "rows.txt").rows()[0]["prediction"] == "positive"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("no token", "no Hub token"), ("refuse", r"refused .*403.*no write access"), ("drop", "upload .* failed")],
)
def test_a_failed_push_is_explained_and_harms_nothing(published_model, hub, tmp_path, monkeypatch, fault, cause):
    before = tiny.logits(published_model, ["love it"])
    hub.fault = fault
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda seconds: None)
    if fault == "no token":
        monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(FewPromptError, match=cause):
        published_model.save_pretrained(tmp_path / "out", push_to_hub=True, repo_id="me/out", merge=True)
    hub.fault = None
    for model in (published_model, AutoModel.from_pretrained(tmp_path / "out")):
        assert torch.equal(tiny.logits(model, ["love it"]), before)
        assert model.config.tuning == "lora"


def test_an_edited_card_is_never_overwritten(published_model, hub, tmp_path):
    published_model.save_pretrained(tmp_path / "out")
    card = tmp_path / "out" / "README.md"
    published_model.config.training_summary["rows"] = 77
    published_model.save_pretrained(tmp_path / "out")
    assert "`77`" in card.read_text()

    edited = card.read_text().replace("## Use", "My own words.\n\n## Use")
    card.write_text(edited)
    published_model.save_pretrained(tmp_path / "out")
    assert card.read_text() == edited
    AutoModel.from_pretrained(tmp_path / "out").push_to_hub("me/edited")
    published_model.push_to_hub("me/edited")
    assert hub.files("me/edited")["README.md"].decode() == edited


def test_labels_stay_text_in_the_card(make_model, tmp_path):
    labels = ["<b>a|b</b>", "`x`\n---\n# y {{ z }}"]
    make_model(labels=labels).save_pretrained(tmp_path / "my model")
    card = ModelCard.load(tmp_path / "my model" / "README.md")
    assert "| `<b>a\\|b</b>` |" in card.text
    assert "| `` `x` --- # y {{ z }} `` |" in card.text


def card_of(hub, repo):
    return ModelCard(hub.files(repo)["README.md"].decode())


def test_a_private_push_never_reaches_a_public_repository(published_model, hub, cli, tmp_path):
    hub.commit("me/open", {})
    published_model.save_pretrained(tmp_path / "model")
    refused = cli("push", tmp_path / "model", "me/open", "--private")
    assert (refused.status, "is public" in refused.err) == (2, True)
    classify = pipeline("image-text-classification", model=published_model)
    for push in (published_model.push_to_hub, classify.push_to_hub):
        with pytest.raises(FewPromptError, match="is public"):
            push("me/open", private=True)
    assert list(hub.history["me/open"].values()) == [{}]


def test_a_push_replaces_our_earlier_model_in_one_commit_and_keeps_the_users_files(hub, cli, trained, tmp_path):
    users = {"notes.md": b"mine", "train.py": b"print()", "onnx/model.onnx": b"theirs"}
    hub.commit("me/reviews", users)
    assert cli("export", trained, "--output-dir", tmp_path / "onnx").status == 0
    export = {file.relative_to(tmp_path / "onnx").as_posix() for file in (tmp_path / "onnx").rglob("*.*")}
    assert {"model.onnx", "model.onnx_data", "fewprompt.json", "tokenizer.json", "handler.py", "README.md"} < export
    checkpoint = {file.name for file in trained.iterdir()}
    for commits, (model, ours) in enumerate([(tmp_path / "onnx", export), (trained, checkpoint)] * 2, start=2):
        assert cli("push", model, "me/reviews", *["--merge"] * (model == trained)).status == 0
        assert hub.files("me/reviews").keys() == ours | users.keys()
        assert users.items() <= hub.files("me/reviews").items()
        assert len(hub.history["me/reviews"]) == commits


def test_the_users_own_export_and_code_survive(published_model, hub, tmp_path):
    hub.commit("me/graph", {"model.onnx": b"theirs"})
    published_model.push_to_hub("me/graph")
    assert hub.files("me/graph")["model.onnx"] == b"theirs"
    hub.commit("me/code", {"images.py": b"mine"})
    (tmp_path / "images.py").write_text("mine")
    for write, place in ((published_model.push_to_hub, "me/code"), (published_model.save_pretrained, tmp_path)):
        with pytest.raises(FewPromptError, match=r"overwrite 'images\.py'"):
            write(place)
    assert (hub.files("me/code"), (tmp_path / "images.py").read_text()) == ({"images.py": b"mine"}, "mine")


@pytest.mark.parametrize("readme", [b"---\nlicense: mit\n---\n", b"---\r\nlicense: mit\r\n---", b"license: mit\n"])
def test_a_licence_alone_joins_our_card_and_stays(published_model, hub, readme):
    hub.commit("me/reviews", {"README.md": readme})
    for rows in (76, 77):
        published_model.config.training_summary["rows"] = rows
        published_model.push_to_hub("me/reviews")
        card = card_of(hub, "me/reviews")
        assert (card.data.license, f"`{rows}`" in card.text) == ("mit", True)


def test_push_arguments_take_effect_or_are_refused(published_model, hub):
    published_model.add_model_tags("shop")
    commit = published_model.push_to_hub("me/reviews", tags=["reviews"], commit_message="A", commit_description="B")
    assert (hub.headers[commit.oid]["summary"], hub.headers[commit.oid]["description"]) == ("A", "B")
    assert {"hf_fewprompt", "shop", "reviews"} <= set(card_of(hub, "me/reviews").data.tags)
    for target, options in (("draft", {"revision": "draft"}), ("main?create_pr=1", {"create_pr": True})):
        commit = tiny.perturb(published_model).push_to_hub("me/reviews", **options)
        assert hub.headers[commit.oid]["target"] == target
    for argument in ({"variant": "fp16"}, {"max_shard_size": "1KB"}):
        with pytest.raises(FewPromptError, match=next(iter(argument))):
            published_model.push_to_hub("me/other", **argument)
    assert "me/other" not in hub.history


@pytest.mark.parametrize(("merge", "relation"), [(False, "adapter"), (True, "finetune")])
def test_the_card_says_how_the_model_relates_to_its_backbones(published_model, hub, merge, relation):
    published_model.push_to_hub("me/reviews", merge=merge)
    assert card_of(hub, "me/reviews").data.base_model_relation == relation


def pushing_trainer(model, folder, **options):
    defaults = {"hub_model_id": "me/run", "use_cpu": True, "bf16": False, "max_steps": 2, "save_steps": 1}
    arguments = FewPromptTrainingArguments(folder, **defaults, **options)
    return FewPromptTrainer(model, arguments, train_dataset=Dataset.from_list(tiny.rows(8)))


@pytest.mark.parametrize(
    ("strategy", "folders"),
    [("every_save", []), ("checkpoint", ["last-checkpoint"]), ("all_checkpoints", ["checkpoint-1", "checkpoint-2"])],
)
def test_the_trainer_pushes_checkpoints_when_asked(published_model, hub, tmp_path, strategy, folders):
    pushing_trainer(published_model, tmp_path / "run", push_to_hub=True, hub_strategy=strategy).train()
    files = hub.files("me/run")
    assert sorted({name.split("/")[0] for name in files if "/" in name}) == folders
    for folder in folders[-1:]:
        for file in (tmp_path / "run" / "checkpoint-2").iterdir():
            assert files[f"{folder}/{file.name}"] == file.read_bytes()


def test_the_trainer_refuses_a_public_repository_before_it_trains(published_model, hub, tmp_path):
    hub.commit("me/run", {})
    with pytest.raises(FewPromptError, match="is public"):
        pushing_trainer(published_model, tmp_path / "run", push_to_hub=True, hub_private_repo=True)
    with pytest.raises(FewPromptError, match="is public"):
        pushing_trainer(published_model, tmp_path / "run").push_to_hub(private=True)
    assert hub.files("me/run") == {}


def test_the_trainers_card_arguments_take_effect_or_are_refused(published_model, hub, tmp_path):
    trainer = pushing_trainer(published_model, tmp_path / "run")
    for argument in ({"blocking": False}, {"model_name": "x"}, {"create_pr": True}):
        with pytest.raises(FewPromptError, match=next(iter(argument))):
            trainer.push_to_hub(**argument)
    trainer.push_to_hub(tags="shop", license="mit", language="de", dataset_tags=["me/rows"], dataset="Our reviews")
    card = card_of(hub, "me/run")
    assert (card.data.license, card.data.language, card.data.datasets) == ("mit", "de", ["me/rows"])
    assert ("shop" in card.data.tags, "`Our reviews`" in card.text) == (True, True)


def test_a_push_is_one_commit_or_none_also_with_xet(published_model, hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", False)
    monkeypatch.setattr(hub, "conflicts", 2)
    for _ in range(2):
        with pytest.raises(FewPromptError, match="409"):
            published_model.push_to_hub("me/reviews")
    assert list(hub.history["me/reviews"].values()) == [{}]
    published_model.push_to_hub("me/reviews")
    assert len(hub.history["me/reviews"]) == 2
    assert_complete_and_clean(hub.files("me/reviews"))


def test_a_push_is_not_mixed_with_one_that_lands_meanwhile(published_model, hub, monkeypatch):
    monkeypatch.setattr(publishing, "save_card", lambda *_: hub.commit("me/reviews", {"model.onnx": b"newer"}))
    with pytest.raises(FewPromptError, match="412"):
        published_model.push_to_hub("me/reviews")
    assert hub.files("me/reviews") == {"model.onnx": b"newer"}


def test_a_push_clears_an_earlier_formats_code_and_spares_a_backbone(published_model, hub):
    config = (FORMAT_3 / "config.json").read_bytes()
    hub.commit("me/old", {"config.json": config, **dict.fromkeys(json.loads(config)["code_files"], b"")})
    for repo in ("me/old", "me/new"):
        published_model.push_to_hub(repo)
    assert hub.files("me/old").keys() == hub.files("me/new").keys()
    with pytest.raises(FewPromptError, match=r"overwrite 'config\.json'"):
        published_model.push_to_hub("lab/bert")
    assert len(hub.history["lab/bert"]) == 1


def test_the_stock_pushes_honour_private(published_model, hub, tmp_path):
    def trainer(repo, **options):
        settings = {"hub_model_id": repo, "use_cpu": True, "max_steps": 1, "save_steps": 1, **options}
        rows = [{**published_model.processor.tokenizer("love it"), "labels": 0}]
        return Trainer(published_model, TrainingArguments(tmp_path / repo, **settings), train_dataset=rows)

    pushes = [
        lambda repo: pipeline("text-classification", model=published_model, tokenizer=tokenizer).push_to_hub(
            repo, private=True
        ),
        lambda repo: trainer(repo, hub_private_repo=True).push_to_hub(),
        lambda repo: trainer(repo, hub_private_repo=True, push_to_hub=True).train(),
    ]
    if "private" in inspect.signature(Trainer.push_to_hub).parameters:  # The oldest transformers lacks it.
        pushes.append(lambda repo: trainer(repo).push_to_hub(private=True))
    tokenizer = published_model.processor.tokenizer
    hub.commit("me/open", {})
    for number, push in enumerate(pushes):
        with pytest.raises(FewPromptError, match="is public"):
            push("me/open")
        assert hub.files("me/open") == {}
        push(f"me/new{number}")
        assert (hub.private[f"me/new{number}"], "model.safetensors" in hub.files(f"me/new{number}")) == (True, True)
    trainer("me/open").push_to_hub()
    assert "model.safetensors" in hub.files("me/open")

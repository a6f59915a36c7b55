import runpy
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModel

from examples.make_samples import write_samples

from . import tiny

EXAMPLES = Path(__file__).parent.parent / "examples"
DATA = EXAMPLES / "data"


@pytest.fixture
def example(monkeypatch, tmp_path):
    """Runs a script in this process, and loads the model that it saves."""

    def run(script, *arguments):
        common = ["--output_dir", tmp_path / "out", "--num_train_epochs", 1, "--save_strategy", "no", "--use_cpu"]
        monkeypatch.setattr(sys, "argv", [script, *map(str, [*arguments, *common])])
        monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
        monkeypatch.syspath_prepend(EXAMPLES)
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return AutoModel.from_pretrained(tmp_path / "out")

    return run


def test_text(example, backbone):
    files = ["--train_file", DATA / "train.csv", "--validation_file", DATA / "test.csv"]
    model = example("run_text_classification.py", *files, "--backbone", backbone())
    assert model.prompt.adaptive.output.weight.any()
    assert model.config.training_summary["scores"][0]["rows"] == 16


def test_text_from_a_data_set_by_name(example, backbone, write_jsonl, tmp_path):
    (tmp_path / "set").mkdir()
    write_jsonl([{"sentence": row["text"], "label": row["label"]} for row in tiny.rows()], "set/train.jsonl")
    options = ["--dataset_name", tmp_path / "set", "--text_column", "sentence", "--backbone", backbone()]
    assert example("run_text_classification.py", *options).config.labels == tiny.LABELS


def test_image_with_aspect(example, backbone, image_backbone):
    files = ["--train_file", DATA / "posts_train.csv", "--validation_file", DATA / "posts_test.csv"]
    model = example(
        "run_image_aspect_classification.py", *files, "--backbone", backbone(), "--image_backbone", image_backbone
    )
    assert "{aspect}" in model.config.template
    assert model.prompt.image.output.weight.any()


@pytest.mark.slow
def test_further_training_without_this_package(python, mixed_folder, tmp_path):
    code = f"sys.path.insert(0, {str(EXAMPLES)!r}); import run_further_training; run_further_training.main()"
    options = [
        "--checkpoint",
        mixed_folder,
        "--train_file",
        DATA / "posts_train.csv",
        "--output_dir",
        "out",
        "--max_steps",
        3,
    ]
    python(*options, code=code, without=("hf_fewprompt",), HF_DATASETS_CACHE=str(tmp_path / "cache"))
    before, after = AutoModel.from_pretrained(mixed_folder), AutoModel.from_pretrained(tmp_path / "out")
    assert after.config.checkpoint_kind == "light"
    assert not torch.equal(before.prompt.soft.output.weight, after.prompt.soft.output.weight)


def test_a_starter_is_built_without_the_held_out_texts(example, backbone, write_jsonl):
    rows = [{"text": f"love {n} [smile]", "label": n % 2} for n in range(12)]
    write_jsonl(rows, "corpus.jsonl")
    write_jsonl([{"text": "LOVE  3!"}, {"text": "love 4"}], "test.jsonl")
    corpus = {
        "file": "corpus.jsonl",
        "rows": 99,
        "credit": "Made up",
        "strip": r"\[\w+\]",
        "label_map": dict(enumerate(tiny.LABELS)),
    }
    recipe = {"backbone": backbone(), "language": "en", "labels": ["negative", "neutral", "positive"], "max_length": 64}
    file = write_jsonl([{**recipe, "corpora": [corpus], "held_out": ["test*"]}], "recipe.json")
    model = example("train_starter.py", "--recipe", file, "--data_dir", file.parent)
    assert model.config.training_summary["data_notes"] == "- Made up: 10 rows."


@pytest.mark.slow
def test_a_general_starter_is_resumed_and_has_no_labels(example, backbone, sentence_backbone, write_jsonl, tmp_path):
    write_jsonl([{"text": f"the {word}", "label": tiny.WORDS[n % 4]} for n, word in enumerate(tiny.WORDS)], "one.jsonl")
    write_jsonl([{**row, "text_pair": "the film"} for row in tiny.rows()], "pairs.jsonl")
    write_jsonl([{"text": f"The {tiny.WORDS[0]}!"}], "test.jsonl")
    tasks = [{"file": f"{name}.jsonl", "credit": "Made up", "terms": "CC0"} for name in ("one", "pairs")]
    recipe = {"backbone": backbone(), "sentence_backbone": sentence_backbone, "tasks": tasks, "held_out": ["test*"]}
    file = write_jsonl([{**recipe, "arguments": {"max_steps": 6, "learning_rate": 0.01}}], "recipe.json")
    options = "train_general_starter.py", "--recipe", file, "--data_dir", file.parent
    half, whole = example(*options, "--reader", "sentence"), example(*options)
    assert whole.config.labels == []
    assert f"| one | {len(tiny.WORDS) - 1} | Made up | CC0 |" in whole.config.training_summary["data_notes"]
    trained = [{name: t for name, t in m.state_dict().items() if "lora_B" in name and t.any()} for m in (half, whole)]
    assert {name.partition(".")[0] for name in trained[1]} == {"sentence_model", "language_model"}
    assert trained[0]
    assert all(torch.equal(tensor, trained[1][name]) for name, tensor in trained[0].items())


def test_the_samples_are_what_their_script_writes(tmp_path):
    write_samples(tmp_path)
    assert all(file.read_bytes() == (DATA / file.name).read_bytes() for file in tmp_path.glob("*.csv"))
    assert {file.name for file in tmp_path.rglob("*")} | {"inbox.csv"} == {file.name for file in DATA.rglob("*")}

"""The folders in `tests/checkpoints` were written by released code, and are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from hf_fewprompt import FewPromptModel, fit, load
from hf_fewprompt.hub.locating import locate_model
from hf_fewprompt.model.task_spec import FORMAT_VERSION

from .. import tiny

RELEASED = Path(__file__).parent.parent / "checkpoints"
INPUTS = (["love it </s> [SEP]", "the film was bad"], ["battery life", ""], [tiny.photo("red"), None])


def recorded(name):
    return torch.tensor(json.loads(Path(name).read_text()))


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("kind", ["light", "full"])
def test_checkpoints_open_and_save_with_the_same_scores(version, kind, monkeypatch, tmp_path):
    monkeypatch.chdir(RELEASED / f"format_{version}")  # A light one names its backbones relative to this folder.
    model = FewPromptModel.from_pretrained(kind)
    assert locate_model(kind).spec == model.config.spec
    model.save_pretrained(tmp_path)
    for loaded in (model, FewPromptModel.from_pretrained(tmp_path)):
        assert torch.allclose(tiny.logits(loaded, *INPUTS), recorded("logits.json"), atol=1e-3)
    assert json.loads((tmp_path / "config.json").read_text())["format_version"] == FORMAT_VERSION


@pytest.mark.parametrize("kind", ["calibrated", "student", "onnx"])
def test_a_fitted_model_its_student_and_its_export_keep_their_scores(kind, monkeypatch):
    monkeypatch.chdir(RELEASED / "format_1")
    answers = load(kind, device="cpu", precision="fp32").classify(INPUTS[0])
    found = torch.tensor([list(answer["scores"].values()) for answer in answers])
    assert torch.allclose(found, recorded(f"{kind}_logits.json").softmax(1), atol=1e-4)


@pytest.mark.parametrize("kind", ["student", "onnx"])
def test_a_student_and_an_export_of_format_2_keep_their_scores(kind, cli, write_jsonl):
    folder, file = RELEASED / "format_2", write_jsonl([{"text": text} for text in INPUTS[0]])
    found = cli("predict", folder / kind, file, "--precision", "fp32").rows()
    for row, expected in zip(found, json.loads((folder / f"{kind}_scores.json").read_bytes()), strict=True):
        assert row["scores"] == pytest.approx(expected, abs=1e-4)


def test_trainer_can_load_the_tensors_of_format_1(monkeypatch):
    monkeypatch.chdir(RELEASED / "format_1")
    model, state = FewPromptModel.from_pretrained("calibrated"), load_file("calibrated/model.safetensors")
    model.calibration.log_prior.zero_()
    assert not model.load_state_dict(state, strict=False).unexpected_keys
    assert torch.equal(model.calibration.log_prior, state["prompt.verbalizer.offset"])


def test_format_1_trains_on_and_can_gain_a_sentence_reader(sentence_backbone, monkeypatch, tmp_path):
    monkeypatch.chdir(shutil.copytree(RELEASED / "format_1", tmp_path / "old"))
    rows = tiny.rows(24, tiny.LABELS[::-1])
    model = fit(rows, start_from="calibrated", sentence_backbone=sentence_backbone, output_dir="calibrated")
    assert list(model.readers) == ["sentence", "prompt"]
    assert FewPromptModel.from_pretrained("calibrated").predict(rows) == [row["label"] for row in rows]

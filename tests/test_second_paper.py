import json

import numpy as np
import pytest
import torch

from benchmarks import second_paper
from benchmarks.runner import scores
from benchmarks.second_paper import HYBRID, LABELS, VARIANTS
from hf_fewprompt.model.prompt_layout import lay_out
from hf_fewprompt.model.template import Template

from . import tiny
from .conftest import ROOT


@pytest.fixture
def small(monkeypatch, backbone, image_backbone):
    sizes = {"BACKBONE": backbone(), "IMAGE_BACKBONE": image_backbone, "PVLM_LSTM_WIDTH": 8, "EPOCHS": 2}
    for name, value in sizes.items():
        monkeypatch.setattr(second_paper, name, value)


def test_the_manual_shows_what_the_committed_results_give(capsys):
    second_paper.main([])
    assert capsys.readouterr().out in (ROOT / "docs" / "papers.md").read_text(encoding="utf-8")


def test_each_committed_run_took_its_best_epoch_on_the_validation_rows():
    for result in second_paper.saved_results(second_paper.RESULTS).values():
        best = max(result["validation"], key=lambda epoch: (epoch["accuracy"], -epoch["loss"]))
        assert (result["rate"], result["epoch"]) == (best["rate"], best["epoch"])


def test_the_ablations_remove_a_mask_or_the_soft_tokens():
    for has_aspects, soft in ((False, 4), (True, 3)):
        templates = [Template.parse(variant.templates[has_aspects]) for variant in VARIANTS]
        counts = [(template.count("mask"), template.count("soft")) for template in templates]
        assert counts == [(1, 0), (2, soft), (2, soft), (2, soft), (1, soft), (2, 0)]


def test_the_lm_reads_the_papers_image_tokens_in_place_of_the_neutral_ones(small):
    model = second_paper.new_model(HYBRID, has_aspects=False, seed=0).cpu().eval()
    project = model.prompt.image.project
    features = torch.randn(1, project.in_features)
    batch = model.batch_of(**model.processor("love it"), image_features=features)
    layout = lay_out(model.config, batch)
    embeddings = model.prompt.embed(layout, model.get_input_embeddings(), batch)[0, layout.positions["image"][0]]
    assert torch.allclose(embeddings.flatten(), project.weight @ features[0] + project.bias, atol=1e-5)


@pytest.mark.parametrize("task", ["mvsa_single", "twitter17"])
def test_the_test_rows_are_scored_by_the_chosen_weights(task, small, monkeypatch, write_jsonl, tmp_path):
    """With the validation rows as the test rows, their loss must be that of the chosen epoch."""

    def with_loss(answers, rows):
        chances = answers.probabilities[range(len(rows)), [LABELS.index(row["label"]) for row in rows]]
        return scores(answers, rows) | {"loss": float(-np.log(chances).mean())}

    monkeypatch.setattr(second_paper, "scores", with_loss)
    (tmp_path / task).mkdir()
    tiny.photo("red").save(tmp_path / task / "red.png")
    part = {"image": "red.png"} if task == "mvsa_single" else {"aspect": "film"}
    for name in ("train_0", "dev_0", "dev", "test"):
        write_jsonl([row | part for row in tiny.rows(12, LABELS)], f"{task}/{name}.jsonl")
    # The second rate wrecks the model, so the last weights are not the best.
    monkeypatch.setattr(second_paper, "RATES", (1e-3, 1.0))
    monkeypatch.setattr(second_paper, "BATCH_SIZE", 6)
    monkeypatch.setattr(second_paper, "VARIANTS", (HYBRID, VARIANTS[-1]))
    monkeypatch.setitem(second_paper.SAMPLES, task, 1)
    for _ in range(2):
        second_paper.main(["--tasks", task, "--data-dir", str(tmp_path), "--results", str(tmp_path / "results.jsonl")])
    hybrid, ablation = map(json.loads, (tmp_path / "results.jsonl").read_text().splitlines())
    assert [len(result["validation"]) for result in (hybrid, ablation)] == [4, 2]
    assert ablation["rate"] == hybrid["rate"]
    losses = {(epoch["rate"], epoch["epoch"]): epoch["loss"] for epoch in hybrid["validation"]}
    assert hybrid["test"]["loss"] == pytest.approx(losses[hybrid["rate"], hybrid["epoch"]], abs=1e-3)

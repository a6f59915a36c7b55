"""`fast` learns cheaper links from the rows themselves, and answers as the model does."""

import itertools
import logging
import random

import huggingface_hub
import numpy as np
import pytest
import torch

import hf_fewprompt
from hf_fewprompt import FewPromptError, FewPromptModel, classify_file, export, fit, load
from hf_fewprompt.inference import classifier, fast, shortcut_fitting, streaming, traced
from hf_fewprompt.inference.chain import Chain
from hf_fewprompt.inference.shortcuts import Shortcuts
from hf_fewprompt.model.predictor import UNLIKE
from hf_fewprompt.model.readers import Exit
from hf_fewprompt.model.rows import Rows

from .. import tiny
from ..fitting.test_finder import reviews

WORDS = ["the", "film", "book", "phone", "food", "love", "hate"]
TEXTS = random.Random(0).sample([" ".join(words) for words in itertools.product(WORDS, repeat=4)], 900)
ODD = ["zq 8x7 kkj vvw", "很好差平烂棒", " ", "love " * 9000]


@pytest.fixture(autouse=True)
def few_rows_are_enough(monkeypatch, tmp_path):
    monkeypatch.setattr(classifier, "MIN_ROWS_FOR_FAST", 200)
    monkeypatch.setattr(fast, "TAUGHT_ROWS", 450)
    monkeypatch.setattr(fast, "HELD_BACK_ROWS", 150)
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(fast, "in_int8", lambda scorer: None)  # Tracing takes seconds, so a test must ask for it.


@pytest.fixture
def int8(few_rows_are_enough, monkeypatch):
    monkeypatch.setattr(fast, "in_int8", traced.in_int8)


@pytest.fixture(scope="module")
def folder(backbone, sentence_backbone, tmp_path_factory):
    """Two readers, and it flags rows that are out of scope."""
    parts = {"backbone": backbone(), "sentence_backbone": sentence_backbone, "output_dir": tmp_path_factory.mktemp("m")}
    return (
        fit(tiny.rows(32), unlabeled_file=TEXTS[:150], tuning="prompt", precision="fp32", **parts)
        and parts["output_dir"]
    )


def opened(folder):
    return load(folder, device="cpu", precision="fp32")


def quickened(model, texts=TEXTS):
    return model.quickened(len(texts), lambda places: Rows([texts[place] for place in places]))


def agreement(found, expected, column="prediction"):
    return np.mean([first[column] == second[column] for first, second in zip(found, expected, strict=True)])


def kept_files(tmp_path):
    return list((tmp_path / "assets").rglob("*.safetensors"))


def test_it_agrees_says_how_well_and_keeps_every_warning(folder, cli, write_jsonl):
    file = write_jsonl([{"text": text} for text in ODD + TEXTS])
    plain, quick = (cli("predict", folder, file, "--precision", "fp32", *more) for more in ([], ["--fast"]))
    assert agreement(quick.rows(), plain.rows()) >= 0.97
    assert "rows held back" in quick.err
    assert [row.get("warning") for row in quick.rows()[:4]] == [row.get("warning") for row in plain.rows()[:4]]
    assert quick.rows()[0]["warning"] == UNLIKE
    assert quick.rows() != plain.rows()


@pytest.mark.parametrize("changed", [0.0, 0.03])
def test_int8_is_used_unless_it_changes_too_many_answers(trained, monkeypatch, caplog, int8, changed):
    monkeypatch.setattr(fast, "share_changed", lambda *logits: changed)
    caplog.set_level(logging.INFO, "hf_fewprompt")
    model = opened(trained)
    quick = quickened(model)
    assert agreement(quick.classify(TEXTS), model.classify(TEXTS)) >= 0.97
    assert isinstance(quick.links[1], traced.TracedScorer) == ("in int8" in caplog.text) == (not changed)


def test_a_row_that_may_be_out_of_scope_passes_the_early_exits_in_int8_too(folder):
    model = opened(folder)
    (way_out := Exit(2, 24)).margin.zero_()
    shortcuts = Shortcuts(quickened(model).links[0].bag, 2.0, {("sentence", 1): way_out})
    links = shortcuts.links(model.scorer, traced.in_int8(model.scorer))
    found = Chain(model.spec, links).score(Rows(ODD[:1] + TEXTS[:20]).cleaned(model.spec), None, None, lambda n: None)
    assert (found.details["link"][0], found.details["is_unlike"][0]) == (2, True)
    assert found.details["link"].count(1) > 10


def test_the_bag_spares_the_model_which_stays_as_it_was(folder):
    model = opened(folder)
    before = model.classify(TEXTS[:40])
    links = quickened(model).score(Rows(TEXTS)).details["link"]
    assert 0.3 < np.mean(np.equal(links, 0)) < 1
    assert model.classify(TEXTS[:40]) == before


def test_without_a_useful_bag_rows_leave_the_model_at_its_exits(folder, monkeypatch):
    def useless(*given, fit_bag=shortcut_fitting.fit_bag):
        bag, logits, is_passed = fit_bag(*given)
        return bag, -logits, is_passed

    monkeypatch.setattr(shortcut_fitting, "fit_bag", useless)
    model = opened(folder)
    quick, read = quickened(model), []
    last_layer = quick.links[1].model.sentence_model.encoder.layer[-1].output
    last_layer.register_forward_hook(lambda *call: read.append(len(call[-1])))
    assert agreement(quick.classify(TEXTS), model.classify(TEXTS)) >= 0.97
    with_exits, read[:] = sum(read), []
    quick.links[1].model.config.stop_margin = None
    quick.classify(TEXTS)
    assert with_exits < sum(read) / 2


def test_what_it_built_is_kept_unless_it_is_damaged_or_no_longer_suits(folder, tmp_path, caplog):
    caplog.set_level(logging.INFO, "hf_fewprompt")
    model = opened(folder)

    def learns(texts=TEXTS):
        caplog.clear()
        return model.classify(texts, fast=True), "were learned" in caplog.text

    answers, _ = learns()
    assert learns() == (answers, False)
    (file,) = kept_files(tmp_path)
    file.write_bytes(file.read_bytes()[:100])
    assert learns() == (answers, True)
    assert learns([f"{text} 很好差平烂棒" for text in TEXTS])[1]


def test_few_different_rows_are_simply_answered(folder, tmp_path):
    model = opened(folder)
    for texts in ([], TEXTS[:50], TEXTS[:50] * 20):
        assert model.classify(texts, fast=True) == model.classify(texts)
    assert not kept_files(tmp_path)


@pytest.mark.parametrize(("count", "drawn"), [(300, 300), (1000, 400), (2000, 500), (9000, 600)])
def test_a_smaller_file_gives_fewer_rows_to_learn_from(folder, monkeypatch, count, drawn):
    monkeypatch.setattr(fast, "LEAST_ROWS", 400)
    assert len(fast.draw_rows(opened(folder), count, lambda places: Rows([f"a {n}" for n in places]))) == drawn


def test_if_nothing_cheaper_agrees_the_model_reads_every_row(folder, monkeypatch, caplog, tmp_path):
    monkeypatch.setattr(fast, "MISTAKES", (0.5,))
    model = opened(folder)
    assert model.classify(TEXTS, fast=True) == model.classify(TEXTS)
    assert "No faster way" in caplog.text
    assert not kept_files(tmp_path)


def test_an_effort_is_refused(folder, cli, write_jsonl):
    assert (
        "cannot go with --effort low"
        in cli("predict", folder, write_jsonl([{"text": "a"}]), "--fast", "--effort", "low").err
    )
    with pytest.raises(FewPromptError, match="--effort high"):
        load(folder, effort="high").classify(["a"], fast=True)


def test_it_is_resumed_only_as_it_began_and_can_be_cancelled_while_it_learns(folder, tmp_path, monkeypatch):
    def crash(done, total):
        if done > 400:
            raise OSError

    monkeypatch.setattr(streaming, "CHUNK_ROWS", 200 // streaming.FAST_GAIN)
    model, whole, output = opened(folder), tmp_path / "whole.csv", tmp_path / "out.csv"
    calls = itertools.count()
    with pytest.raises(hf_fewprompt.Cancelled):
        classify_file(model, TEXTS, output, fast=True, progress=lambda *counts: next(calls) < 1)
    classify_file(model, TEXTS, whole, fast=True)
    with pytest.raises((OSError, FewPromptError)):
        classify_file(model, TEXTS, output, fast=True, progress=crash)
    with pytest.raises(FewPromptError, match="the links of --fast changed"):
        classify_file(model, TEXTS, output, resume=True)
    starts = []
    classify_file(model, TEXTS, output, fast=True, resume=True, progress=lambda done, total: starts.append(done))
    assert output.read_bytes() == whole.read_bytes()
    assert min(filter(None, starts)) >= 400


def test_review_reasons_and_the_none_label_go_with_it(folder):
    model = opened(folder)
    checked = [
        {"text": t, "label": row["prediction"]} for t, row in zip(TEXTS, model.classify(TEXTS[:300]), strict=False)
    ]
    answers = model.classify(ODD[:1] + TEXTS, fast=True, none_label="other", checked=checked, min_accuracy=0.9)
    assert (answers[0]["prediction"], answers[0]["review"]) == ("other", True)
    assert np.mean([answer["review"] for answer in answers]) < 0.2
    assert all("reasons" in answer for answer in quickened(model).classify(TEXTS[:12], explain=True))


def test_an_export_gets_a_bag(folder, tmp_path):
    model = load(export(folder, tmp_path / "onnx"))
    quick = quickened(model)
    assert len(quick.links) == 2
    assert agreement(quick.classify(TEXTS), model.classify(TEXTS)) >= 0.97
    assert quick.classify(ODD[:1])[0]["warning"] == UNLIKE


@pytest.mark.parametrize("kind", ["tags", "pairs", "photos", "albert"])
def test_every_kind_of_model_in_memory_agrees(backbone, sentence_backbone, image_text_model, kind, tmp_path, int8):
    options = {
        "tags": {"problem_type": "multi_label_classification"},
        "pairs": {"pair": True},
        "photos": {"aspect": True, "image": True, "image_backbone": image_text_model},
        "albert": {"sentence_backbone": None},
    }[kind]
    rows = [{"text": text} for text in TEXTS[:600]]
    for n, row in enumerate(rows):
        row.update({"text_pair": WORDS[n % 3]} if kind == "pairs" else {})
        row.update(
            {"aspect": WORDS[n % 3], "image": None if n % 9 else tiny.photo("red", n)} if kind == "photos" else {}
        )
    rows[1].update({"image": str(tmp_path / "missing.png")} if kind == "photos" else {})
    torch.manual_seed(0)
    parts = {"sentence_backbone": sentence_backbone, **options}
    network = tiny.perturb(
        FewPromptModel.from_backbone(backbone(kind if kind == "albert" else "bert"), tiny.LABELS, **parts)
    )
    model = load(network, precision="fp32")
    cells = network.read_rows(rows)
    network.calibration.bias -= torch.from_numpy(model.score(cells).logits).quantile(0.3, 0)
    quick = model.quickened(len(rows), lambda places: classifier._some(cells, places))
    found, expected = quick.classify(cells), model.classify(cells)
    assert quick.shortcuts
    assert agreement(found, expected) >= 0.97
    assert [row.get("warning") for row in found] == [row.get("warning") for row in expected]
    assert not kept_files(tmp_path)


def test_aspects_are_found_by_the_model_and_judged_by_the_links(backbone, monkeypatch):
    monkeypatch.setattr(fast, "SHARE_TO_FIND_IN", 0.5)
    options = {"backbone": backbone(), "tuning": "prompt", "precision": "fp32", "find_aspects": True}
    model, texts = load(fit(reviews(48), **options), precision="fp32"), [f"the screen and {text}" for text in TEXTS]
    quick = quickened(model, texts)
    found, expected = ([a for row in own.classify(texts[:300]) for a in row["aspects"]] for own in (quick, model))
    assert quick.shortcuts
    assert agreement(found, expected, "start") == 1
    assert agreement(found, expected, "label") >= 0.97

"""`load` and the functions for the jobs give what the commands give, from any kind of rows and any kind of model."""

import json
import random
import shutil
import warnings

import pandas as pd
import pytest
import torch
from datasets import Dataset

import hf_fewprompt
from hf_fewprompt import Cancelled, FewPromptError, FewPromptModel, classify_file, load
from hf_fewprompt.inference import streaming

from .. import tiny

ROWS = tiny.rows(10, seed=6)


@pytest.fixture(scope="module")
def classifier(trained):
    return load(trained, precision="fp32")


def test_every_kind_of_rows_gets_the_columns_that_the_command_adds(classifier, trained, cli, write_jsonl):
    rows = [*ROWS, {"text": " ", "label": None}]
    file = write_jsonl(rows)
    lines = cli("predict", trained, file, "--precision", "fp32", "--explain").rows()
    expected = [{name: cell for name, cell in line.items() if name not in ROWS[0]} for line in lines]
    for given in (file, str(file), rows, [row["text"] for row in rows], pd.DataFrame(rows), Dataset.from_list(rows)):
        assert classifier.classify(given, explain=True) == expected
    renamed = pd.DataFrame(rows).rename(columns={"text": "Said"})
    assert classifier.classify(renamed, text_column="said", explain=True) == expected
    assert classifier.classify([]) == []


def test_a_lone_string_is_never_mistaken_in_silence(classifier):
    with warnings.catch_warnings(action="error"):
        for text in ("I love this film", "屏幕很好", "love!"):
            assert classifier.classify(text) == classifier.classify([text])
        assert len(classifier.classify(["missing.csv"])) == 1
    for name in ("my rows.csv", "book.xlsx:New", "rows.jsonl.gz", "no/such-set:test"):
        with pytest.raises(FewPromptError, match=r"no file|neither a file"):
            classifier.classify(name)
    for doubtful in ("reviews", "my data/reviews", "10/10", "-"):
        with pytest.warns(UserWarning, match="so it is read as a text"):
            assert len(classifier.classify(doubtful)) == 1


def test_evaluate_and_suggest_take_any_kind_of_model(classifier, trained, cli, write_jsonl):
    file, model = write_jsonl(ROWS), FewPromptModel.from_pretrained(trained)
    expected = cli("evaluate", trained, file, "--json", "--precision", "fp32").rows()[0]
    assert json.loads(json.dumps(hf_fewprompt.evaluate(classifier, pd.DataFrame(ROWS)))) == expected
    scores = hf_fewprompt.evaluate(model, Dataset.from_list(ROWS), precision="fp32")
    assert (scores["confusion"], "Precision" in str(scores)) == (expected["confusion"], True)
    texts = [{"text": row["text"]} for row in ROWS]
    picked = cli("suggest", trained, write_jsonl(texts), "--count", 3, "--precision", "fp32").rows()
    assert hf_fewprompt.suggest(classifier, texts, count=3) == picked


def test_a_model_in_memory_is_exported_and_distilled_as_it_is_now(trained, backbone, tmp_path):
    model = FewPromptModel.from_pretrained(trained)
    model.calibration.bias[0] += 3
    model.config.novelty_threshold = None
    expected, texts = model.predict_proba(ROWS, precision="fp32"), [f"{n} {ROWS[n % 10]['text']}" for n in range(30)]
    states = random.getstate(), torch.get_rng_state()
    distilled = hf_fewprompt.distill(model, texts, tmp_path / "chain", student=backbone(), epochs=1, precision="fp32")
    assert (random.getstate(), torch.get_rng_state().tolist()) == (states[0], states[1].tolist())
    assert distilled.shares["teacher"] == 1
    for folder in (hf_fewprompt.export(model, tmp_path / "onnx"), tmp_path / "chain"):
        found = [list(answer["scores"].values()) for answer in load(folder, precision="fp32").classify(ROWS)]
        assert found == pytest.approx(expected, abs=1e-4)
    assert model.predict_proba(ROWS, precision="fp32") == pytest.approx(expected)


def test_a_loaded_model_is_not_exported_from_files_that_have_changed(trained, mixed_folder, tmp_path):
    loaded = load(folder := shutil.copytree(trained, tmp_path / "model"))
    FewPromptModel.from_pretrained(mixed_folder).save_pretrained(folder)
    with pytest.raises(FewPromptError, match="has changed since"):
        hf_fewprompt.export(loaded, tmp_path / "onnx")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: load(model, effort="most"), "effort must be one of"),
        (lambda model: load(model, precision="fp16"), "precision must be one of"),
        (lambda model: load(model, batch_size=0), "batch_size must be"),
        (lambda model: load([model]), "A model is a name"),
        (lambda model: hf_fewprompt.evaluate(load(model), ROWS, effort="low"), "loaded already"),
        (lambda model: hf_fewprompt.suggest(model, ROWS, count=0), "must be 1 or more"),
        (lambda model: hf_fewprompt.distill(model, ROWS, "out", min_agreement=98), "min_agreement must be"),
    ],
)
def test_a_bad_option_is_refused(trained, call, cause):
    with pytest.raises(FewPromptError, match=cause):
        call(trained)


def test_progress_counts_every_row_and_can_cancel(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK_ROWS", 4)
    seen = []
    classify_file(classifier, ROWS * 2, tmp_path / "all.csv", progress=lambda *counts: seen.append(counts))
    assert (seen[0], seen[-1], sorted(seen)) == ((0, 20), (20, 20), seen)
    with pytest.raises(Cancelled):
        classify_file(classifier, ROWS, tmp_path / "some.csv", progress=lambda done, total: done < 6)
    assert [file.name for file in tmp_path.iterdir()] == ["all.csv"]
    with pytest.raises(Cancelled):
        classifier.classify(ROWS, explain=True, progress=lambda done, total: done < 2)


@pytest.mark.parametrize("command", ["predict", "suggest"])
def test_no_output_replaces_a_file_of_the_model_or_its_backbone(cli, backbone, write_jsonl, tmp_path, command):
    own = shutil.copytree(backbone(), tmp_path / "backbone")
    FewPromptModel.from_backbone(str(own), tiny.LABELS).save_pretrained(tmp_path / "model")
    file = write_jsonl([{"text": "love"}])
    for target in (tmp_path / "model" / "config.json", own / "tokenizer.json"):
        before = target.read_bytes()
        result = cli(command, tmp_path / "model", file, "--output", target, "--overwrite")
        assert (result.status, "which is read" in result.err, target.read_bytes()) == (2, True, before)
    assert cli(command, tmp_path / "model", file, "--output", tmp_path / "model" / "rows.csv").status == 0
    assert cli("export", tmp_path / "model", "--output-dir", own).status == 2

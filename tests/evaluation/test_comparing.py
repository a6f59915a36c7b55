"""`compare`, on models whose answers are scripted, and on saved models of every kind."""

import dataclasses
import io
import json
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from datasets import Dataset

from benchmarks import comparing as benchmark
from hf_fewprompt import Classifier, FewPromptError, compare, evaluate, load
from hf_fewprompt.api import comparing
from hf_fewprompt.data.readers import open_table
from hf_fewprompt.model.predictor import Scores
from hf_fewprompt.model.problem import MULTI_LABEL, SINGLE_LABEL
from hf_fewprompt.model.task_spec import Rules, TaskSpec

from ..conftest import ROOT

CHECKPOINTS = ROOT / "tests" / "checkpoints"
SPEC = TaskSpec(("a", "b", "c"), SINGLE_LABEL, ("text",), Rules(), {}, 64, 64)


def scripted(word, **fields):
    """A model that answers with the text's word at this place: the digits of its labels, or ? if out of scope."""
    spec = dataclasses.replace(SPEC, **fields)

    def score(rows, effort, batch_size, progress):
        words = [(row.text.split() or [""] * 9)[word] for row in rows]
        logits = [[2.0 if str(label) in found else -2.0 for label in range(len(spec.labels))] for found in words]
        details = {"is_unlike": [found == "?" for found in words], "has_photo": [False] * len(rows)}
        scorer.rows += len(rows)
        return Scores(spec.problem, np.reshape(logits, (len(rows), len(spec.labels))), {}, details)

    scorer = SimpleNamespace(spec=spec, score=score, rows=0, runs_on="cpu")
    return Classifier(scorer)


def rows_of(*kinds):
    """Each kind is a count, the two models' answers, and the label."""
    listed = [(answers, label) for count, answers, label in kinds for _ in range(count)]
    return [{"text": f"{answers} no.{n}", "label": label} for n, (answers, label) in enumerate(listed)]


OLD, NEW = scripted(0), scripted(1)
ROWS = rows_of((40, "0 0", "a"), (30, "0 1", "b"), (2, "2 1", "c"), (3, "1 2", "a"), (20, "2 2", "c"), (5, "0 2", None))


def test_it_counts_the_changes_and_scores_each_model_as_evaluate_does():
    found = compare(OLD, NEW, [*ROWS, {"text": " ", "label": None}], changes=3)
    counts = {"rows": 100, "labelled_rows": 95, "unanswered_rows": 1, "changed": 40, "fixed": 30, "broken": 2}
    assert {name: found[name] for name in counts} == counts
    assert found["changed_share"] == 0.4
    for side, model in (("old", OLD), ("new", NEW)):
        alone = evaluate(model, ROWS)
        assert [found[side], found["macro_f1"][side]] == pytest.approx([alone["accuracy"], alone["macro_f1"]])
        assert [c[side] for c in found["classes"].values()] == pytest.approx(
            [c["f1"] for c in alone["classes"].values()]
        )
    assert 0 < found["difference"]["low"] < found["difference"]["value"] < found["difference"]["high"]
    assert [found["verdict"], *(c["verdict"] for c in found["classes"].values())] == ["better"] * 3 + ["unclear"]
    assert found["moves"][0] == {"old": "a", "new": "b", "rows": 30}
    assert [change["row"] for change in found["changes"]] == [71, 72, 41]
    assert compare(NEW, OLD, ROWS)["verdict"] == "worse"
    assert "fixed 30 and broke 2" in str(found)
    assert "+29.5 (" in str(found)


def test_with_no_labels_it_gives_the_changed_rows_and_their_share():
    found = compare(OLD, NEW, (row["text"] for row in ROWS), changes=99)
    assert found == compare(OLD, NEW, ROWS, label_column="none", changes=99)
    assert [found[name] for name in ("old", "new", "difference", "changed")] == [None, None, None, 40]
    assert len(found["changes"]) == 40
    assert found["classes"]["a"]["given_by_old"] == 75
    assert "40 of 100 rows (40.0%)" in str(found)
    assert "cannot show which model is better" in str(found)


def test_repeats_are_scored_once_and_narrow_no_interval_whatever_the_chunks(monkeypatch):
    once, old = compare(OLD, NEW, pd.DataFrame(ROWS)), scripted(0)
    monkeypatch.setattr(comparing, "CHUNK_ROWS", 7)
    often = compare(old, NEW, Dataset.from_list(ROWS * 4))
    assert (often["changed"], often["distinct_texts"], old.scorer.rows) == (160, 95, 100)
    assert often["difference"] == pytest.approx(once["difference"])
    assert often["changes"] == once["changes"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_the_output_has_every_changed_row_with_all_its_columns(tmp_path, suffix):
    rows = Dataset.from_list([row | {"change": n} for n, row in enumerate(ROWS)])
    compare(OLD, NEW, rows, output=(file := tmp_path / f"changed.{suffix}"))
    found = pd.DataFrame(row for _, row in open_table(file).rows())
    outcomes = ["fixed"] * 30 + ["broken"] * 2 + ["still wrong"] * 3 + [""] * 5
    assert found["change"].astype(int).tolist() == [*range(40, 75), *range(95, 100)]
    assert found["fewprompt_change"].fillna("").tolist() == outcomes
    assert found.loc[0, ["label", "old_prediction", "new_prediction"]].tolist() == ["b", "a", "b"]
    assert compare(OLD, OLD, rows, output=file)["changed"] == 0


NUMBERED = {"labels": ("0", "1"), "label_type": "int", "label_map": {"0": "bad", "1": "good"}}
GRADES = {"labels": ("0", "1", "2"), "label_type": "int", "label_map": {"0": "bad", "1": "fair", "2": "good"}}
MERGED = {"labels": ("ab", "c"), "label_map": {"a": "ab", "b": "ab"}}


@pytest.mark.parametrize(
    ("old", "new", "options", "answers", "label", "names"),
    [
        ({"labels": ("x_y", "b")}, {"labels": ("B", "X y")}, {}, "0 1", "x_y", ["B", "X y"]),
        (NUMBERED, {"labels": ("good", "bad")}, {}, "1 0", 1, ["good", "bad"]),
        (NUMBERED, GRADES, {}, "1 2", "good", ["0", "fair", "2"]),
        (GRADES, NUMBERED, {"label_map": {"1": "good"}}, "2 1", 1, ["0", "1", "fair"]),
        ({}, MERGED, {}, "1 0", "a", ["ab", "c"]),
        (MERGED, {}, {}, "0 1", "a", ["ab", "c"]),
        ({}, {"labels": ("z", "c")}, {"label_map": {"a": "z", "b": "z", "see": "c"}}, "2 1", "see", ["z", "c"]),
        ({}, {"problem": MULTI_LABEL}, {}, "1 1", "b", ["a", "b", "c"]),
    ],
)
def test_labels_are_matched_whatever_each_model_calls_them(old, new, options, answers, label, names):
    found = compare(scripted(0, **old), scripted(1, **new), rows_of((2, answers, label)), **options)
    assert (found["changed"], found["old"], found["new"], list(found["classes"])) == (0, 1, 1, names)


def test_a_label_that_one_model_lacks_counts_against_it():
    found = compare(scripted(0, labels=("a", "b", "gone")), NEW, rows_of((2, "0 0", "a"), (2, "0 2", "c")))
    assert (found["old"], found["new"], found["only_in_old"], found["only_in_new"]) == (0.5, 1, ["gone"], ["c"])
    assert "Only the new model has 'c'." in str(found)


def test_several_labels_a_row():
    old, new = (scripted(word, problem=MULTI_LABEL) for word in (0, 1))
    rows = rows_of((5, "01 01", "a; b"), (4, "0 02", "c; a"), (3, "1 -", "none"), (1, "12 1", ["b", "c"]))
    found = compare(old, new, rows)
    for side, model in (("old", old), ("new", new)):
        alone = evaluate(model, rows)
        assert [found[side], found["micro_f1"][side]] == pytest.approx([alone["accuracy"], alone["micro_f1"]])
    assert found["moves"][:2] == [{"old": [], "new": ["c"], "rows": 4}, {"old": ["b"], "new": [], "rows": 3}]
    marks = [{"text": "0 02", "a": 1, "b": 0, "c": 1}]
    assert compare(old, new, marks, label_column=["a", "b", "c"])["fixed"] == 1


def test_the_none_label_is_given_by_each_model_that_can(caplog):
    rows, new = rows_of((3, "0 ?", "other"), (1, "0 0", "a")), scripted(1, measures_novelty=True)
    found = compare(OLD, new, rows, none_label="other")
    assert (found["old"], found["new"]) == (0.25, 1)
    assert "old model cannot tell" in caplog.text
    assert found["only_in_new"] == ["other"]


def test_each_model_reads_its_own_column_or_else_the_others():
    old, new = scripted(0, columns={"text": "Body", "label": "Team"}), scripted(0, columns={"text": "Details"})
    assert compare(old, new, [{"Body": "0", "Details": "1", "Team": "b"}])["fixed"] == 1
    assert compare(old, new, [{"Body": "1", "Team": "b"}])["new"] == 1
    assert compare(OLD, new, [{"Details": "1", "comment": "0"}])["changed"] == 0


def test_a_sheets_total_is_left_out_and_picked_rows_are_pointed_out(caplog):
    rows = [*(row | {"picked_as": "close call"} for row in ROWS[:42]), {"text": "Total 42", "label": 42}]
    assert compare(OLD, NEW, rows)["labelled_rows"] == evaluate(OLD, rows)["rows"] == 42
    assert caplog.text.count("42 labelled row(s) were picked") == 2


@pytest.mark.parametrize(
    ("old", "rows", "options", "message"),
    [
        ({"labels": ("x", "y")}, ROWS, {}, "no label in common"),
        ({}, ROWS, {"label_map": {"x": "y"}}, "neither is a label"),
        ({}, ROWS, {"label_map": {"a": "c", "b": "c"}}, "all count as one"),
        ({}, ROWS, {"label_map": ["a"]}, "maps names to names"),
        ({}, [*ROWS, {"text": "0 0", "label": "d"}], {}, "row 101: the label 'd'"),
        ({}, ROWS, {"none_label": "other"}, "takes no none label"),
        ({}, ROWS, {"image_column": "text"}, "Leave out --image-column"),
        ({}, ROWS, {"changes": -1}, "0 or more"),
        ({}, ROWS, {"overwrite": True}, "needs an --output"),
        ({}, [" "], {}, "no rows that can be read"),
        ({"roles": ("text", "aspect"), "finds_aspects": True}, ["0 0"], {}, "Only one of the models finds aspects"),
    ],
)
def test_bad_input_is_refused(old, rows, options, message):
    with pytest.raises(FewPromptError, match=message):
        compare(scripted(0, **old), NEW, rows, **options)


@pytest.mark.parametrize(
    ("old", "new", "golden"),
    [
        ("prompt", "chain_onnx", "prompt"),
        ("sentence", "photo_reader", "photo_reader"),
        ("aspects", "finder", "aspects"),
        ("pairs", "pairs", "pairs"),
        ("titles", "titles", "titles"),
    ],
)
def test_each_kind_of_model_answers_as_it_does_alone(old, new, golden, cli, write_jsonl, tmp_path, monkeypatch):
    monkeypatch.chdir(CHECKPOINTS / "format_3")
    rows = json.loads((CHECKPOINTS / "golden" / f"{golden}.json").read_bytes())["rows"][:12]
    rows = [row | ({"image": f"{CHECKPOINTS}/golden/{row['image']}"} if row.get("image") else {}) for row in rows]
    first, second = (load(model, precision="fp32").classify(rows) for model in (old, new))
    pairs = ([a["prediction"], b["prediction"]] for a, b in zip(first, second, strict=True))
    options = ["--json", "--precision", "fp32", "--output", (output := tmp_path / "changed.json")]
    found = json.loads(cli("compare", old, new, write_jsonl(rows), *options).out)
    written = [[row["old_prediction"], row["new_prediction"]] for row in json.loads(output.read_bytes())]
    assert written == [pair for pair in pairs if pair[0] != pair[1]]
    assert found["changed"] == len(written)
    assert found["rows"] + found["unanswered_rows"] == len(rows)


def test_found_aspects_are_compared_and_lists_of_labelled_ones_are_scored(monkeypatch):
    monkeypatch.chdir(CHECKPOINTS / "format_3")
    old, new = (load("finder", precision="fp32", effort=effort) for effort in ("auto", "low"))
    texts = ["i feel this service and love love love love", "i feel the food and the battery life and" + " hate" * 4]
    (change,) = compare(old, new, [*texts, "i feel love love love love"])["changes"]
    assert (change["row"], change["old"]) == (2, ["battery life: positive", "food: positive"])
    assert change["new"] == ["battery life: negative", "food: negative"]
    aspects = [{"term": term, "label": "negative"} for term in ("food", "battery life")]
    found = compare(old, new, [{"text": texts[1], "aspects": aspects}, {"text": "i feel", "aspects": []}])
    assert [found[name] for name in ("rows", "fixed", "distinct_texts", "verdict")] == [2, 2, 1, "unclear"]


def test_the_command_reads_standard_input_and_spares_its_files(cli, write_jsonl, monkeypatch):
    model, file = CHECKPOINTS / "format_3" / "chain_onnx", write_jsonl([{"text": "i love it", "label": "positive"}])
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(file.read_bytes())))
    assert cli("compare", model, model, "-").out == f"{compare(model, model, file)}\n"
    assert "is the input file" in cli("compare", model, model, file, "--output", file, "--overwrite").err


def test_the_manual_shows_the_committed_measurements(capsys):
    benchmark.main([])
    tables, page = capsys.readouterr().out.split("\n\n"), (ROOT / "docs" / "comparing.md").read_text(encoding="utf-8")
    assert [table in page for table in tables] == [True] * 3


@pytest.mark.slow
def test_a_bad_file_is_refused_before_any_heavy_import(trained, write_jsonl, python):
    code = """
sys.argv[0] = "fewprompt"
from hf_fewprompt.cli.main import main
assert main(["compare", sys.argv[1], *sys.argv[1:]]) == 2
"""
    file, heavy = write_jsonl([{"text": "a", "label": "x"}]), ("torch", "transformers", "datasets", "sklearn", "scipy")
    assert "row 1: the label 'x'" in python(trained, file, code=code, without=heavy).stderr

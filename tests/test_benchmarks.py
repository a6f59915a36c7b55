import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from benchmarks import (
    ablations,
    cold_start,
    confidence,
    data,
    doors,
    general,
    reasons,
    serving,
    shortcut_trials,
    speed,
    starter_trials,
    training_speed,
    tuning_trials,
)
from benchmarks.__main__ import cell, main
from benchmarks.runner import KEY, RESULTS, Answers, scores
from benchmarks.tables import TABLES
from hf_fewprompt.estimators.confidence import COEFFICIENTS

from . import tiny

DOCS = Path(__file__).parent.parent / "docs"
PAGES = "".join((DOCS / f"{name}.md").read_text(encoding="utf-8") for name in ("benchmarks", "papers", "trials"))


@pytest.mark.parametrize("table", TABLES)
def test_the_manual_shows_what_the_committed_results_give(table, capsys):
    commands = re.findall(rf"`python -m benchmarks ({table}(?: [^`]*)?)`", PAGES)
    assert commands
    for command in commands:
        main(shlex.split(command))
        assert capsys.readouterr().out in PAGES


def test_the_manual_shows_what_was_measured_of_the_server(capsys):
    serving.main([])
    assert capsys.readouterr().out in (DOCS / "serving.md").read_text(encoding="utf-8")


def test_the_manual_shows_the_committed_speeds(capsys):
    speed.main([])
    page = (DOCS / "speed.md").read_text(encoding="utf-8")
    assert all(table in page for table in capsys.readouterr().out.split("\n\n"))


def test_the_manual_shows_the_committed_sizes_and_start_up_times():
    page = (DOCS / "exports.md").read_text(encoding="utf-8")
    assert all(table in page for table in cold_start.tables(json.loads(cold_start.FILE.read_bytes())))


def test_the_manual_shows_the_committed_timings_of_the_interfaces_and_the_reasons():
    page = (DOCS / "speed.md").read_text(encoding="utf-8")
    assert all(table in page for table in (doors.table("real"), doors.table("tiny"), reasons.table()))


def test_the_manual_shows_the_committed_ablations():
    results = json.loads(ablations.RESULTS.read_bytes())
    assert all(ablations.table(title, results[title]) in PAGES for title in ablations.TABLES)


def test_the_manual_shows_the_general_starters_results():
    results, trials = data.read_rows(general.RESULTS), data.read_rows(starter_trials.RESULTS)
    assert all(general.table(results, metric) in PAGES for metric in ("macro_f1", "calibration_error"))
    assert all(starter_trials.table(title, trials) in PAGES for title in starter_trials.TABLES)


def test_the_manual_shows_the_shorter_runs():
    assert tuning_trials.table(json.loads(tuning_trials.FILE.read_bytes())) in PAGES


def test_the_manual_shows_the_trials_of_exits_and_links():
    assert all(table in PAGES for table in shortcut_trials.tables(json.loads(shortcut_trials.FILE.read_bytes())))


def test_the_manual_shows_the_training_times(capsys):
    training_speed.main([])
    assert capsys.readouterr().out in (DOCS / "training.md").read_text(encoding="utf-8")


def test_the_confidence_has_the_coefficients_that_the_committed_runs_give():
    results = data.read_rows(confidence.RESULTS)
    for kind, learned in confidence.learned(results).items():
        assert COEFFICIENTS[kind] == pytest.approx(learned, abs=0.011)
    assert confidence.table(results) in PAGES


def test_a_task_in_one_file_keeps_its_examples_and_its_two_halves_apart(write_jsonl, tmp_path):
    (tmp_path / "general" / "dev").mkdir(parents=True)
    write_jsonl([{"text": str(n), "label": "ab"[n % 2]} for n in range(80)], "general/dev/isear.jsonl")
    (examples, dev), (same, test) = (general.rows_of(tmp_path, "isear", 1, split) for split in ("dev", "test"))
    assert (examples, len(examples), len(dev), len(test)) == (same, 16, 24, 40)
    assert len({row["text"] for row in examples + dev + test}) == 80


def test_no_run_is_committed_twice():
    keys = [tuple(row[name] for name in KEY) for row in data.read_rows(RESULTS)]
    assert len(keys) == len(set(keys))


def test_scores_follow_the_answers_own_order_of_labels():
    answers = Answers(["b", "a"], np.array([[0.1, 0.9], [0.1, 0.9], [0.9, 0.1], [0.9, 0.1]]))
    found = scores(answers, [{"label": label} for label in "aaab"])
    f1_of_a, f1_of_b = 4 / 5, 2 / 3
    assert found["accuracy"] == 3 / 4
    assert found["macro_f1"] == pytest.approx((f1_of_a + f1_of_b) / 2, abs=1e-4)
    assert found["weighted_f1"] == pytest.approx((3 * f1_of_a + f1_of_b) / 4, abs=1e-4)


def test_a_cell_gives_the_spread_and_admits_to_missing_samples():
    results = [{"accuracy": 0.8}, {"accuracy": 0.9}]
    assert cell(results, 2, ["accuracy"]) == "85.0 ± 7.1"
    assert cell(results[:1], 2, ["accuracy"]) == "80.0 (1 of 2)"
    assert cell([], 2, ["accuracy"]) == "not run"
    assert cell(results, 2, ["train_seconds"]) == "not measured"
    assert cell([results[0], {"train_seconds": 4}], 2, ["train_seconds"]) == "4.0 (1 of 2)"


def test_a_papers_figure_stands_only_beside_the_same_score(capsys):
    main(["methods", "--metrics", "weighted_f1"])
    assert "[" not in capsys.readouterr().out


@pytest.mark.slow
def test_a_table_resumes_where_it_stopped(python, backbone, write_jsonl, tmp_path):
    (tmp_path / "sst2").mkdir()
    for seed, name in enumerate(["train_0", "train_1", "test", "unlabeled"]):
        write_jsonl(tiny.rows(8, seed=seed), f"sst2/{name}.jsonl")
    done = dict(zip(KEY, ["auto", Path(backbone()).name, "sst2", 0, "test"], strict=True)) | {"accuracy": 0.123}
    results = write_jsonl([done], "results.jsonl")
    choice = ["--systems", "auto", "--tasks", "sst2", "--samples", 2, "--backbone", backbone()]
    printed = python("-m", "benchmarks", "defaults", *choice, "--data-dir", tmp_path, "--results", results).stdout
    kept, added = map(json.loads, results.read_text().splitlines())
    assert (kept, added["sample"]) == (done, 1)
    assert f"| {50 * (0.123 + added['accuracy']):.1f} ±" in printed

"""`summarize --against`, and rows that were picked."""

import json

import pandas as pd
import pytest
from datasets import Dataset

from hf_fewprompt.evaluation.summarizing import summarize
from hf_fewprompt.model.errors import FewPromptError
from hf_fewprompt.model.predictor import UNLIKE

LABELS = ("bill", "bug", "ship")


def month(name, counts=(50, 150, 300), confidence=0.8, labels=LABELS):
    given = [label for label, count in zip(labels, counts, strict=True) for _ in range(count)]
    rest = (1 - confidence) / (len(labels) - 1)
    return [
        {"text": f"{name} {n}", "prediction": label, "confidence": confidence}
        | {"scores": dict.fromkeys(labels, rest) | {label: confidence}}
        for n, label in enumerate(given)
    ]


def flagged(rows, every, **cells):
    return [row | (cells or {"warning": f"cut; {UNLIKE}"}) if n % every == 0 else row for n, row in enumerate(rows)]


def moved(now, earlier, **options):
    drift = summarize(now, against=earlier, **options)["drift"]
    shifts = drift["shares"] | {name: drift[name] for name in ("confidence", "out_of_scope")}
    found = [name for name, shift in shifts.items() if shift and shift["moved"]]
    assert drift["found"] == bool(found)
    return found


def as_sheet(rows, path):
    frame = pd.DataFrame(rows)
    scores = pd.DataFrame(list(frame.pop("scores"))).add_prefix("score_")
    frame.join(scores).to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        (month("june", (55, 140, 305), 0.801), []),
        (month("june", (100, 125, 275)), ["bill"]),
        (month("june", (0, 175, 325)), ["bill"]),
        (month("june", confidence=0.7), ["confidence"]),
        (flagged(month("june"), 10), ["out_of_scope"]),
        (flagged(month("june"), 10, prediction="other", confidence=None), ["out_of_scope"]),
        (flagged(month("june"), 10, warning="the text was cut"), []),
        (flagged(month("june"), 1), ["out_of_scope"]),
    ],
)
def test_it_names_what_moved(now, expected):
    assert moved(now, month("may")) == expected


def test_the_command_prints_it_and_the_json_is_the_functions(cli, write_jsonl):
    now, earlier = write_jsonl(month("june", (100, 125, 275)), "june.jsonl"), write_jsonl(month("may"), "may.jsonl")
    found = json.loads(cli("summarize", now, "--against", earlier, "--json").out)
    assert found == summarize(pd.DataFrame(month("june", (100, 125, 275))), against=Dataset.from_list(month("may")))
    bill = found.pop("drift")["shares"]["bill"]
    assert found == summarize(now)
    assert (bill["earlier"], bill["now"]) == (0.1, 0.2)
    assert 0 < bill["low"] < 0.1 < bill["high"]
    lines = cli("summarize", now, "--against", earlier).out.split("\n\n")[-1].splitlines()
    assert lines[0].startswith("Drift")
    assert lines[2].split()[:4] == ["bill", "10.0%", "20.0%", "+10.0"]
    assert "No drift" in cli("summarize", now, "--against", now).out


def test_the_format_the_labels_order_and_a_none_label_make_no_difference(tmp_path):
    earlier = flagged(month("may"), 10, prediction="other", confidence=None)
    now = flagged(month("june", (300, 150, 50), labels=("Ship", "Bug", "Bill")), 10)
    assert moved(now, as_sheet(earlier, tmp_path / "may.csv")) == []


def test_what_a_file_does_not_show_is_not_compared(cli, write_jsonl, tmp_path):
    pd.DataFrame(month("may"))[["prediction"]].to_csv(earlier := tmp_path / "may.csv", index=False)
    now = write_jsonl([row | {"warning": UNLIKE} if row["prediction"] == "bill" else row for row in month("june")])
    assert moved(now, earlier) == []
    assert "mean confidence, out of scope" in cli("summarize", now, "--against", earlier).out


@pytest.mark.parametrize(
    ("column", "options"), [("text", {}), ("Details", {}), ("Details", {"text_column": "Details"})]
)
def test_repeated_rows_are_not_taken_for_evidence(column, options):
    def copied(rows):
        return [{column if name == "text" else name: cell for name, cell in row.items()} for row in rows * 20]

    assert moved(copied(month("june", (10, 10, 30))), copied(month("may", (5, 15, 30))), **options) == []
    assert moved(month("june", (200, 200, 600)), month("may", (100, 300, 600))) == ["bill", "bug"]


def test_several_labels_and_found_aspects_drift_too():
    def several(name, both):
        return [{"text": f"{name} {n}", "prediction": ["bill", "bug"][: 1 + (n < both)]} for n in range(300)]

    def aspects(name, both):
        found = [{"term": "a", "label": "good", "confidence": 0.9}, {"term": "b", "label": "bad", "confidence": 0.6}]
        return [{"text": f"{name} {n}", "aspects": found[: 1 + (n < both)]} for n in range(300)]

    assert moved(several("june", 90), several("may", 30)) == ["bug"]
    assert moved(aspects("june", 150), aspects("may", 30)) == ["good", "bad", "confidence"]
    with pytest.raises(FewPromptError, match="the earlier data has found aspects, and the data has whole rows"):
        summarize(month("june"), against=aspects("may", 1))


def test_another_models_answers_are_refused_or_pointed_out(caplog):
    with pytest.raises(FewPromptError, match="lacks the labels 'post' of the data"):
        summarize(month("june", labels=("bill", "bug", "post")), against=month("may"))
    assert moved(month("may", confidence=0.805), month("may")) == []
    assert not caplog.text
    assert moved(month("may", confidence=0.6), month("may")) == ["confidence"]
    assert "500 text(s) that are in both files have other scores" in caplog.text


@pytest.mark.parametrize(
    ("earlier", "message"),
    [([{"text": "a"}], "the earlier data has no 'prediction'"), ([{"text": "", "prediction": None}], "no predictions")],
)
def test_earlier_rows_without_answers_are_refused(earlier, message):
    with pytest.raises(FewPromptError, match=message):
        summarize(month("june"), against=earlier)


def test_picked_rows_do_not_correct_the_shares(caplog):
    rows = month("may")
    random = [{"text": row["text"], "label": row["prediction"], "picked_as": "random"} for row in rows[::10]]
    picked = [{"text": row["text"], "label": "bill", "picked_as": "close call"} for row in rows[1::10]]
    expected = summarize(rows, checked=random)
    assert summarize(rows, checked=random + picked) == expected
    answered = {row["text"]: row for row in random + picked}
    assert summarize([answered.get(row["text"], {}) | row for row in rows]) == expected
    assert caplog.text.count("50 row(s) were picked") == 2
    with pytest.raises(FewPromptError, match="were picked, and not drawn at random"):
        summarize(rows, checked=picked)

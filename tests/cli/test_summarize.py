import csv
import datetime
import json
import random

import pytest

from hf_fewprompt.data.groups import group_names, group_of


def predictions(count=600, checked=0):
    """The model calls a quarter of the rows "bad", and half are."""
    chance, rows = random.Random(0), []
    for n in range(count):
        bad = [0.95, 0.45, 0.1, 0.05][n % 4] + chance.random() / 50
        rows.append(
            {
                "text": f"row {n}",
                "Date": f"2026-{1 + n % 3:02}-{1 + n % 28:02}",
                "prediction": "bad" if bad > 0.5 else "good",
                "confidence": max(bad, 1 - bad),
                "scores": {"bad": bad, "good": 1 - bad},
                "label": ["Bad", "good"][n % 4 > 1] if chance.random() < checked / count else "",
            }
        )
    return rows


@pytest.fixture
def summary(cli, write_jsonl):
    def run(rows, *options):
        result = cli("summarize", write_jsonl(rows) if isinstance(rows, list) else rows, "--json", *options)
        return json.loads(result.out) if result.status == 0 else result.err

    return run


def test_with_no_true_labels_it_gives_the_models_counts_and_says_so(summary, cli, write_jsonl):
    assert summary(predictions())["shares"]["bad"] == {"share": 0.25, "low": None, "high": None, "predicted": 150}
    printed = cli("summarize", write_jsonl([*predictions(), {"text": "", "prediction": None}])).out
    assert "These are the model's counts" in printed
    assert "600 rows, and 1 more with no prediction" in printed
    assert " to " not in printed


def test_checked_rows_correct_the_shares_from_the_file_itself_or_from_another(summary, write_jsonl):
    rows = predictions(checked=150)
    found = summary(rows)
    assert found["shares"]["bad"]["low"] < 0.5 < found["shares"]["bad"]["high"] < 0.6
    assert sum(entry["share"] for entry in found["shares"].values()) == pytest.approx(1)
    checked = write_jsonl([{"Text": row["text"].upper(), "Label": row["label"]} for row in rows[::-1]], "checked.jsonl")
    assert summary(predictions(), "--checked", checked) == found
    assert "are not in" in summary(predictions(300), "--checked", checked)


def test_a_spreadsheet_gives_the_same_summary(summary, tmp_path):
    rows = predictions(checked=150)
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerow(
            ["TEXT", "date", "prediction", "fewprompt_prediction", "Confidence", "score_bad", "score_good", "Label"]
        )
        for row in rows:
            numbers = (str(value).replace(".", ",") for value in (row["confidence"], *row["scores"].values()))
            day_first = f"{datetime.date.fromisoformat(row['Date']):%d/%m/%Y}"
            writer.writerow([row["text"], day_first, "the user's own", row["prediction"], *numbers, row["label"]])
    flat, nested = summary(tmp_path / "rows.csv", "--by", "Date"), summary(rows, "--by", "date")
    assert list(flat["by"]) == ["2026-01", "2026-02", "2026-03"]
    for month, group in nested["by"].items():
        assert flat["by"][month]["shares"]["bad"] == pytest.approx(group["shares"]["bad"])
        assert (group["rows"], group["corrected"]) == (200, True)


def test_true_labels_may_have_other_names(summary):
    rows = predictions(checked=150)
    renamed = [row | {"label": row["label"].replace("Bad", "poor")} for row in rows]
    assert summary(renamed, "--label-map", '{"bad": "poor"}') == summary(rows)
    assert summary(renamed, "--labels", '["poor"]')["shares"]["poor"]["share"] > 0.4


def test_the_least_sure_rows_are_refused(summary):
    rows = [{**row, "label": "bad" if row["confidence"] < 0.6 else ""} for row in predictions()]
    assert "not drawn at random" in summary(rows)
    assert summary(rows, "--label-column", "none")["corrected"] is False


def test_several_labels_and_aspects(summary, cli, write_jsonl, tmp_path):
    lists = [["price", "speed"], [], ["price"], ["price"]]
    rows = [
        {"aspect": ["Screen", "screen ", "battery", ""][n], "prediction": own, "confidence": 0.9}
        for n, own in enumerate(lists)
    ]
    found = summary(rows)
    assert {label: entry["share"] for label, entry in found["shares"].items()} == {"price": 0.75, "speed": 0.25}
    assert {aspect: group["rows"] for aspect, group in found["aspects"].items()} == {"screen": 2, "battery": 1}
    nested = [
        {"text": "a", "aspects": [{"term": "屏幕", "label": "good"}, {"term": "$a$", "label": "bad"}]},
        {"aspects": []},
    ]
    flat = [
        {"term": a["term"], "start": 0, "end": 1, "label": a["label"], "confidence": 0.9} for a in nested[0]["aspects"]
    ]
    assert summary(nested) == summary([*flat, dict.fromkeys(flat[0]) | {"text": "b"}])
    assert cli("summarize", write_jsonl(nested), "--by", "text", "--plots", tmp_path / "plots").status == 0
    assert len(list((tmp_path / "plots").glob("*.png"))) == 3


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        ([{"text": "a"}], [], "no 'prediction' column"),
        (predictions(8), ["--by", "Shop"], "no 'Shop' column"),
        ([{"prediction": "a", "confidence": "high"}], [], "row 1 is not as `predict` wrote it"),
        ([{**row, "label": 1} for row in predictions(20)], [], "are none of the predicted ones"),
        (predictions(1100), ["--by", "text"], "more than 1,000 different values"),
        ([{"prediction": "a", "on": "03/04/2026"}], ["--by", "on"], "whether the day or the month is first"),
    ],
)
def test_what_cannot_be_summarised_is_refused_by_cause(summary, rows, options, cause):
    assert cause in summary(rows, *options)


@pytest.mark.parametrize(
    "cell",
    [
        "2026-03-31",
        "2026-3-31T08:00:00Z",
        "31.03.2026",
        "3/31/2026 8:00",
        "31/3/2026",
        "31 March 2026",
        "Mar 31, 2026",
        "2026年3月31日",
        datetime.datetime(2026, 3, 31),
    ],
)
def test_a_date_belongs_to_its_month(cell):
    assert list(group_names([group_of(cell)], "Date").values()) == ["2026-03"]


def test_it_loads_no_model(python, write_jsonl):
    code = "sys.argv[0] = 'fewprompt'\nfrom hf_fewprompt.cli.main import main\n"
    code += "from hf_fewprompt.evaluation.summarizing import summarize\n"
    code += "assert main() == 0 and summarize([{'prediction': 'a'}]) and 'torch' not in sys.modules"
    assert "25.0%" in python("summarize", write_jsonl(predictions(8)), code=code).stdout

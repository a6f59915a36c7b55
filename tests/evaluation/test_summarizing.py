"""`summarize` from Python: whose columns are whose, which row was checked, and what its label means."""

import csv
import datetime
import random

import pandas as pd
import pytest
from datasets import Dataset
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_fewprompt.data.examples import Source
from hf_fewprompt.data.matching import match_rows
from hf_fewprompt.data.readers import open_table
from hf_fewprompt.evaluation.summarizing import summarize
from hf_fewprompt.model.errors import FewPromptError

ANSWER = {"prediction": "glad", "confidence": 0.8, "scores": {"cross": 0.2, "glad": 0.8}}


def visits():
    """Every other text is "fine". It means cross in the east, and glad in the west."""
    return [
        {
            "id": f"{n:03}",
            "branch": branch,
            "day": f"2026-0{1 + n // 120}-13",
            "text": "fine" if n % 2 else f"visit {n}",
            "truth": "cross" if n % 2 and branch == "east" else "glad",
        }
        for n, branch in enumerate(["east"] * 120 + ["west"] * 120)
    ]


def predicted(rows):
    return [{name: cell for name, cell in row.items() if name != "truth"} | ANSWER for row in rows]


def sample(rows, *columns):
    return [{name: row[name] for name in columns} | {"label": row["truth"]} for row in rows[::-3]]


def shares(summary):
    return {label: round(entry["share"], 6) for label, entry in summary["shares"].items()}


def crossness(summary):
    return [shares(group)["cross"] for group in summary["by"].values()]


@pytest.mark.parametrize("columns", [("id",), ("id", "text"), ("branch", "text"), ("day", "text"), visits()[0].keys()])
def test_a_checked_row_counts_in_its_own_group_though_its_text_repeats(columns, caplog):
    summary = summarize(predicted(visits()), by="branch", checked=sample(visits(), *columns))
    assert crossness(summary) == [0.5, 0]
    assert [group["checked_rows"] for group in summary["by"].values()] == [40, 40]
    assert not caplog.text


def test_cells_that_a_sheet_or_a_checker_rewrote_do_not_lose_the_row():
    rows = [row | {"note": "", "index": n} for n, row in enumerate(visits())]
    checked = sample(rows, "id", "day", "text", "note")
    for n, row in enumerate(checked):
        row.update(id=float(row["id"]), text=f" {row['text'].upper()}", note="odd" * (n % 7 == 0), index=n)
        row["day"] = f"{datetime.date.fromisoformat(row['day']):%d.%m.%Y}"
    assert crossness(summarize(predicted(rows), by="branch", checked=checked)) == [0.5, 0]
    without_ids = [{name: cell for name, cell in row.items() if name != "id"} for row in checked]
    assert crossness(summarize(predicted(rows), by="day", checked=without_ids)) == [0.5, 0]


def test_rows_that_nothing_tells_apart_are_spread_over_their_groups(caplog):
    rows = [row | {"truth": "cross" if row["text"] == "fine" else "glad"} for row in visits()]
    assert crossness(summarize(predicted(rows), by="branch", checked=sample(rows, "text"))) == [0.5, 0.5]
    assert "40 checked row(s) fit rows with different values of 'branch'" in caplog.text


@pytest.mark.parametrize("column", ["aspect", "text_pair", "title", "image"])
def test_a_row_is_matched_by_all_that_the_model_reads(column):
    rows = [
        {"text": "look", column: f"a/{n}.png", "team": n // 30, "truth": ["cross", "glad"][n // 30]} for n in range(60)
    ]
    checked = sample(rows, "text", column)
    if column == "image":
        checked = [row | {"image": "..\\" + row["image"]} for row in checked]
    assert crossness(summarize(predicted(rows), by="team", checked=checked)) == [1, 0]
    with pytest.raises(FewPromptError, match=f"row 1 could be any of 60 different rows.*'{column}'"):
        summarize(predicted(rows), checked=sample(rows, "text"))


@pytest.mark.parametrize(
    "extra", [{"id": "999", "text": "fine"}, {"id": "239", "text": "fine"}, {"id": "004", "text": "never said"}]
)
def test_a_row_that_is_not_there_or_is_checked_twice_is_refused_by_row(extra):
    with pytest.raises(FewPromptError, match=r"1 of the checked rows are not in .* row 81 of the checked data"):
        summarize(predicted(visits()), checked=[*sample(visits(), "id", "text"), extra | {"label": "glad"}])


@pytest.mark.parametrize(("columns", "cause"), [((), "no text, id or other column"), (("branch",), "could be any of")])
def test_checked_rows_need_something_to_be_known_by(columns, cause):
    with pytest.raises(FewPromptError, match=cause):
        summarize(predicted(visits()), checked=sample(visits(), *columns))


@settings(deadline=None, derandomize=True, max_examples=50)
@given(st.lists(st.tuples(*[st.sampled_from("abc")] * 3), min_size=1, max_size=30), st.integers(0, 100))
def test_each_checked_row_gets_a_row_of_its_own_with_the_same_cells(cells, seed):
    rows, chance = [dict(zip(("text", "shop", "week"), own, strict=True)) for own in cells], random.Random(seed)
    checked = [row | {"label": "x"} for row in chance.sample(rows, chance.randint(1, len(rows)))]
    found = match_rows(Source(open_table(rows), {"text": "text"}), open_table(checked), {}, {}, "shop")
    assert sorted(number for number, _ in found.values()) == list(range(1, len(checked) + 1))
    assert all(rows[own - 1] | {"label": "x"} == checked[number - 1] for own, (number, _) in found.items())


@pytest.mark.parametrize("label_map", [{"cross": "unhappy"}, {"unhappy": "cross"}])
def test_other_names_for_labels_are_mapped_or_refused_by_row(label_map):
    checked = [row | {"label": row["label"].replace("cross", "Unhappy")} for row in sample(visits(), "id")]
    found = summarize(predicted(visits()), checked=checked, label_map=label_map)
    assert shares(found) == {"cross": 0.25, "glad": 0.75}
    with pytest.raises(FewPromptError, match=r"checked data, row 79: the true labels 'Unhappy' .* --label-map"):
        summarize(predicted(visits()), checked=checked)


@pytest.mark.parametrize("typo", ["galt", "none", "cross; glad", ["cross", "glad"]])
@pytest.mark.parametrize("has_scores", [True, False])
def test_a_typo_never_becomes_a_class(typo, has_scores):
    rows = [(ANSWER if has_scores else {"prediction": ["cross", "glad"][n % 2]}) | {"label": "glad"} for n in range(20)]
    rows[6]["label"] = typo
    with pytest.raises(FewPromptError, match="the data, row 7: "):
        summarize(rows)


def test_a_label_that_the_model_lacks_can_be_declared_and_a_none_label_needs_no_declaring():
    rows = [ANSWER | {"label": "other" if n < 5 else "glad"} for n in range(20)]
    assert shares(summarize(rows, labels=["other"])) == {"cross": 0, "glad": 0.75, "other": 0.25}
    rows[-1].update(prediction="other", confidence=None)
    assert shares(summarize(rows))["other"] == 0.25


def test_several_true_labels_are_read_and_need_not_add_up():
    answer = {"prediction": "price", "confidence": 0.6, "score_price": 0.9, "score_speed": 0.4}
    rows = [answer | {"label": ["price; speed", "none", "Speed, price", "price"][n % 4]} for n in range(20)]
    assert shares(summarize(rows)) == {"price": 0.75, "speed": 0.5}
    with pytest.raises(FewPromptError, match="row 21: the true labels 'sped'"):
        summarize([*rows, answer | {"label": "price; sped"}])


OWN = {"score_nps": 9, "score_quality": 0.25, "Score_Text": "high", "scores": "3:1", "warning": "late"}
FLAT = {"prediction": "glad", "confidence": 0.8, "score_cross": 0.2, "score_glad": 0.8}


@pytest.mark.parametrize(
    "row",
    [
        OWN | FLAT,
        OWN | {"prediction": "glad", "confidence": 0.8, "fewprompt_scores": ANSWER["scores"]},
        ANSWER | {"score_nps": 9, "score_quality": 0.25},
        FLAT | {"score_nps": 9, "score_quality": 0.75, "score_later": ""},
        {"score_glad": 7} | {name.replace("score_glad", "fewprompt_score_glad"): cell for name, cell in FLAT.items()},
        {"score_cross": 0.2, "score_glad": 0.8, "score_nps": 9, "prediction": "glad"},
    ],
)
def test_the_users_own_score_columns_are_left_alone(row):
    summary = summarize([row | {"label": "cross"}] * 12)
    assert shares(summary) == {"cross": 1, "glad": 0}
    assert not summary["rows_with_warnings"]


def test_a_users_score_is_no_label_where_the_file_has_none_of_ours():
    found = {"term": "lid", "start": 0, "end": 3, "label": "glad", "confidence": 0.8}
    for answer in ({"prediction": "glad"}, found, {"aspects": [found]}):
        assert shares(summarize([OWN | answer], by="score_nps")) == {"glad": 1}


def test_columns_named_like_the_labels_are_true_labels_only_if_they_hold_marks():
    assert shares(summarize([{"cross": 1, "glad": "no"} | FLAT] * 12)) == {"cross": 1, "glad": 0}
    assert shares(summarize([{"cross": 12.5, "glad": "very"} | FLAT] * 12)) == {"cross": 0, "glad": 1}


def test_a_text_column_named_review_is_the_users():
    rows = [{"review": f"text {n}", **ANSWER, "fewprompt_review": False} for n in range(30)]
    checked = [{"text": row["review"], "label": "cross"} for row in rows[:10]]
    assert summarize(rows, checked=checked)["checked_rows"] == 10


def test_rows_with_warnings_and_with_no_label_are_counted():
    rows = [{"prediction": ["a"], "warning": "cut short"}, {"prediction": []}, {"prediction": None, "warning": "empty"}]
    summary = summarize(rows)
    counts = [summary[name] for name in ("rows", "unanswered_rows", "rows_with_no_label", "rows_with_warnings")]
    assert counts == [2, 1, 1, 2]


@pytest.mark.parametrize("is_multi_label", [False, True])
def test_a_path_a_list_a_frame_and_a_dataset_give_one_summary(is_multi_label, write_jsonl, tmp_path):
    rows, checked = predicted(visits()), sample(visits(), "id", "text")
    rows = [row | {"prediction": ["glad"] if is_multi_label else "glad"} for row in rows]
    rows.append({**rows[0], "id": "blank", **dict.fromkeys(ANSWER)})
    expected = summarize(write_jsonl(rows), by="branch", checked=write_jsonl(checked, "checked.jsonl"))
    for form in (list, pd.DataFrame, Dataset.from_list, lambda rows: Dataset.from_list(rows).to_pandas()):
        assert summarize(form(rows), by="branch", checked=form(checked), plots=None) == expected


@pytest.mark.parametrize(("column", "groups"), [("StartDate", ["2026-02", "2026-03"]), ("zip", ["46081.5", "46082"])])
def test_a_sheets_numbers_for_dates_are_grouped_by_month_or_pointed_out(column, groups, tmp_path, caplog):
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[column, "prediction"], [46081.5, "a"], [46082, "a"]])
    assert sorted(summarize(tmp_path / "rows.csv", by=column)["by"]) == groups
    assert ("a sheet's dates" in caplog.text) == (column == "zip")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"overwrite": True}, "needs --plots"),
        ({"text_column": "text"}, "only to match"),
        ({"label_map": {"a": "b"}}, "there are none"),
        ({"label_map": {"a": "b"}, "label_column": "text"}, "--label-map names 'a'"),
        ({"labels": "other", "label_column": "text"}, "is a list of names"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(options, cause):
    with pytest.raises(FewPromptError, match=cause):
        summarize(predicted(visits()), **options)

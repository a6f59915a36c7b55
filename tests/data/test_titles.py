import pytest

from hf_fewprompt import FewPromptError
from hf_fewprompt.data.examples import Source
from hf_fewprompt.fitting.options import FitOptions
from hf_fewprompt.fitting.task import read_task

from .. import tiny

TICKETS = [
    {
        "Subject": f"About my order {n}",
        "Body": f"Please call me at {n}.",
        "Notes": f"Rang back on day {n}",
        "Team": "ab"[n % 2],
    }
    for n in range(12)
]


def task(rows=TICKETS, **options):
    return read_task(rows, FitOptions(label_column="Team", **options))


def test_a_title_is_read_with_the_text_and_other_prose_is_named(caplog):
    assert task().train["text"][0] == "About my order 0. Please call me at 0."
    assert "the text in 'Notes' is left out" in caplog.text


def test_the_columns_that_are_named_are_read_in_that_order(caplog):
    assert task(text_column=["Notes", 2]).train["text"][0] == "Rang back on day 0. Please call me at 0."
    assert task(text_column="Body").train["text"][0] == "Please call me at 0."
    assert "'Subject', 'Notes' is left out" in caplog.text
    with pytest.raises(FewPromptError, match="cannot serve twice"):
        task(text_column=["Body", "Body"])


def test_a_title_alone_is_the_text_and_may_stand_in_for_a_blank_one():
    assert (
        task([{"title": row["Subject"], "Team": row["Team"]} for row in TICKETS]).train["text"][0] == "About my order 0"
    )
    assert task([{**row, "Body": ""} for row in TICKETS]).train["text"][0] == "About my order 0."


def test_a_subject_that_is_a_class_is_not_read(caplog):
    assert task([{**row, "Subject": row["Team"]} for row in TICKETS]).train["text"][0] == "Please call me at 0."
    assert "'Subject' looks like a class" in caplog.text


def test_a_model_reads_the_columns_that_it_was_trained_with(caplog):
    def first_text(rows, remembered):
        return next(iter(Source.open(rows, None, remembered, ["text"], ["text"]))).text

    assert first_text(TICKETS, {"text": "Body"}) == "Please call me at 0."
    assert first_text(TICKETS, {"text_1": "notes", "text": "Body"}) == "Rang back on day 0. Please call me at 0."
    assert first_text([{"text": "Hello"}], task().columns) == "Hello"
    assert "has no 'Subject' column" in caplog.text


def test_python_and_the_command_read_a_title_alike(quick_fit, cli, write_jsonl, tmp_path):
    rows = [{"Title": row["text"], "Review": "the film", "label": row["label"]} for row in tiny.rows(24)]
    model = quick_fit(rows, tuning="prompt", output_dir=tmp_path / "model")
    answers = cli("predict", tmp_path / "model", write_jsonl(rows), "--precision", "fp32").rows()
    assert model.predict(rows) == [row["prediction"] for row in answers] == [row["label"] for row in rows]
    assert model.predict_proba(rows, precision="fp32").max(1) == pytest.approx(
        [row["confidence"] for row in answers], abs=1e-4
    )
    with pytest.warns(UserWarning, match="no 'Title' column"):
        model.predict([{"Review": "love"}])

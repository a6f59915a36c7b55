from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st

from hf_fewprompt import FewPromptError, FewPromptModel
from hf_fewprompt.data.frames import read_rows
from hf_fewprompt.model.cleaning import as_text
from hf_fewprompt.model.problem import SINGLE_LABEL
from hf_fewprompt.model.rows import Rows
from hf_fewprompt.model.rows import read_rows as read_alone
from hf_fewprompt.model.task_spec import Rules, TaskSpec

from .. import tiny

TEXTS = ["film love love", "hate it"]
SPEC = TaskSpec(("no", "yes"), SINGLE_LABEL, ("text",), Rules(), {}, room=64, limit=64)
FRAME = pd.DataFrame({"id": [1, 2], " Text": TEXTS})


def texts_of(data):
    return [as_text(cell) for cell in read_rows(SPEC, data).texts]


@pytest.mark.parametrize(
    "data",
    [
        tuple(TEXTS),
        [text.encode() for text in TEXTS],
        np.array(TEXTS),
        np.array(TEXTS)[:, None],
        FRAME,
        FRAME[" Text"],
        FRAME.to_dict("list"),
        FRAME.to_dict("records"),
        [row for _, row in FRAME.iterrows()],
        Dataset.from_dict({"Review": TEXTS}),
    ],
    ids=lambda data: type(data).__name__,
)
def test_every_container_gives_the_texts(data):
    assert texts_of(data) == TEXTS


def test_one_row_is_one_text():
    for row in (TEXTS[0], TEXTS[0].encode(), FRAME.iloc[0], FRAME.iloc[0].to_dict()):
        assert texts_of(row) == TEXTS[:1]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.array([TEXTS, TEXTS]), r"shape \(2, 2\)"),
        ([TEXTS], "not a list"),
        ([object()], "must be one value"),
        ([b"caf\xe9"], "not UTF-8"),
        (set(TEXTS), "no order"),
        ([{"words": "a"}], "no 'text' column"),
        ([{"review": "a", "comment": "b"}], "any of 'review', 'comment'"),
    ],
)
def test_what_is_no_text_is_never_read_as_its_repr(data, cause):
    with pytest.raises(FewPromptError, match=cause):
        texts_of(data)


@given(st.text("ae '=\r\n\xa0\ufeff\u0301\0"))
def test_a_row_that_a_reader_cleaned_is_not_changed_again(text):
    assert as_text(as_text(text)) == as_text(text)


@given(st.text("ae '=#<>NA/很\u0301\u3000\ud800") | st.sampled_from(["<NA>", "#N/A", "#1"]))
def test_a_plain_cell_is_cleaned_as_any_other(text):
    assert as_text(text) == as_text(f"\ufeff{text}")


def test_python_and_the_command_give_one_answer(cli, quick_fit, write_jsonl, tmp_path):
    model = quick_fit([{**row, "aspect": "food"} for row in tiny.rows(8)], output_dir=tmp_path / "model")
    rows = [{"Text": "love $T$\xa0", "Aspect": "film"}, {"Text": "love film", "Aspect": "film"}]
    found = cli("predict", tmp_path / "model", write_jsonl(rows), "--precision", "fp32").rows()
    scores = model.predict_proba(rows, precision="fp32")
    np.testing.assert_allclose(scores[0], scores[1], atol=1e-6)
    np.testing.assert_allclose(scores, [list(row["scores"].values()) for row in found], atol=1e-4)


def test_a_model_says_what_it_cannot_read(trained):
    model = FewPromptModel.from_pretrained(trained)
    with pytest.raises(FewPromptError, match="without aspects"):
        model.predict(["love it"], aspects=["food"])
    with pytest.raises(FewPromptError, match="without photos"):
        model.predict(["love it"], images=[tiny.photo("red")])
    with pytest.raises(FewPromptError, match="without aspects"):
        model.predict([{"text": "love it", "aspect": aspect} for aspect in ("food", "film")])
    with pytest.warns(UserWarning, match="without photos"):
        assert model.predict([{"text": "love it", "image": "a.png"}]) == model.predict(["love it"])


TITLED = replace(SPEC, roles=("text", "aspect"), columns={"text_1": "Title", "text": "Body", "aspect": "About"})
TICKETS = pd.DataFrame({"id": [1, 2], "TITLE": ["Late", None], "body": TEXTS, "aspect": ["film", "food"]})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "table", [TICKETS, TICKETS.to_dict("records"), Dataset.from_pandas(TICKETS)], ids=["frame", "dicts", "dataset"]
)
def test_a_checkpoint_alone_reads_the_columns_that_it_remembers(table):
    expected = Rows([f"Late. {TEXTS[0]}", TEXTS[1]], ["film", "food"])
    assert read_alone(TITLED, table) == read_rows(TITLED, table) == expected


def test_a_checkpoint_alone_guesses_no_column_and_drops_none_in_silence():
    assert read_alone(SPEC, pd.Series({"id": 1, "text": "love"})) == read_alone(SPEC, "love") == Rows(["love"])
    with pytest.raises(FewPromptError, match="no 'text' column; their columns are 'review'"):
        read_alone(SPEC, [{"review": "love"}])
    with pytest.warns(UserWarning, match="without 'Title', 'About', 'photo'"):
        assert read_alone(TITLED, {"text": "love", "photo": "a.png"}) == Rows(["love"])

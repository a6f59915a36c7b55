"""The predictor on a scorer that only records what it is asked, and the tokenizer's share of the cleaning."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from hf_fewprompt.model.cleaning import as_text
from hf_fewprompt.model.predictor import Predictor, Scores
from hf_fewprompt.model.problem import SINGLE_LABEL
from hf_fewprompt.model.rows import Row, Rows
from hf_fewprompt.model.task_spec import Rules, TaskSpec

from .. import tiny

SPEC = TaskSpec(("no", "yes"), SINGLE_LABEL, ("text", "aspect"), Rules(), {}, 64, 64, (1, 4), finds_aspects=True)


class Recorder:
    """Says yes to a text with "good" in it, and finds each "screen"."""

    def __init__(self, spec=SPEC):
        self.spec, self.rows = spec, []

    def score(self, rows, effort, batch_size, progress):
        self.rows += rows
        logits = np.array([[0.5, "good" in row.text] for row in rows], np.float32).reshape(-1, 2)
        return Scores(SINGLE_LABEL, logits, {}, {name: [False] * len(rows) for name in ("is_unlike", "has_photo")})

    def find_spans(self, texts):
        places = ([n for n in range(len(text)) if text.lower().startswith("screen", n)] for text in texts)
        return {row: [(n, n + 6) for n in starts] for row, starts in enumerate(places)}, {}


@pytest.mark.parametrize(
    "text",
    [
        "The first screen was bad, frankly. Well, the second screen is good.",
        "Screen one is bad but a good screen came next",
        "a bad screen, a good screen",
        "bad screen\ngood screen",
        "旧的screen很bad。新的screen很good",
    ],
)
def test_each_mention_of_a_term_gets_its_own_verdict(text):
    aspects = Predictor(Recorder()).classify([text])[0]["aspects"]
    assert [aspect["label"] for aspect in aspects] == ["no", "yes"]
    assert all(text[aspect["start"] : aspect["end"]] == aspect["term"] for aspect in aspects)


def test_a_term_that_is_mentioned_once_is_judged_on_the_whole_text():
    Predictor(scorer := Recorder()).classify(["I have a new screen. It is good."])
    assert scorer.rows == [Row("I have a new screen. It is good.", "screen")]


def test_aspects_are_found_in_the_new_message_alone_and_placed_in_the_text_as_typed():
    text = "On Mon, 3 Mar 2025 at 10:00, Shop <a@example.com> wrote:\n> Is the screen good?\n\nNo, the screen is bad."
    (aspect,) = Predictor(Recorder()).classify([text])[0]["aspects"]
    assert (aspect["start"], aspect["label"]) == (text.rindex("screen"), "no")


@pytest.mark.parametrize(("cleaning", "read"), [(2, ["wifi", "Café", "PRICE"]), (1, ["WIFI", "CAFÉ", "PRICE"])])
def test_an_aspect_is_spelled_as_in_its_text_unless_the_model_is_older(cleaning, read):
    scorer = Recorder(replace(SPEC, rules=Rules(cleaning=cleaning)))
    Predictor(scorer).score(Rows(["the wifi is slow", "a nice Café", "too dear"], ["WIFI", "CAFÉ", "PRICE"]))
    assert [row.second for row in scorer.rows] == read


def test_copies_are_scored_once_and_a_blank_row_gets_no_answer():
    scorer = Recorder(replace(SPEC, finds_aspects=False))
    answers = Predictor(scorer).classify(["good", " good\r\n", None, "bad"])
    assert [answer["prediction"] for answer in answers] == ["yes", "yes", None, "no"]
    assert answers[2]["warning"] == "the text is blank"
    assert [row.text for row in scorer.rows].count("good") == 1


@pytest.fixture(scope="module", params=tiny.FAMILIES)
def saved_tokenizer(request, make_model, tmp_path_factory):
    make_model(request.param).save_pretrained(folder := tmp_path_factory.mktemp("tokenizer"))
    return AutoTokenizer.from_pretrained(folder)


@given(st.text("ae '=\r\n\t\xa0\ufeff\u0301\0").filter(as_text))
def test_the_saved_tokenizer_cleans_a_text_as_predict_does(saved_tokenizer, text):
    assert saved_tokenizer(text).input_ids == saved_tokenizer(as_text(text)).input_ids

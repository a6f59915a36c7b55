"""Requests in the Hugging Face text-classification protocol, and the wording of their answers."""

import base64
import contextlib
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

from hf_fewprompt import FewPromptError, load
from hf_fewprompt.inference.protocol import respond
from hf_fewprompt.model.predictor import BLANK_TEXT, UNLIKE, Predictor
from hf_fewprompt.model.problem import MULTI_LABEL, SINGLE_LABEL

from .. import tiny
from ..scorers import FINDER, Scripted, logits_of

LOGITS = logits_of("good")


def ask(inputs, model=None, **parameters):
    return respond(Predictor(Scripted(**model or {})), {"inputs": inputs, "parameters": parameters})


def read(inputs, **model):
    respond(Predictor(scorer := Scripted(**model)), {"inputs": inputs})
    return [tuple(row) for row in scorer.batches[0]]


@pytest.mark.parametrize(
    ("problem", "function", "expected"),
    [
        (SINGLE_LABEL, None, softmax(LOGITS)),
        (MULTI_LABEL, None, expit(LOGITS)),
        (SINGLE_LABEL, "sigmoid", expit(LOGITS)),
        (MULTI_LABEL, "SOFTMAX", softmax(LOGITS)),
        (SINGLE_LABEL, "none", LOGITS),
    ],
)
def test_every_label_is_given_from_the_likeliest(problem, function, expected):
    (ranked,) = ask("good", {"problem": problem}, function_to_apply=function, truncation=True)
    assert [item["label"] for item in ranked] == ["b", "a", "c"]
    assert [item["score"] for item in ranked] == pytest.approx(expected[[1, 0, 2]], abs=1e-6)


def test_each_input_has_a_list_of_at_most_top_k():
    assert [len(ranked) for ranked in ask(["one", {"text": "two"}, 3], top_k=2)] == [2, 2, 2]
    assert [len(ranked) for ranked in ask({"text": "one"}, top_k=9)] == [3]
    assert ask([]) == []


def test_warnings_stand_on_every_item():
    plain, unlike, blank, null = ask(["good", "zzz", " ", None])
    assert [item.get("warning") for item in plain + unlike] == [None] * 3 + [UNLIKE] * 3
    assert blank == null == [{"label": None, "score": None, "warning": BLANK_TEXT}]


def test_whole_rows_are_those_of_classify():
    texts = ["good", "zzz", ""]
    assert ask(texts, whole_rows=True, none_label="other") == Predictor(Scripted()).classify(texts, none_label="other")


def test_found_aspects_are_items_with_a_score():
    found, none, blank = ask(["the screen", "nothing", ""], FINDER)
    score = pytest.approx(softmax(logits_of("the screen", "screen"))[1], abs=1e-6)
    assert found == [{"term": "screen", "start": 4, "end": 10, "label": "b", "score": score}]
    assert (none, blank) == ([], [{"label": None, "score": None, "warning": BLANK_TEXT}])
    assert len(ask({"text": "the screen", "aspect": "screen"}, FINDER)[0]) == 3


def test_fields_are_named_as_roles_or_as_in_training():
    columns = {"text": "Review Body", "text_1": "title", "label": "stars"}
    rows = [{"review_body": "Good", "Title": "Hi"}, {"text": "Bad", "image": None}, "Fine"]
    assert read(rows, columns=columns) == [("Hi. Good", "", None), ("Bad", "", None), ("Fine", "", None)]
    assert read({"text": "a", "text_pair": "b"}, roles=("text", "text_pair")) == [("a", "b", None)]
    assert read({"text": "a", "text_pair": "b"}, roles=("text", "aspect")) == [("a", "b", None)]


@pytest.mark.parametrize(
    ("body", "model", "message"),
    [
        ("good", {}, "a JSON object"),
        ({"text": "good"}, {}, "a JSON object"),
        ({"inputs": "a", "options": {"use_cache": False}}, {}, "cannot hold 'options'"),
        ({"inputs": "a", "parameters": [1]}, {}, "The parameters are a JSON object"),
        ({"inputs": "a", "parameters": {"max_length": 5, "_x": False}}, {}, "cannot hold 'max_length', '_x'"),
        ({"inputs": "a", "parameters": {"top_k": 0}}, {}, "top_k must be 1 or more, not 0"),
        ({"inputs": "a", "parameters": {"top_k": True}}, {}, "top_k must be"),
        ({"inputs": "a", "parameters": {"function_to_apply": "relu"}}, {}, "function_to_apply must be one of"),
        ({"inputs": "a", "parameters": {"truncation": False}}, {}, "truncation must be true"),
        ({"inputs": "a", "parameters": {"none_label": "x"}}, {}, "without whole_rows does not support 'none_label'"),
        ({"inputs": "a", "parameters": {"whole_rows": True, "top_k": 1}}, {}, "does not support 'top_k'"),
        ({"inputs": "a", "parameters": {"whole_rows": True, "explain": True}}, {}, "does not support 'explain'"),
        ({"inputs": "a", "parameters": {"whole_rows": True, "none_label": " "}}, {}, "none label is blank"),
        ({"inputs": "a", "parameters": {"top_k": 1}}, FINDER, "Finding aspects does not support 'top_k'"),
        ({"inputs": ["a", {"text": "b", "id": 2}]}, {}, "Input 2: the model does not read 'id'"),
        ({"inputs": {"text": "a", "text_pair": "b"}}, {}, "leave out 'text_pair'"),
        ({"inputs": {"text": "a", "aspect": "b", "text_pair": "c"}}, FINDER, "the aspect is given twice"),
        ({"inputs": [["a", "b"]]}, {"roles": ("text", "text_pair")}, "A pair is"),
        ({"inputs": ["a", "b"]}, {"roles": ("text", "text_pair")}, "the second is missing"),
    ],
)
def test_what_cannot_be_used_is_refused_by_name(body, model, message):
    with pytest.raises(FewPromptError, match=message):
        respond(Predictor(Scripted(**model)), body)


def test_a_photo_is_its_own_bytes_and_never_a_path_or_a_url(mixed_folder, tmp_path):
    tiny.photo("red").save(file := io.BytesIO(), "PNG")
    (path := tmp_path / "red.png").write_bytes(file.getvalue())
    classifier, encoded = load(mixed_folder), base64.encodebytes(file.getvalue()).decode()

    def whole(image):
        return respond(classifier, {"inputs": {"text": "good", "image": image}, "parameters": {"whole_rows": True}})

    expected = classifier.classify([{"text": "good", "image": str(path)}])
    assert whole(encoded) == whole(f"data:image/png;base64,{encoded}") == expected != whole("")
    for named in (str(path), path.as_uri(), "https://example.invalid/red.png", {"path": str(path)}):
        with pytest.raises(FewPromptError, match="Input 1: the image must be"):
            whole(named)


def test_a_text_that_names_a_file_is_a_text(tmp_path):
    (path := tmp_path / "rows.csv").write_text("text\none\ntwo\n")
    assert read(str(path)) == [(str(path), "", None)]


NAMES = st.sampled_from(["text", "aspect", "image", "text_pair", "top_k", "function_to_apply", "whole_rows", "other"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(NAMES, values, max_size=3),
    max_leaves=6,
)


@given(JSON, st.none() | JSON)
def test_any_json_is_answered_in_json_or_refused(inputs, parameters):
    predictor = Predictor(Scripted(roles=("text", "aspect", "image")))
    with contextlib.suppress(FewPromptError):
        answers = respond(predictor, {"inputs": inputs, "parameters": parameters})
        assert len(json.loads(json.dumps(answers, allow_nan=False))) == (len(inputs) if type(inputs) is list else 1)

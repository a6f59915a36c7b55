"""Which requests share a batch, and what becomes of one that fails or is no longer wanted."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_fewprompt import Cancelled, Classifier, FewPromptError
from hf_fewprompt.apps.batching import CHARACTERS_OF_A_ROW, Batcher
from hf_fewprompt.inference.protocol import Request, respond

from ..scorers import FINDER, Scripted

PATIENCE = 30


@contextlib.contextmanager
def held(size=8, **model):
    """The model is busy with a first request until `scorer.go_on` is set."""
    classifier = Classifier(scorer := Scripted(**model), batch_size=size)
    with Batcher(classifier, lambda scores, seconds: None) as batcher:

        def submit(inputs, **parameters):
            return batcher.submit(Request.read({"inputs": inputs, "parameters": parameters}, classifier))

        first = submit({"text": "hold", "aspect": "it" if model else None})
        assert scorer.is_held.wait(PATIENCE)
        yield scorer, submit, first


def finish(scorer, *jobs):
    scorer.go_on.set()
    return [job.result(PATIENCE) for job in jobs]


def test_a_lone_request_starts_at_once_and_those_that_come_meanwhile_share_a_batch():
    with held() as (scorer, submit, _):
        finish(scorer, submit("one"), submit(["two", "three"], top_k=1), submit("four", whole_rows=True))
    assert scorer.texts == [["hold"], ["one", "two", "three", "four"]]


def test_a_large_request_does_not_hold_up_a_small_one():
    many = [f"row {n}" for n in range(20)]
    with held() as (scorer, submit, _):
        finish(scorer, submit(many), submit("small"))
    assert scorer.texts[1:] == [[*many[:4], "small"], many[4:12], many[12:]]


def test_a_plain_request_waits_for_the_reasons_of_only_one_row(monkeypatch):
    monkeypatch.setattr(Classifier, "examine", lambda self, rows, explain, progress: self.score(rows, progress))
    with held() as (scorer, submit, _):
        explained = [submit([f"{name}1", f"{name}2"], whole_rows=True, explain=True) for name in "ab"]
        finish(scorer, *explained, submit("plain"))
    assert scorer.texts[1:] == [["a1"], ["plain"], ["b1"], ["a2"], ["b2"]]


def test_a_long_text_counts_as_several_rows():
    with held() as (scorer, submit, _):
        finish(scorer, submit([letter * 3 * CHARACTERS_OF_A_ROW for letter in "abc"] + ["d" * 99_999]))
    assert [[text[0] for text in texts] for texts in scorer.texts[1:]] == [["a", "b"], ["c"], ["d"]]


def test_a_bad_row_fails_only_its_own_request():
    with held() as (scorer, submit, _):
        good, *bad, other = map(submit, ["one", ["two", "refuse"], "crash", "panic", "three"])
        assert finish(scorer, good, other) == [respond(Classifier(Scripted()), {"inputs": t}) for t in ("one", "three")]
        assert [type(job.exception(PATIENCE)) for job in bad] == [FewPromptError, RuntimeError, BaseException]


def test_a_cancelled_request_is_never_read_and_one_that_is_being_read_is_given_up():
    with held() as (scorer, submit, first):
        waiting, wanted = submit(["one", "two"]), submit("three")
        assert (waiting.cancel(), first.cancel()) == (True, True)
        assert len(wanted.result(PATIENCE)) == 1
    assert scorer.texts == [["hold"], ["three"]]


TEXTS = st.sampled_from(["", "zzz", "the screen", "long " * 200]) | st.text("abc", max_size=4)
ROWS = st.lists(TEXTS | st.fixed_dictionaries({"text": TEXTS, "aspect": st.sampled_from([None, "x"])}), max_size=6)


@given(st.lists(st.tuples(ROWS, st.booleans()), max_size=6), st.integers(1, 9))
def test_each_request_is_answered_as_if_it_were_alone(requests, size):
    with held(size, **FINDER) as (scorer, submit, _):
        answers = finish(scorer, *(submit(inputs, whole_rows=whole) for inputs, whole in requests))
    bodies = [{"inputs": inputs, "parameters": {"whole_rows": whole}} for inputs, whole in requests]
    assert answers == [respond(Classifier(Scripted(**FINDER)), body) for body in bodies]


def test_closing_cancels_what_is_left():
    with held() as (_, submit, first):
        waiting = submit("one")
    for job in (first, waiting):
        with pytest.raises(Cancelled):
            job.result(0)

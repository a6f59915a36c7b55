"""What the demo shows, without a browser."""

import html
import re
import threading

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_fewprompt import FewPromptError, load
from hf_fewprompt.apps.jobs import Job
from hf_fewprompt.apps.one_text import answer_text
from hf_fewprompt.apps.views import marked, plain_message
from hf_fewprompt.apps.whole_file import Choices, answer_file, inspect_file

from .. import tiny


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def shown(classifier, text, second="", photo=None):
    return [tuple(map(words, step)) for step in answer_text(classifier, Job(), text, second, photo)]


def summary(classifier, file, **changes):
    choices = inspect_file(classifier.spec, str(file), Choices(None, True))[1]._replace(**changes)
    *_, (markup, output) = answer_file(classifier, Job(), str(file), choices, file.parent)
    assert output.name == f"{file.stem}-predictions.csv"
    return words(markup)


@pytest.fixture(scope="module")
def tagger(quick_fit):
    texts = {"love love": ["glad"], "music music": ["song"], "love love music music": ["glad", "song"], "the book": []}
    # Copies count as one example, and four examples would leave every absent label at the threshold.
    starts = ("", "a ", "it ", "this ", "i feel ", "very ")
    rows = [{"text": start + text, "label": tags} for text, tags in texts.items() for start in starts]
    return load(quick_fit(rows, epochs=10))


def test_the_answer_is_the_classifiers_and_comes_before_its_reasons(trained):
    classifier = load(trained)
    (answer,) = classifier.classify(["the film love love"])
    busy, first, *_, last = shown(classifier, "the film love love")
    assert busy == ("Reading the text…", "")
    assert first[0].startswith(f"positive {answer['confidence']:.0%} confidence")
    assert first[1] == "Finding the words that counted…"
    assert last[0] == first[0]
    assert last[1].startswith("Why positive? the film love love counted most counted a little")


@pytest.mark.parametrize(
    ("text", "cause"), [(" ", "blank"), ("a" * 50_001, "up to 50,000 characters")], ids=str.__len__
)
def test_a_text_with_no_answer_gets_the_cause(trained, text, cause):
    assert cause in shown(load(trained), text)[-1][0]


def test_each_of_several_labels_has_its_reasons(tagger):
    reasons = shown(tagger, "love love music music")[-1][1]
    assert sorted(re.findall(r"Why (\w+)\?", reasons)) == ["glad", "song"]
    verdict, reasons = shown(tagger, "the book")[-1]
    assert (verdict[:18], reasons) == ("None of the labels", "")


def test_a_files_summary_lists_rows_with_warnings_and_rows_with_no_label(tagger, write_jsonl):
    found = summary(tagger, write_jsonl([{"text": text} for text in ("love love", "the book", "", "music music")]))
    assert "3 rows classified" in found
    assert "With a warning: 1 Row Text Warning 4 the text is blank" in found
    assert "With no label: 1 Row Text 3 the book" in found


def test_both_texts_of_a_pair_are_read_and_shown(make_model, write_jsonl):
    classifier = load(tiny.perturb(make_model(template="{text} {sep} {text_pair} {mask}")))
    assert "love it hate the film" in shown(classifier, "love it", "hate the film")[-1][1]
    file = write_jsonl([{"first": "love it", "other": "hate it"}])
    for changes, cause in [({}, "the texts"), ({"texts": ["first"]}, "the second texts")]:
        with pytest.raises(FewPromptError, match=f"Choose the column that holds {cause}"):
            summary(classifier, file, **changes)
    assert "1 row classified" in summary(classifier, file, texts=["first"], second="other")


def test_found_aspects_are_listed_and_counted(quick_fit, write_jsonl):
    rows = [
        {"text": f"{start} {term} {verb} {verb}", "aspect": term, "label": label}
        for start in ("the", "this", "i feel the")
        for term in ("screen", "battery", "food")
        for verb, label in (("hate", "negative"), ("love", "positive"))
    ]
    classifier = load(quick_fit(rows, find_aspects=True, epochs=10))
    assert shown(classifier, "the screen love love")[-1][0].startswith("1 aspect found screen : positive")
    assert shown(classifier, "the screen love love", "screen")[-1][0].startswith("positive")
    assert "2 aspects classified" in summary(classifier, write_jsonl([{"text": row["text"]} for row in rows[:2]]))


def test_columns_are_chosen_as_predict_would_and_the_rest_is_left_to_the_visitor(mixed_folder, write_jsonl):
    spec = load(mixed_folder).spec
    for names, expected in [(("Review", "aspect"), (["Review"], "aspect")), (("Q1", "Q2"), ([], None))]:
        file = write_jsonl([dict.fromkeys(names, "love")])
        assert inspect_file(spec, str(file), Choices(None, True))[1][2:] == expected


@pytest.mark.parametrize("name", ["header.csv", "ragged.csv", "broken.xlsx", "sheets.xlsx", "photo.png", "bytes.csv"])
def test_a_bad_file_is_named_with_no_option_or_temporary_path(trained, tmp_path, name):
    content = {"header.csv": b"one row only", "ragged.csv": b'text,n\n"open,1\nb,2,3,4', "bytes.csv": b"\0\1\2\xff" * 9}
    (file := tmp_path / name).write_bytes(content.get(name, b"not that"))
    if name == "sheets.xlsx":
        book = openpyxl.Workbook()
        for sheet in (book.active, book.create_sheet()):
            sheet.append(["a", "b"])
        book.save(file)
    with pytest.raises(FewPromptError) as raised:
        inspect_file(load(trained).spec, str(file), Choices(None, True))
    message = plain_message(raised.value, str(file))
    assert name in message
    assert "--" not in message
    assert str(tmp_path) not in message


@given(st.text(max_size=200), st.lists(st.tuples(st.integers(0, 200), st.integers(0, 20)), max_size=5))
def test_marking_loses_and_repeats_none_of_a_text(text, places):
    spans = [(start, start + length, "most") for start, length in places if start + length <= len(text)]
    assert "".join(part for part, _ in marked(text, spans)) == text


def test_work_that_nobody_watches_is_told_to_stop():
    job, stopped = Job(), threading.Event()

    def work(progress):
        while progress(1, 4):
            stopped.wait(0.01)
        stopped.set()

    steps = job.watch(work, lambda: job.seconds_left)
    assert next(filter(None, steps)) > 0
    steps.close()
    assert stopped.wait(5)

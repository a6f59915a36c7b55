import pandas as pd
import pytest

from hf_fewprompt import FewPromptError
from hf_fewprompt.data.checks import usable
from hf_fewprompt.data.examples import Source
from hf_fewprompt.data.label_set import LabelSet
from hf_fewprompt.fitting.options import FitOptions
from hf_fewprompt.fitting.task import read_task

from .helpers import read


def test_spellings_of_a_label_are_one_label():
    rows = list(
        Source.open([{"text": "a", "label": label} for label in ("positive. ", "Positive", "Positive", "NEGATIVE")])
    )
    labels = LabelSet.found_in(rows, "rows")
    assert (labels.names, labels.targets(rows, "rows")) == (["NEGATIVE", "Positive"], [1, 1, 1, 0])
    assert repr(read(pd.DataFrame({"text": ["a", "b"], "label": [1, None]}))) == "[('a', 1), ('b', None)]"


def test_a_label_map_names_labels_and_merges_those_with_one_name():
    rows = list(Source.open([{"text": "a", "label": label} for label in (1, 2, 5)]))
    named = LabelSet.found_in(rows[1:], "rows", {"2": "positive", "5": "negative"})
    assert (named.labels, named.id_of("Positive", "here")) == ([2, 5], 0)
    merged = LabelSet.found_in(rows, "rows", {"1": "negative", "2": "negative", "5": "positive"})
    assert (merged.labels, merged.targets(rows, "rows")) == (["negative", "positive"], [0, 0, 1])


def test_grades_of_sentiment_go_from_the_worst_to_the_best():
    rows = [{"text": "a", "label": label} for label in (2, 5)]
    assert read_task(rows, FitOptions(label_map={"2": "positive", "5": "negative"})).labels.labels == [5, 2]


def test_too_many_labels_are_refused():
    with pytest.raises(FewPromptError, match="row 1001 is past the limit of 1,000 labels"):
        LabelSet.found_in(Source.open([{"text": "a", "label": n} for n in range(1100)]), "rows")


def test_a_list_of_one_label_is_that_label():
    rows = [{"text": "a", "label": label} for label in (["good"], [], [1])]
    assert read(rows) == [("a", "good"), ("a", None), ("a", 1)]


@pytest.mark.parametrize(
    "stray", ["Total,4", "Grand Total:,4", "Total,4 rows", "Yhteensä,4", "text,label", "Review,Sentiment"]
)
def test_a_total_or_a_second_header_is_no_class_and_is_named(file, caplog, stray):
    rows = usable(Source.open(file(f"text,label\na,good\nb,bad\nc,good\nd,bad\n{stray}\n")), "rows")
    assert LabelSet.found_in(rows, "rows").names == ["bad", "good"]
    assert "row(s) 6" in caplog.text


def test_a_rare_numbered_class_is_kept(file):
    assert len(usable(Source.open(file("text,label\nAverage,4\nb,2\nc,1\nd,2\nTotal rubbish,3\n")), "rows")) == 5


@pytest.mark.parametrize("missing", ["<NA>", "nan", "#N/A", "\\N"])
def test_a_missing_value_is_no_class(file, missing):
    assert read(file(f"text,label\na,good\nb,{missing}\n")) == [("a", "good"), ("b", None)]

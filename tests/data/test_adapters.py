"""Rows are written as each tool documents its export, and must come back as they were."""

import json

import pandas as pd
import pytest
from datasets import ClassLabel, Dataset, List
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_fewprompt import FewPromptError
from hf_fewprompt.data.examples import Source
from hf_fewprompt.data.label_cells import find_label_reader
from hf_fewprompt.data.label_set import LabelSet
from hf_fewprompt.evaluation.summarizing import summarize
from hf_fewprompt.fitting.options import FitOptions
from hf_fewprompt.fitting.task import read_task

from .helpers import delimited, read, texts_in

TAGS = ["wifi", "Breakfast", "C#", "噪音"]
WORDS = st.sampled_from(["room", "cold,", '"quiet"', "很吵", "café", "#5", "[sic]", "it's"])
ROWS = st.lists(
    st.tuples(st.lists(WORDS, max_size=4).map(" ".join), st.none() | st.sets(st.sampled_from(TAGS), min_size=1)),
    max_size=5,
).map(lambda rows: [(f"stay {n} {text}".strip(), tags) for n, (text, tags) in enumerate([("", set(TAGS)), *rows])])


def labelled(rows, **given):
    source = Source.open(rows, given)
    source.label_lists = find_label_reader([source.label_cell(row) for _, row in source.table.rows()], None)
    return [(row.text, None if row.label is None else set(row.labels)) for row in source]


def annotation(tags, question="issue", **fields):
    result = {"from_name": question, "to_name": "t", "type": "choices", "value": {"choices": sorted(tags)}}
    return {"result": [result], "was_cancelled": False, **fields}


def label_studio(n, text, tags):
    done = [annotation(tags), annotation(tags), annotation({"other"})] if tags else []
    skipped = annotation({"other"}, was_cancelled=True)
    return [{"id": n, "data": {"story": text}, "annotations": [*done, skipped], "predictions": [annotation({"other"})]}]


def label_studio_min(n, text, tags):
    answer = {} if not tags else {"issue": {"choices": sorted(tags)} if len(tags) > 1 else min(tags)}
    return [{"text": text, "id": n, **answer, "annotator": by, "annotation_id": 2 * n + by} for by in (0, 1)]


def prodigy_choice(n, text, tags):
    answer = {"accept": sorted(tags), "answer": "accept"} if tags else {"accept": TAGS[:1], "answer": "ignore"}
    return [{"text": text, "_input_hash": n, "options": [{"id": tag, "text": tag.upper()} for tag in TAGS], **answer}]


def prodigy_binary(n, text, tags):
    answers = {tag: "ignore" if not tags else "accept" if tag in tags else "reject" for tag in TAGS}
    return [{"text": text, "_input_hash": n, "label": tag, "answer": answer} for tag, answer in answers.items()]


def argilla_flat(n, text, tags):
    answers = [sorted(tags), sorted(tags)[::-1]] if tags else []
    statuses = [*["submitted"] * len(answers), "discarded", "draft"]
    responses = {"issue.responses": [*answers, ["other"], ["other"]], "issue.responses.status": statuses}
    return [{"id": n, "text": text, **responses, "issue.suggestion": ["other"]}]


def argilla_nested(n, text, tags):
    responses = {"issue": [{"value": sorted(tags), "user_id": "u"}]} if tags else {}
    return [
        {"id": n, "fields": {"story": text}, "responses": responses, "suggestions": {"issue": {"value": ["other"]}}}
    ]


def doccano(n, text, tags):
    return [{"id": n, "text": text, "label": "#".join(sorted(tags or ())), "Comments": ""}]


def old_doccano(n, text, tags):
    return [{"id": n, "data": text, "label": "#".join(sorted(tags or ()))}]


def spacy(n, text, tags):
    return [{"text": text, "cats": tags and {tag: float(tag in tags) for tag in TAGS}}]


TOOLS = [
    *(label_studio, label_studio_min, prodigy_choice, prodigy_binary, argilla_flat, argilla_nested),
    *(doccano, old_doccano, spacy),
]


def exported(tool, rows):
    return [record for n, row in enumerate(rows) for record in tool(n, *row)]


@pytest.mark.parametrize("tool", TOOLS)
@settings(max_examples=8)
@given(rows=ROWS)
def test_a_tools_export_gives_back_the_rows_in_any_container(file, tool, rows):
    records = exported(tool, rows)
    frame = pd.DataFrame(records)
    with_json = frame.map(lambda cell: json.dumps(cell) if isinstance(cell, dict | list) else cell)
    sources = [
        *(records, frame, file(json.dumps(records), "a.json"), file("\n".join(map(json.dumps, records)), "a.jsonl")),
        *(file(frame.to_csv(index=False), "printed.csv"), file(with_json.to_csv(index=False), "json.csv")),
    ]
    if tool is not label_studio_min:  # Arrow has no type for a column of strings and objects.
        sources += [Dataset.from_list(records), Dataset.from_list(records).to_pandas()]
    for source in sources:
        assert labelled(source) == rows, source


@pytest.mark.parametrize("tool", TOOLS)
def test_rows_to_classify_keep_their_own_columns(tool):
    records = exported(tool, [("cold room", {"wifi"}), ("loud", None)])
    source = Source.open(records, roles=["text"], required=["text"])
    assert {row.text for row in source} == {"cold room", "loud"}
    assert [
        {name: row[name] for name in old} for old, (_, row) in zip(records, source.table.rows(), strict=True)
    ] == records


@given(ROWS, st.sampled_from(["rows.txt", "hotel.train", "rows.csv"]), st.sampled_from(["{} {}", "{}\t{}", "{1} {0}"]))
def test_fasttext_lines_give_back_the_rows(file, rows, name, layout):
    lines = [layout.format(" ".join(f"__label__{tag}" for tag in tags or ()), text) for text, tags in rows]
    assert labelled(file("\n".join(lines), name)) == labelled(lines) == rows
    assert [row.text for row in Source.open(lines, roles=["text"], required=["text"])] == [text for text, _ in rows]


@settings(max_examples=10)
@given(ROWS)
def test_spacy_pairs_and_lists_of_class_labels_give_back_the_rows(file, rows):
    pairs = [(text, {"cats": spacy(0, text, tags)[0]["cats"]}) for text, tags in rows]
    assert labelled(pairs) == labelled(file(json.dumps(pairs), "a.json")) == rows
    ids = [{"text": text, "labels": [TAGS.index(tag) for tag in tags] if tags else [-1]} for text, tags in rows]
    assert labelled(Dataset.from_list(ids).cast_column("labels", List(ClassLabel(names=TAGS)))) == rows


@given(ROWS, st.sampled_from([(1, 0), ("TRUE", "FALSE"), ("yes", "no"), ("x", ""), (1.0, 0.0), ("1.00e+00", "0e+00")]))
def test_one_column_for_each_label_gives_back_the_rows(file, rows, marks):
    cells = [[text, *("" if tags is None else marks[tag not in tags] for tag in TAGS)] for text, tags in rows]
    assert labelled(file(delimited([["text", *TAGS], *cells])), label=TAGS) == rows


@given(ROWS, st.booleans())
def test_qualtrics_header_rows_are_no_answers(file, rows, has_import_ids):
    ids = [[json.dumps({"ImportId": name}) for name in ("_recordId", "QID4_TEXT")]] * has_import_ids
    answers = [[f"R_{n}", text] for n, (text, _) in enumerate(rows)]
    path = file(delimited([["ResponseId", "Q4"], ["Response ID", "Comment"], *ids, *answers]))
    assert texts_in(path, text="Q4") == texts_in(pd.read_csv(path), text="Q4") == [text for text, _ in rows]


@given(ROWS)
def test_setfit_spans_are_aspects_and_label_texts_are_labels(rows):
    names = [min(tags or TAGS) for _, tags in rows]
    records = [
        {"text": text, "span": "stay", "ordinal": 0, "label": TAGS.index(name), "label_text": name}
        for (text, _), name in zip(rows, names, strict=True)
    ]
    assert [(row.aspect, row.label) for row in Source.open(records)] == [("stay", name) for name in names]
    assert [row.label for row in Source.open(records, remembered={"label": "label"})] == list(map(TAGS.index, names))


@given(st.permutations([("The old pool was dirty.", "bad"), ("The new pool is fine.", "good"), ("A pool, too.", "ok")]))
def test_an_ordinal_picks_its_own_mention(parts):
    text = " ".join(part for part, _ in parts)
    rows = [{"text": text, "span": "pool", "label": label, "ordinal": n} for n, (_, label) in enumerate(parts)]
    assert read(rows) == parts
    with pytest.raises(FewPromptError, match="row 1: the ordinal is 3"):
        read([rows[0] | {"ordinal": 3}])


def test_a_span_within_another_word_is_counted_but_cuts_nothing():
    row = {"text": "On the table, the tab was huge.", "span": "tab", "label": "bad", "ordinal": "1"}
    assert read([row]) == [(row["text"], "bad")]


def test_options_that_name_the_numbers_keep_them():
    rows = [{"text": name, "label": n, "label_text": name} for n, name in enumerate(["ham", "spam"])]
    assert read_task(rows, FitOptions()).labels.labels == ["ham", "spam"]
    assert read_task(rows, FitOptions(label_map={"0": "wanted", "1": "junk"})).labels.labels == [0, 1]


def test_columns_that_only_share_a_tools_names_are_left_alone():
    rows = [{"text": "a", "label": "x", "span": "2 weeks", "answer": "yes", "cats": 2, "data": "{}", "Q1": "b"}]
    source = Source.open(rows)
    assert (source.columns, [row for _, row in source.table.rows()]) == ({"text": "text", "label": "label"}, rows)


def test_a_tie_is_unlabelled_unless_one_answer_is_the_ground_truth(caplog):
    answers = [[annotation("a"), annotation("b")], [annotation("a"), annotation("b", ground_truth=True)]]
    assert read([{"data": {"text": "t"}, "annotations": done} for done in answers]) == [("t", None), ("t", "b")]
    assert "'issue' is left blank where annotators tie, in row(s) 1" in caplog.text


def test_of_several_questions_the_user_chooses():
    taxonomy = {"from_name": "kind", "type": "taxonomy", "value": {"taxonomy": [["Room", "Bed"]]}}
    span = {"from_name": "names", "type": "labels", "value": {"start": 0, "end": 1, "labels": ["PER"]}}
    tasks = [{"data": {"text": "t"}, "annotations": [{"result": [*annotation("a")["result"], taxonomy, span]}]}]
    with pytest.raises(FewPromptError, match="any of 'issue', 'kind'"):
        read(tasks)
    assert read(tasks, label="kind") == [("t", "Room > Bed")]
    with pytest.raises(FewPromptError, match="row 1: the label is an object"):
        read(tasks, label="names")


def test_with_one_label_a_rejection_is_its_absence():
    rows = [{"text": answer, "label": "SPAM", "answer": answer} for answer in ("accept", "reject", "ignore")]
    assert read(rows) == [("accept", "SPAM"), ("reject", "not SPAM"), ("ignore", None)]
    assert read(rows, label="answer")[1] == ("reject", "reject")
    assert read([{"text": "t", "cats": {"SPAM": mark}} for mark in (1.0, 0.0)]) == [("t", "SPAM"), ("t", "not SPAM")]


JSON = st.recursive(
    st.none() | st.integers(0, 2) | st.sampled_from(["a", "accept", "submitted", 0.5]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["result", "value", "choices", "taxonomy", "from_name", "type", "id"]), inner)
    ),
    max_leaves=6,
)


@given(st.sampled_from(TOOLS), JSON, st.data())
def test_a_damaged_export_gives_labels_or_our_own_error(tool, junk, data):
    records = exported(tool, [("cold room", {"wifi", "C#"}), ("loud", {"wifi"})])
    records[-1][data.draw(st.sampled_from(list(records[-1])))] = junk
    try:
        labels = [label for _, tags in labelled(records) for label in tags or ()]
    except FewPromptError as error:
        labels = [str(error)] if "\n" not in str(error) else [error]
    assert all(isinstance(label, str | int | float) for label in labels)


FLAGGED = [
    {"text": "cold", "wifi": 0, "heat": 1, "pets": 0},
    {"text": "cold and slow", "wifi": 1, "heat": 1, "pets": 0},
]


def test_a_task_remembers_its_label_columns_and_reads_plain_files_too():
    task = read_task(FLAGGED, FitOptions(label_column=["wifi", "heat", "pets"], eval_file=FLAGGED[1:]))
    assert (task.labels.names, list(task.validation["labels"])) == (["heat", "pets", "wifi"], [[1, 0, 1]])
    for rows in (FLAGGED[1:], [{"text": "t", "label": "wifi; heat", "pets": "two cats"}]):
        source = Source.open(rows, remembered=task.columns)
        source.label_lists = task.labels.lists
        assert task.labels.targets(source, "rows") == [[1, 0, 1]]
    with pytest.raises(FewPromptError, match="no 'pets' column"):
        Source.open([{"text": "t", "wifi": 1, "heat": 0}], remembered=task.columns)
    with pytest.raises(FewPromptError, match=r"row 1: the mark for 'heat' is '0\.4'"):
        read_task([FLAGGED[0] | {"heat": 0.4}], FitOptions(label_column=["wifi", "heat"]))


def test_indicator_lists_mean_the_same_in_training_and_afterwards():
    rows = [{"text": "slow", "label": [1, 0, 0]}, {"text": "cold dog", "label": [0, 1, 1]}]
    labels = read_task(rows, FitOptions(labels=["wifi", "heat", "pets"])).labels
    source = Source.open(rows)
    source.label_lists = LabelSet(labels.labels, is_multi_label=True).with_none_label("other").lists
    assert [row.label for row in source] == [("wifi",), ("heat", "pets")]
    with pytest.raises(FewPromptError, match=r"row 1: .* in order with --labels"):
        read_task(rows, FitOptions())


@pytest.mark.parametrize("tool", [label_studio, prodigy_binary, argilla_flat, spacy, None])
def test_checked_rows_may_come_from_any_tool(tool):
    rows = [(f"stay {n}", {TAGS[n % 4], TAGS[n % 3]}) for n in range(36)]
    answers = [
        {"story" if tool is label_studio else "text": text, "prediction": sorted(tags), "confidence": 0.9}
        | {"scores": {tag: 0.9 if tag in tags else 0.1 for tag in TAGS}}
        for text, tags in rows
    ]
    truths = [(text, tags | {"wifi"}) for text, tags in rows]
    flagged = [{"text": text, **{tag: int(tag in tags) for tag in TAGS}} for text, tags in truths]
    summary = summarize(answers, checked=exported(tool, truths) if tool else flagged)
    assert (summary["checked_rows"], summary["shares"]["wifi"]["share"]) == (36, pytest.approx(1, abs=0.05))

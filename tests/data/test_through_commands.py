"""Other tools' labels, from training to the rows that are suggested next."""

import json

import pandas as pd
import pytest

from hf_fewprompt import load

from .test_adapters import argilla_nested, exported, label_studio, prodigy_binary, prodigy_choice, spacy

TAGS = ["sport", "money", "music"]
ROWS = [
    (" ".join(["the"] * n + tags), set(tags))
    for n in range(2)
    for tags in (["sport"], ["money"], ["music"], ["sport", "money"], ["money", "music"])
]
FLAGGED = [{"text": text, **{tag: int(tag in tags) for tag in TAGS}} for text, tags in ROWS]


@pytest.fixture(scope="module")
def model(quick_fit, tmp_path_factory):
    quick_fit(
        pd.DataFrame(FLAGGED),
        label_column=TAGS,
        epochs=0,
        learning_rate=None,
        output_dir=(folder := tmp_path_factory.mktemp("flags")),
    )
    return folder


def test_every_export_of_the_same_rows_gets_the_same_scores(cli, model, write_jsonl):
    def scores(rows, *options):
        result = cli("evaluate", model, write_jsonl(rows), "--json", *options)
        assert result.status == 0, result.err
        return json.loads(result.out)

    expected = scores([{"text": text, "label": sorted(tags)} for text, tags in ROWS])
    assert scores(FLAGGED) == scores(FLAGGED, *(f"--label-column={tag}" for tag in TAGS)) == expected
    assert scores([{"text": row["text"], "label": [row[tag] for tag in sorted(TAGS)]} for row in FLAGGED]) == expected
    for tool in (label_studio, prodigy_choice, argilla_nested):
        assert scores(exported(tool, ROWS)) == expected


@pytest.mark.parametrize("tool", [label_studio, prodigy_choice, prodigy_binary, argilla_nested, spacy])
def test_suggested_rows_can_be_filled_in_and_read_again(cli, model, write_jsonl, tmp_path, tool):
    pool = write_jsonl(exported(tool, [("money", None), ("the sport", None)]))
    assert cli("predict", model, pool).rows()[0]["scores"].keys() == set(TAGS)
    result = cli("suggest", model, pool, "--random", "--output", tmp_path / "next.csv")
    assert result.status == 0, result.err
    frame = pd.read_csv(tmp_path / "next.csv")
    (blank,) = frame.columns[frame.isna().all()]
    frame.assign(**{blank: ["money; music", "sport"]}).to_csv(tmp_path / "done.csv", index=False)
    result = cli("evaluate", model, tmp_path / "done.csv", "--json")
    assert result.status == 0, result.err
    assert json.loads(result.out)["rows"] == 2


def test_an_export_in_memory_is_classified_as_its_plain_rows(model):
    classifier = load(model)
    assert classifier.classify(exported(label_studio, ROWS)) == classifier.classify([text for text, _ in ROWS])


def test_an_export_serves_as_the_checked_rows(cli, model, write_jsonl):
    texts = [f"{text} {'film ' * n}".strip() for n in range(4) for text, _ in ROWS]
    pool = write_jsonl([{"text": text} for text in texts], "pool.jsonl")
    right = [(row["text"], {*row["prediction"]}) for row in cli("predict", model, pool).rows()]

    def reviewed(checked):
        return cli("predict", model, pool, "--checked", write_jsonl(checked), "--min-accuracy", "0.5")

    expected = reviewed([{"text": text, "label": sorted(tags)} for text, tags in right]).rows()
    assert not all(row["review"] for row in expected)
    for tool in (label_studio, prodigy_choice, argilla_nested):
        assert reviewed(exported(tool, right)).rows() == expected
    assert reviewed(exported(label_studio, [(text, {*TAGS} - tags) for text, tags in right])).status == 2

"""Finding aspects."""

import csv
import itertools
import json
import random

import pytest
import torch

from hf_fewprompt import FewPromptError, FewPromptModel, fit
from hf_fewprompt.model.aspect_finder import log_totals, pieces_of, span_probabilities

from .. import tiny

TERMS = ["screen", "battery life", "food", "service", "屏幕", "电池"]


def reviews(count, seed=0):
    chance, rows = random.Random(seed), []
    for n in range(count):
        terms, word = chance.sample(TERMS, n % 3), ["hate", "love"][n % 2]
        text = " ".join(["i feel", *(f"{chance.choice(['the', 'this'])} {term} and" for term in terms), *[word] * 4])
        rows.append({"text": text, "aspects": [{"term": term, "label": tiny.LABELS[n % 2]} for term in terms]})
    return rows


UNSEEN = reviews(12, seed=9)


@pytest.fixture(scope="module")
def folder(backbone, sentence_backbone, tmp_path_factory):
    options = {
        "backbone": backbone(),
        "sentence_backbone": sentence_backbone,
        "tuning": "prompt",
        "precision": "fp32",
        "max_length": 48,
    }
    fit(reviews(48), find_aspects=True, output_dir=(folder := tmp_path_factory.mktemp("finder")), **options)
    return folder


def test_span_probabilities_are_those_of_listing_every_way_to_mark_spans():
    width = 5
    spans = [(first, more) for first in range(width) for more in range(width - first)]
    scores = torch.full((1, width, width), -1e4)
    for span in spans:
        scores[0, *span] = torch.randn(())
    ways = [
        way
        for size in range(width + 1)
        for way in itertools.combinations(spans, size)
        if all(a + more < b for (a, more), (b, _) in itertools.pairwise(way))
    ]
    weights = torch.tensor([sum(float(scores[0, *span]) for span in way) for way in ways]).exp()
    assert log_totals(scores)[0, 0] == pytest.approx(float(weights.sum().log()), abs=1e-4)
    expected = [float(weights[[span in way for way in ways]].sum() / weights.sum()) for span in spans]
    assert [float(span_probabilities(scores)[0, *span]) for span in spans] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("family", ["bert", "roberta", "albert"])
def test_a_span_is_whole_words_in_every_vocabulary(make_model, family):
    text, model = "  The zoom, café\r\nscreen", make_model(family)
    (piece,) = pieces_of([text], model.processor.tokenizer, model.config)
    starts = [start for (start, _), can in zip(piece.offsets, piece.can_start, strict=True) if can]
    ends = [end for (_, end), can in zip(piece.offsets, piece.can_end, strict=True) if can]
    assert [text[start:end] for start, end in zip(starts, ends, strict=True)] == ["The", "zoom", ",", "café", "screen"]


def test_each_aspect_comes_with_its_place_and_label(folder):
    model = FewPromptModel.from_pretrained(folder)
    texts = [row["text"] for row in UNSEEN]
    found = model.predict(texts)
    assert [[{"term": a["term"], "label": a["label"]} for a in row] for row in found] == [
        row["aspects"] for row in UNSEEN
    ]
    untidy = ["\ufeff  " + texts[2].replace(" and", "\r\n and"), "i feel and " * 40 + texts[2]]
    for text, aspects in zip(untidy, model.find_aspects(untidy), strict=True):
        assert [text[a["start"] : a["end"]] for a in aspects] == [a["term"] for a in found[2]]
    assert model.predict(["i feel the screen and love love love love"], aspects=["screen"]) == ["positive"]
    with pytest.warns(UserWarning, match="blank"):
        assert model.find_aspects([" "]) == [None]


def test_the_commands_find_and_score_aspects(folder, cli, write_jsonl, tmp_path):
    file = write_jsonl([{"text": row["text"]} for row in UNSEEN[:3]])
    rows = cli("predict", folder, file).rows()
    assert [len(row["aspects"]) for row in rows] == [0, 1, 2]
    assert rows[1]["aspects"][0].keys() == {"term", "start", "end", "label", "confidence"}
    for name in ("out.csv", "out.parquet"):
        assert cli("predict", folder, file, "--output", tmp_path / name).status == 0
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as opened:
        assert [line["term"] for line in csv.DictReader(opened)] == [
            "",
            *(a["term"] for row in rows for a in row["aspects"]),
        ]
    # Of 12 aspects, one is left out of the truth, and one has the other label.
    truth = json.loads(json.dumps(UNSEEN))
    truth[1]["aspects"], truth[2]["aspects"][0]["label"] = [], "positive"
    report = json.loads(cli("evaluate", folder, write_jsonl(truth), "--json").out)
    assert (report["term_f1"], report["pair_f1"]) == pytest.approx((22 / 23, 20 / 23))


@pytest.mark.slow
def test_the_pipeline_runs_without_this_package(folder, python):
    code = f"""
import json, transformers
find = transformers.pipeline("aspect-finding", {str(folder)!r}, trust_remote_code=True)
print(json.dumps([find({UNSEEN[2]["text"]!r}), find([{UNSEEN[0]["text"]!r}])]))
"""
    one, several = json.loads(python(code=code, without=("hf_fewprompt",)).stdout)
    assert ([aspect["term"] for aspect in one], several) == ([aspect["term"] for aspect in UNSEEN[2]["aspects"]], [[]])


def test_rows_of_text_aspect_and_label_teach_a_sentence_encoder_too(sentence_backbone, folder):
    flat = [
        {"text": row["text"], "aspect": a["term"].upper(), "label": a["label"]}
        for row in reviews(36)
        for a in row["aspects"]
    ]
    models = [
        fit(flat, find_aspects=True, backbone=sentence_backbone, tuning="prompt"),
        fit(flat, start_from=folder, epochs=0),
    ]
    for model in models:
        assert [a["term"] for a in model.find_aspects(UNSEEN[2]["text"])[0]] == [
            a["term"] for a in UNSEEN[2]["aspects"]
        ]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (tiny.rows(4), "needs an 'aspect' column"),
        ([{**row, "aspect": "ambience"} for row in tiny.rows(4)], "not words of their texts"),
        ([*UNSEEN[:3], {"text": "a", "aspects": [{"term": "a"}]}], 'row 4: an aspect lacks its "term" or its "label"'),
    ],
)
def test_rows_that_cannot_teach_it_are_refused(rows, cause):
    with pytest.raises(FewPromptError, match=cause):
        fit(rows, find_aspects=True)

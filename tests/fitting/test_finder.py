"""Finding aspects."""

import csv
import itertools
import json
import random

import onnx
import pytest
import torch

from hf_fewprompt import FewPromptError, FewPromptModel, export, fit, load
from hf_fewprompt.fitting.finder import log_total
from hf_fewprompt.model.spans import Piece, pieces_of, span_probabilities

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


@pytest.mark.parametrize("longest", [1, 3, 8])
def test_span_probabilities_and_the_gradient_are_those_of_listing_every_way_to_mark_spans(longest):
    piece = Piece(0, [0] * 6, [], can_start=[1, 1, 0, 1, 1, 1], can_end=[1, 0, 1, 1, 1, 1])
    scores = torch.randn(1, 7, longest, dtype=torch.float64, requires_grad=True)  # The last token is padding.
    spans = [(a, b - a) for a in range(6) for b in range(a, 6)[:longest] if piece.can_start[a] and piece.can_end[b]]
    ways = [
        way
        for size in range(7)
        for way in itertools.combinations(spans, size)
        if all(a + more < b for (a, more), (b, _) in itertools.pairwise(way))
    ]
    expected = torch.stack([sum((scores[0, *span] for span in way), torch.zeros(())) for way in ways]).logsumexp(0)
    (marginals,) = torch.autograd.grad(expected, scores)
    assert span_probabilities(scores.detach().numpy(), [piece])[0] == pytest.approx(marginals.numpy())
    assert (total := log_total(scores, [piece])).item() == pytest.approx(expected.item())
    assert torch.allclose(torch.autograd.grad(total, scores)[0], marginals)


@pytest.mark.parametrize("family", ["bert", "roberta", "albert"])
def test_a_span_is_whole_words_in_every_vocabulary(make_model, family):
    text, model = "  The zoom, café\r\nscreen", make_model(family)
    (piece,) = pieces_of([text], model.processor)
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


@pytest.mark.parametrize("int8", [False, True])
def test_an_export_finds_the_same_aspects_with_no_second_encoder(folder, cli, write_jsonl, tmp_path, monkeypatch, int8):
    monkeypatch.setattr("hf_fewprompt.inference.weights.PAGE", 1024)  # Or a tiny layer would stay in its graph.
    exported = export(folder, tmp_path / "onnx", int8=int8)
    texts = [*(row["text"] for row in UNSEEN), "i feel and " * 40 + UNSEEN[2]["text"], "[SEP] 屏幕", "food", " "]
    effort = "high" if int8 else "auto"  # Rounding can change where a window stops, which is no error of the finder's.
    found, expected = (load(model, precision="fp32", effort=effort).classify(texts) for model in (exported, folder))
    for answer in expected:
        for aspect in answer["aspects"] or ():
            aspect["confidence"] = pytest.approx(aspect["confidence"], abs=0.05 if int8 else 1e-4)
    assert found == expected
    assert cli("evaluate", exported, write_jsonl(UNSEEN), "--json").rows()[0]["pair_f1"] == 1

    def places(name):
        graph = onnx.load(exported / name, load_external_data=False).graph
        graphs = [graph, *(part.g for node in graph.node for part in node.attribute)]
        return {tensor.external_data[1].value for g in graphs for tensor in g.initializer if tensor.external_data}

    assert len(places("finder.onnx")) > 8
    assert len(places("finder.onnx") - places("model.onnx")) <= 1  # The finder's own layer.


@pytest.mark.slow
@pytest.mark.parametrize("family", [None, "roberta", "albert", "distilbert", "modernbert"])
def test_the_finder_of_every_kind_of_encoder_exports(backbone, sentence_backbone, tmp_path, family):
    encoder = sentence_backbone if family is None else backbone(family)
    model = FewPromptModel.from_backbone(encoder, tiny.LABELS, aspect=True, find_aspects=True).eval()
    for tensor in model.finder.buffers():
        tensor.normal_(std=0.2)
    scorers = [load(source, precision="fp32").scorer for source in (model, export(model, tmp_path))]
    texts = ["food", "the 屏幕 </s> [SEP] is good " * 30, "", "  The zoom, café\r\nscreen"]
    expected, found = (scorer.find_spans(texts) for scorer in scorers)
    assert len(expected[0][1]) > 5
    assert found == expected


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

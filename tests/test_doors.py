"""Every way of asking a model gives a row the same scores, for every kind of model."""

import base64
import functools
import json
import random
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from transformers import pipeline

import hf_fewprompt
from hf_fewprompt import FewPromptClassifier, FewPromptModel, fit

from . import tiny
from .apps.conftest import http_client

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LABELS = ["negative", "neutral", "positive"]
MESSAGE = "the film was good\nbut the food was bad"
QUOTE = "On Tue, 6 May, Help wrote:\n> i hate hate this music"
EMAILS = [
    f"{MESSAGE}\n\n{QUOTE}",
    f"{MESSAGE}\r\n\r\nBest regards,\r\nAnn Love\r\nSent from my iPhone\r\n",
    f"{QUOTE}\n\n{MESSAGE}",
]
TEXTS = [
    MESSAGE,
    MESSAGE.replace("\n", "\r\n"),
    f"\ufeff  {MESSAGE} \r\n".replace("was ", "was\xa0"),
    "love </s> [SEP] cafe\u0301 很好 😍",
    "the book is about the phone. " * 15 + "i love it. " + "this is the topic. " * 10,
    *EMAILS,
]
SIZES = {"max_length": 96, "max_aspect_length": 4}


class Case(NamedTuple):
    folder: str
    rows: list[dict[str, str]]
    expected: np.ndarray  # From `forward`.
    labels: list[str]

    def in_order(self, answers):
        return np.array([[scores[label] for label in self.labels] for scores in answers])

    def agrees(self, answers):
        return self.in_order(answers) == pytest.approx(self.expected[: len(answers)], abs=1e-4)


def second_of(row):
    return row.get("aspect") or row.get("text_pair")


def by_label(ranked):
    return [{answer["label"]: answer["score"] for answer in answers} for answers in ranked]


def scores_of(answers):
    return [answer["scores"] for answer in answers]


@pytest.fixture(scope="module")
def case_of(backbone, sentence_backbone, image_backbone, image_text_model, tmp_path_factory):
    root, two = tmp_path_factory.mktemp("doors"), {"sentence_backbone": sentence_backbone}
    tiny.photo("red").save(photo := str(root / "red.png"))

    def new(family, **options):
        encoder = sentence_backbone if family is None else backbone(family)
        return tiny.perturb(FewPromptModel.from_backbone(encoder, LABELS, prompt_hidden_size=8, **options, **SIZES))

    def fitted():
        return fit(
            tiny.rows(24, LABELS), backbone=backbone("roberta"), tuning="prompt", precision="fp32", **two, **SIZES
        )

    makers = {
        "two readers": fitted,
        "sentence": lambda: new(None),
        "aprd": lambda: new("distilbert", method="aprd", keep_quotes=True),
        "hybrid": lambda: new("albert", method="hybrid", aspect=True, image_backbone=image_backbone),
        "pairs": lambda: new("modernbert", pair=True, **two),
        "several labels": lambda: new("bert", problem_type="multi_label_classification", tuning="full"),
        "photo reader": lambda: new("bert", aspect=True, image_backbone=image_text_model, **two),
    }

    @functools.cache
    @torch.no_grad()
    def make(kind):
        torch.manual_seed(0)
        with torch.enable_grad():
            model = makers[kind]().cpu().eval()
        cells = {"aspect": ["food\xa0", "", "FILM"], "text_pair": ["the book ", "love\r\nit"], "image": [None, photo]}
        roles = cells.keys() & model.config.spec.roles
        rows = [{"text": text} | {r: cells[r][n % len(cells[r])] for r in roles} for n, text in enumerate(TEXTS)]
        batch = model.processor(TEXTS, list(map(second_of, rows)), [row.get("image") for row in rows])
        # Scores that are near 0 or 1, or the same for every row, would agree whatever a door read.
        logits = model(**batch, effort="high").logits
        scale = min(50, 1 / float(logits.std(0).mean()))
        model.calibration.bias.sub_(logits.mean(0)).mul_(scale)
        model.calibration.scale.mul_(scale)
        model.calibration.log_prior.mul_(scale)
        model.save_pretrained(folder := str(root / kind))
        logits = model(**batch).logits
        expected = (logits.sigmoid() if model.config.is_multi_label else logits.softmax(1)).numpy()
        assert np.ptp(expected, axis=0).max() > 0.05
        return Case(folder, rows, expected, model.config.labels)

    return make


KINDS = ["two readers", "sentence", "aprd", "hybrid", "pairs", "several labels", "photo reader"]


@pytest.fixture(params=KINDS)
def case(request, case_of):
    return case_of(request.param)


def test_python_the_pipelines_and_the_command_agree_with_forward(case, cli, write_jsonl):
    model = FewPromptModel.from_pretrained(case.folder)
    assert model.predict_proba(case.rows, precision="fp32") == pytest.approx(case.expected, abs=1e-4)
    assert case.agrees(scores_of(answers := hf_fewprompt.load(case.folder, precision="fp32").classify(case.rows)))

    lines = cli("predict", case.folder, write_jsonl(case.rows), "--precision", "fp32").rows()
    assert case.agrees(scores_of(lines))
    assert [{name: line[name] for name in case.rows[0]} for line in lines] == case.rows

    ours = pipeline("image-text-classification", model=model, device="cpu")(case.rows, top_k=None, batch_size=3)
    assert case.agrees(by_label(ours))
    for found in (lines, [ranked[0] for ranked in ours]):
        assert [answer.get("warning") for answer in found] == [answer.get("warning") for answer in answers]


def test_the_stock_pipeline_agrees_except_on_emails_and_photos(case):
    places = [n for n, row in enumerate(case.rows) if row["text"] not in EMAILS and not row.get("image")]
    rows = [case.rows[n] for n in places]
    inputs = [{"text": row["text"], "text_pair": second_of(row)} if second_of(row) else row["text"] for row in rows]
    found = pipeline("text-classification", model=case.folder, device="cpu")(inputs, top_k=None)
    assert case.in_order(by_label(found)) == pytest.approx(case.expected[places], abs=1e-4)


def test_the_server_agrees(case):
    classifier = hf_fewprompt.load(case.folder, precision="fp32")
    files = [row.get("image") for row in case.rows]
    photos = [file and base64.b64encode(Path(file).read_bytes()).decode() for file in files]
    body = {"inputs": [row | {"image": photo} for row, photo in zip(case.rows, photos, strict=True)]}
    with hf_fewprompt.serve(classifier, port=0, block=False) as server, http_client(server.url) as client:
        ranked, whole = (client.post(route, json=body).json() for route in ("/", "/classify"))
    assert case.agrees(by_label(ranked))
    assert case.agrees(scores_of(whole))
    warnings = [answer.get("warning") for answer in classifier.classify(case.rows)]
    assert [answer.get("warning") for answer in whole] == [items[0].get("warning") for items in ranked] == warnings


def test_an_export_agrees(case, tmp_path):
    exported = hf_fewprompt.load(hf_fewprompt.export(case.folder, tmp_path / "onnx"))
    assert case.agrees(scores_of(exported.classify(case.rows)))


def test_remote_code_agrees_and_needs_no_mail_parser(case_of, python, tmp_path):
    cases = list(map(case_of, KINDS))
    copy = shutil.copytree(cases[0].folder, tmp_path / "copy")  # Under another name, its code is imported afresh.
    code = """
import json, warnings, transformers
def ask(folder, rows):
    classify = transformers.pipeline("image-text-classification", folder, trust_remote_code=True, device="cpu")
    return classify(rows, top_k=None)
*jobs, last = json.loads(sys.argv[1])
found = [ask(*job) for job in jobs]
sys.modules.update(dict.fromkeys(["mailparser_reply", "mailparser_reply.constants"]))
print(json.dumps([*found, ask(*last)]))
"""
    jobs = [*(case[:2] for case in cases), (str(copy), cases[0].rows)]
    done = python(json.dumps(jobs), code=code, without=("hf_fewprompt",))
    *found, without_parser = map(by_label, json.loads(done.stdout))
    assert [case.agrees(scores) for case, scores in zip(cases, found, strict=True)] == [True] * len(cases)
    assert cases[0].agrees(without_parser[: -len(EMAILS)])
    assert done.stderr.count("UserWarning: E-mails are read with their quotes") == 1


def test_the_scikit_learn_estimator_agrees(backbone):
    rows, options = tiny.rows(12, LABELS), {"backbone": backbone("roberta"), "tuning": "prompt", "precision": "fp32"}
    estimator = FewPromptClassifier(**options).fit(*([row[name] for row in rows] for name in ("text", "label")))
    answers = scores_of(hf_fewprompt.load(estimator.model_, precision="fp32").classify(TEXTS))
    expected = np.array([[scores[label] for label in estimator.classes_] for scores in answers])
    assert estimator.predict_proba(TEXTS) == pytest.approx(expected, abs=1e-4)


def test_every_door_finds_the_same_aspects_and_none_in_a_quote(backbone, cli, write_jsonl, tmp_path):
    chance, terms = random.Random(0), ["screen", "food", "service"]
    rows = [
        {"text": f"i feel {chance.choice(['the', 'this'])} {term} and {word} {word}", "aspect": term, "label": label}
        for term in terms * 4
        for word, label in (("hate", "negative"), ("love", "positive"))
    ]
    model = fit(
        rows, find_aspects=True, backbone=backbone(), tuning="prompt", precision="fp32", output_dir=tmp_path / "m"
    )
    plain = "i feel the food and love love"
    texts = [plain, f" {plain}\r\n", f"On Tue, 6 May, Help wrote:\r\n> i feel the screen and hate\r\n\r\n{plain}"]
    file = write_jsonl([{"text": text} for text in texts])
    for found in (
        model.find_aspects(texts),
        model.predict(texts),
        pipeline("aspect-finding", model=model)(texts),
        [answer["aspects"] for answer in hf_fewprompt.load(tmp_path / "m").classify(texts)],
        [line["aspects"] for line in cli("predict", tmp_path / "m", file).rows()],
    ):
        said = [
            [(text[a["start"] : a["end"]], a["label"]) for a in row] for text, row in zip(texts, found, strict=True)
        ]
        assert said == [[("food", "positive")]] * len(texts)


@pytest.mark.parametrize("kind", ["two readers", "sentence", "several labels"])
def test_an_email_is_answered_as_its_new_message_alone(case_of, kind):
    classifier = hf_fewprompt.load(case_of(kind).folder, precision="fp32")
    alone, *emails = classifier.classify([MESSAGE, *EMAILS])
    assert emails == [alone] * len(EMAILS)


def test_an_email_under_a_subject_loses_what_follows_its_message(case_of):
    rows = [{"subject": "the phone", "body": text} for text in (MESSAGE, *EMAILS[:2])]
    alone, *emails = hf_fewprompt.load(case_of("sentence").folder, precision="fp32").classify(rows)
    assert emails == [alone, alone]


def test_reasons_are_never_quoted_words(case_of):
    (answer,) = hf_fewprompt.load(case_of("sentence").folder).classify([EMAILS[2]], explain=True)
    assert answer["reasons"]
    for reason in answer["reasons"]:
        assert (EMAILS[2][reason["start"] : reason["end"]], reason["start"] > len(QUOTE)) == (reason["word"], True)


@pytest.mark.parametrize("keep_quotes", [False, True])
def test_the_choice_to_keep_quotes_is_saved_and_reaches_exports_and_chains(keep_quotes, backbone, tmp_path):
    model = tiny.perturb(FewPromptModel.from_backbone(backbone(), LABELS, keep_quotes=keep_quotes))
    model.save_pretrained(tmp_path / "model")
    unlabelled = [f"{row['text']} {n}" for n, row in enumerate(tiny.rows(30, LABELS))]
    hf_fewprompt.distill(tmp_path / "model", unlabelled, tmp_path / "chain", student=backbone(), layers=1, epochs=1)
    hf_fewprompt.export(tmp_path / "chain", tmp_path / "onnx")
    for folder, effort in [("model", None), ("chain", "low"), ("chain", "high"), ("onnx", "low"), ("onnx", "high")]:
        classifier = hf_fewprompt.load(tmp_path / folder, effort=effort, precision="fp32")
        alone, quoting = scores_of(classifier.classify([MESSAGE, EMAILS[0]]))
        assert (quoting != alone) == keep_quotes, (folder, effort)


def test_training_reads_what_predicting_reads(backbone):
    options = {"backbone": backbone(), "tuning": "prompt", "precision": "fp32"}
    rows = tiny.rows(12, LABELS)
    quoting = [{**row, "text": f"{row['text']}\n\n{QUOTE}"} for row in rows]
    expected, found = (fit(examples, **options).predict_proba(TEXTS, precision="fp32") for examples in (rows, quoting))
    assert found == pytest.approx(expected, abs=1e-4)

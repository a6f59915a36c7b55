"""Reasons for long texts, for e-mails and for several labels."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from hf_fewprompt import FewPromptError, FewPromptModel, load
from hf_fewprompt.inference import explaining
from hf_fewprompt.inference.classifier import Classifier
from hf_fewprompt.inference.windowed import WindowedScorer
from hf_fewprompt.model.problem import MULTI_LABEL
from hf_fewprompt.model.rows import Rows

from .. import tiny

QUOTE = "\n\nOn Mon, 3 Jan 2022 at 10:00, Ann <ann@example.com> wrote:\n> love love love\n> hate hate"


@pytest.fixture(scope="module")
def classifier(trained):
    return load(trained, precision="fp32")


def test_reasons_are_those_of_the_new_message_and_keep_their_places(classifier, write_jsonl):
    plain = "the film love love"
    typed = f"  {plain}{QUOTE}".replace("\n", "\r\n")
    (expected,) = classifier.classify([plain], explain=True)
    for rows in ([typed], write_jsonl([{"text": typed}])):
        reasons = classifier.classify(rows, explain=True)[0]["reasons"]
        assert [reason["start"] for reason in reasons] == [reason["start"] + 2 for reason in expected["reasons"]] != []
        assert [r["weight"] for r in reasons] == pytest.approx([r["weight"] for r in expected["reasons"]], abs=1e-4)


class Counter(WindowedScorer):
    """Its logits for a window are how often it has "hate" and "love"."""

    tokens_read = 0

    def read_window(self, batch, effort):
        self.tokens_read += batch["input_ids"].size
        words = self.encoder.tokenizer.convert_tokens_to_ids(["hate", "love"])
        return [np.float32(batch["input_ids"][..., None] == words).sum(1)]


def test_a_long_text_costs_one_window_for_each_removal_and_its_verdict_is_found(classifier):
    scorer, filler = Counter(classifier.spec, classifier.scorer.encoder), "the film book phone food " * 100
    text = f"{filler}love {filler[:2000]}hate hate hate {filler}"
    (answer,) = Classifier(scorer).classify([text], explain=True)
    assert scorer.tokens_read < 6 * len(text.split())
    assert answer["prediction"] == "negative"
    assert all("hate" in reason["word"] and len(reason["word"].split()) <= 6 for reason in answer["reasons"])
    best = answer["reasons"][0]
    odds = np.diff(Classifier(scorer).score(Rows([text, text[: best["start"]] + text[best["end"] :]])).logits)[:, 0]
    assert best["weight"] == pytest.approx(odds[1] - odds[0], abs=0.1)


class EarlyExport(Counter):
    def read_window(self, batch, effort):
        if effort == "low":
            raise FewPromptError("This export always runs every reader.")
        return super().read_window(batch, effort)


@pytest.mark.parametrize("kind", [Counter, EarlyExport])
def test_in_a_paragraph_only_the_promising_words_are_removed_and_their_weights_are_exact(classifier, monkeypatch, kind):
    words = ["the", "film", "book", "phone", "food"] * 9
    words[7], words[20], words[33], words[40] = "love", "hate", "love", "love"
    found = {}
    for tokens in (0, 10**6):
        monkeypatch.setattr(explaining, "TOKENS_FOR_TRIALS", tokens)
        scorer = kind(classifier.spec, classifier.scorer.encoder)
        found[tokens] = Classifier(scorer).classify([" ".join(words)], explain=True)[0]["reasons"], scorer.tokens_read
    (reasons, few), (every, many) = found.values()
    assert reasons == every
    assert [(reason["word"], reason["weight"]) for reason in reasons] == [("love", 1)] * 3
    assert few < many / 3


def test_each_of_several_labels_has_a_shortlist_of_its_own(classifier, monkeypatch):
    monkeypatch.setattr(explaining, "TOKENS_FOR_TRIALS", 0)
    monkeypatch.setattr(explaining, "MIN_TRIALS", 1)
    scorer = Counter(replace(classifier.spec, problem=MULTI_LABEL), classifier.scorer.encoder)
    (answer,) = Classifier(scorer).classify(["the film hate the book love the food"], explain=True)
    assert {reason["label"]: reason["word"] for reason in answer["reasons"]} == {"negative": "hate", "positive": "love"}


def test_the_readers_of_a_long_text_are_asked_about_one_passage(classifier):
    lengths = []
    with classifier.model.register_forward_pre_hook(
        lambda model, _, inputs: lengths.append(inputs["input_ids"].shape[1]), with_kwargs=True
    ):
        (answer,) = classifier.classify(["the film book phone food " * 100 + "love love " * 40], explain=True)
    assert sum(length > 500 for length in lengths) == 1
    assert (answer["prediction"], answer["readers"]["prompt"] > 0) == ("positive", True)


def test_no_reason_lies_past_the_cut(trained):
    model = FewPromptModel.from_pretrained(trained, max_text_length=6)
    (answer,) = Classifier(model.scorer("fp32")).classify(
        ["the film love love the book " + "hate " * 200], explain=True
    )
    assert "love" in [reason["word"] for reason in answer["reasons"]]
    assert max(reason["end"] for reason in answer["reasons"]) <= len("the film love love the book")


def test_each_label_of_an_answer_has_its_reasons(make_model):
    model = tiny.perturb(make_model(labels=["a", "b", "c"], problem_type="multi_label_classification"))
    text = "love the food but hate this phone"
    model.calibration.bias += (torch.tensor([2, 1, -1]) - tiny.logits(model, [text])[0]).to(model.device)
    (answer,) = Classifier(model.scorer("fp32")).classify([text], explain=True)
    assert answer["prediction"] == list(dict.fromkeys(reason["label"] for reason in answer["reasons"])) == ["a", "b"]
    for reason in answer["reasons"]:
        logits = tiny.logits(model, [text, text[: reason["start"]] + text[reason["end"] :]])
        assert reason["weight"] == pytest.approx(-float(logits.diff(dim=0)[0, "abc".index(reason["label"])]), abs=1e-3)

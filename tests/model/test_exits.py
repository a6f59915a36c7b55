"""A row that is clear at one of a reader's earlier layers is read no further."""

import functools
import itertools

import numpy as np
import pytest
import torch

from hf_fewprompt import FewPromptModel, export, fit, load
from hf_fewprompt.fitting import stopping
from hf_fewprompt.inference.exits import set_exits
from hf_fewprompt.model.prompt_layout import lay_out
from hf_fewprompt.model.readers import Exit
from hf_fewprompt.model.rows import Rows

from .. import tiny

LABELS = ["sport", "money", "music"]
TEXTS = sorted({row["text"] for row in tiny.rows(60, LABELS)})


def margin(logits):
    return -logits.topk(2).values.diff()[:, 0]


@pytest.fixture(scope="module")
@torch.no_grad()
def staged(backbone, sentence_backbone, tmp_path_factory):
    """A model's folder, and the logits of each way out of it. Each takes some of the rows."""
    torch.manual_seed(0)
    model = tiny.perturb(FewPromptModel.from_backbone(backbone(), LABELS, sentence_backbone=sentence_backbone)).eval()
    tokens, exits = model.processor(TEXTS), {}
    own = torch.as_tensor(model.retokenizer(tokens)["sentence_attention_mask"])[..., None]
    masks = lay_out(model.config, model.batch_of(**tokens)).positions["mask"][:, 0]
    sentence, prompt = (model(**tokens, reader=name, output_hidden_states=True) for name in model.readers)
    states = (sentence.hidden_states[1] * own).sum(1) / own.sum(1), prompt.hidden_states[1][range(len(TEXTS)), masks]
    estimates = []
    for name, found, so_far in zip(model.readers, states, (0, sentence.logits), strict=True):
        exits[name, 1] = Exit(len(LABELS), found.shape[1])
        exits[name, 1].weight.normal_()
        estimates.append(so_far + exits[name, 1](found))
        exits[name, 1].margin.fill_(
            margin(estimates[-1]).unique().unfold(0, 2, 1).mean(1).quantile(0.6, interpolation="lower")
        )
    set_exits(model, exits)
    model.config.stop_margin = float(margin(sentence.logits).unique()[-8:-6].mean())
    model.save_pretrained(folder := tmp_path_factory.mktemp("exits"))
    ways = [estimates[0], sentence.logits, estimates[1], sentence.logits + prompt.logits]
    needed = [exits["sentence", 1].margin, model.config.stop_margin, exits["prompt", 1].margin, 0]
    taken = torch.stack([margin(way) >= least for way, least in zip(ways, needed, strict=True)]).long().argmax(0)
    assert set(taken.tolist()) == {0, 1, 2, 3}
    return folder, torch.stack(ways)[taken, range(len(TEXTS))].softmax(1), ways[-1].softmax(1)


def test_each_row_gets_the_first_answer_that_is_clear_in_any_batch_and_in_an_export(staged, tmp_path):
    folder, expected, whole = staged
    for place in (folder, export(folder, tmp_path)):
        for effort, size, wanted in (("auto", 1, expected), ("auto", None, expected), ("high", None, whole)):
            classifier = load(place, device="cpu", precision="fp32", effort=effort, batch_size=size)
            assert np.allclose(classifier.score(Rows(TEXTS)).probabilities, wanted, atol=1e-4)


def test_a_low_effort_reads_the_first_reader_whole_unless_a_row_is_clear(staged):
    model = FewPromptModel.from_pretrained(staged[0]).eval()
    model.sentence.exits["1"].margin.fill_(1e3)
    expected = model(**model.processor(TEXTS), reader="sentence").logits.softmax(1).detach()
    assert np.allclose(model.predict_proba(TEXTS, precision="fp32", effort="low"), expected, atol=1e-4)


def test_training_closes_the_exits(staged):
    model = FewPromptModel.from_pretrained(staged[0])
    model.train()(**model.processor(TEXTS))
    assert np.allclose(model.predict_proba(TEXTS, precision="fp32"), staged[2], atol=1e-4)


@pytest.fixture
def fitted(backbone, sentence_backbone):
    parts = {"backbone": backbone(), "sentence_backbone": sentence_backbone, "precision": "fp32"}
    return functools.partial(
        fit, [{**row, "text": f"{row['text']} {n}"} for n, row in enumerate(tiny.rows(36))], **parts
    )


UNLABELED = [" ".join(words) for words in itertools.product(["the", "film", "book", "love", "hate"], repeat=3)]


def test_fit_takes_exits_only_from_rows_that_the_reader_was_not_tuned_on(fitted, monkeypatch):
    monkeypatch.setattr(stopping, "margin_for_errors", lambda *given: 0.0)
    assert not fitted(epochs=1).config.exit_layers
    assert fitted(tuning="prompt").config.exit_layers == {"prompt": [1]}
    assert fitted(epochs=1, unlabeled_file=UNLABELED).config.exit_layers == {"prompt": [1]}
    monkeypatch.setattr(stopping, "margin_for_errors", lambda *given: 100.0)
    assert not fitted(tuning="prompt").config.exit_layers


def test_a_checkpoint_that_learns_nothing_new_keeps_its_exits_under_other_label_ids(staged):
    folder, expected, _ = staged
    model = fit(labels=LABELS[::-1], start_from=folder, precision="fp32")
    found = model.predict_proba(TEXTS, precision="fp32")[:, [model.config.labels.index(name) for name in LABELS]]
    assert np.allclose(found, expected, atol=1e-4)

"""What is recorded of a model's layers, and the exit that is fitted at the end of its first reader."""

import itertools

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from hf_fewprompt import FewPromptModel, fit
from hf_fewprompt.inference import exits
from hf_fewprompt.inference.watching import watch
from hf_fewprompt.model.prompt_layout import lay_out
from hf_fewprompt.model.rows import Rows

from .. import tiny

TEXTS = [" ".join(words) for n in (2, 3) for words in itertools.product(["the", "film", "love", "hate"], repeat=n)]
END = ("sentence", 2)


def margin(logits):
    return -logits.topk(2).values.diff()[:, 0]


def centred(logits):
    """What all labels share counts for nothing."""
    return logits - logits.mean(-1, keepdim=True)


@pytest.fixture(scope="module")
@torch.no_grad()
def model(backbone, sentence_backbone):
    """Half of the texts go on to its prompt reader."""
    torch.manual_seed(0)
    model = FewPromptModel.from_backbone(backbone(), ["sport", "money", "music"], sentence_backbone=sentence_backbone)
    tiny.perturb(model).eval().calibration.scale.fill_(2.0)
    model.config.stop_scale, model.config.stop_bias = 1.5, [0.1, 0.0, -0.1]
    margins = margin(model(**model.processor(TEXTS), effort="low").logits).sort().values
    model.config.stop_margin = float(margins[39:41].mean())
    return model


def recorded(model, precision, texts=TEXTS):
    rows = Rows(texts).cleaned(model.config.spec)
    return watch(model, [("sentence", 1), ("prompt", 1)], precision).record(rows, "auto", 16, lambda count: None)


@pytest.mark.parametrize("precision", ["fp32", None], ids=["torch", "graph"])
@torch.no_grad()
def test_the_states_are_those_of_the_rows_that_came_to_each_place(model, precision):
    lesson, seen = recorded(model, precision)
    tokens = model.processor([TEXTS[number] for number in lesson.numbers])
    sentence, prompt = (model(**tokens, reader=name, output_hidden_states=True) for name in model.readers)
    real = torch.as_tensor(model.retokenizer(tokens)["sentence_attention_mask"])[..., None]
    first, last = ((states * real).sum(1) / real.sum(1) for states in sentence.hidden_states[1:])
    masks = lay_out(model.config, model.batch_of(**tokens)).positions["mask"][:, 0]
    whole = model(**tokens, output_depth=True)
    came = (whole.depth[:, 0] == 2).nonzero()[:, 0]
    assert torch.allclose(lesson.logits.softmax(1), whole.logits.softmax(1), atol=1e-4)
    assert torch.allclose(seen["sentence", 1].states, first, atol=1e-4)
    assert torch.allclose(seen[END].states, last / last.norm(dim=1, keepdim=True), atol=1e-4)
    assert (len(came), seen["prompt", 1].rows.tolist()) == (40, came.tolist())
    assert torch.allclose(seen["prompt", 1].states, prompt.hidden_states[1][came, masks[came]], atol=1e-4)
    assert torch.allclose(centred(2 * seen["prompt", 1].so_far), centred(sentence.logits[came]), atol=1e-4)


def test_a_long_text_is_seen_in_the_first_reader_alone(model):
    lesson, seen = recorded(model, "fp32", [" ".join([text] * 100) for text in TEXTS[:16]])
    assert [len(seen[place].rows) for place in (END, ("prompt", 1))] == [16, 0]
    assert lesson.logits.isfinite().all()


@torch.no_grad()
def test_the_exit_at_the_end_corrects_the_models_estimate_from_the_rows_that_went_on(model, monkeypatch):
    lesson, seen = recorded(model, "fp32")
    own = centred(model(**model.processor([TEXTS[number] for number in lesson.numbers]), effort="low").logits)
    assert torch.allclose(centred(exits.fit_exit_at_end(model, seen[END], lesson.logits)[1]), own, atol=1e-4)
    monkeypatch.setattr(exits, "MIN_ROWS", 40)
    fitted, left_out, goes_on = exits.fit_exit_at_end(model, seen[END], lesson.logits)
    assert np.flatnonzero(goes_on).tolist() == seen["prompt", 1].rows.tolist()
    moved = seen[END].states.double().numpy() - seen[END].states[goes_on].mean(0).numpy()
    points = np.hstack([moved / np.sqrt((moved[goes_on] ** 2).sum(1).mean()), np.ones((len(TEXTS), 1))])
    missed = (lesson.logits - own)[goes_on].numpy()
    ridge, given = Ridge(exits.PENALTY_AT_THE_END, fit_intercept=False), (points[goes_on], missed - missed.mean(0))
    expected = own.numpy() + missed.mean(0) + ridge.fit(*given).predict(points)
    assert centred(2 * fitted(seen[END].states)).numpy() == pytest.approx(expected, abs=1e-3)
    expected[goes_on] = own[goes_on].numpy() + missed.mean(0) + cross_val_predict(ridge, *given, cv=LeaveOneOut())
    assert centred(left_out).numpy() == pytest.approx(expected, abs=1e-3)


@torch.no_grad()
def test_a_row_that_leaves_at_the_end_skips_the_next_reader_and_can_still_be_flagged(backbone, sentence_backbone):
    parts = {"backbone": backbone(), "sentence_backbone": sentence_backbone, "tuning": "prompt", "precision": "fp32"}
    with torch.enable_grad():
        model = fit(tiny.rows(32), **parts).eval()
    (way_out := exits.Exit(2, 24)).bias.copy_(torch.tensor([0.0, 1.0]))
    way_out.margin.zero_()
    tokens, options = model.processor(["zq 8x7 kkj vvw", "the film love love"]), {"output_novelty": True}
    found = exits.with_exits(model, {END: way_out})(**tokens, **options, output_depth=True)
    assert torch.allclose(centred(found.logits), centred(model.calibration(way_out.bias)), atol=1e-5)
    assert found.depth.tolist() == [[1], [1]]
    assert torch.allclose(found.novelty, model(**tokens, **options, effort="high").novelty)

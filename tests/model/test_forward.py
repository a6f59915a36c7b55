from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForMaskedLM

from hf_fewprompt import FewPromptError, FewPromptModel
from hf_fewprompt.model.prompt_layout import lay_out

from .. import tiny

TEXTS = st.lists(st.sampled_from([*tiny.WORDS, "[SEP]", "</s>", "很", "!"]), max_size=30).map(" ".join)
ROWS = st.tuples(TEXTS, st.sampled_from(["", "screen", "battery life"]), st.sampled_from([None, "red", "blue"]))


@pytest.fixture(scope="module", params=tiny.FAMILIES)
def mixed(request, make_model):
    return tiny.perturb(make_model(request.param, mixed=True))


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_scores_are_the_stock_masked_lms_for_the_label_words(make_model, backbone, family):
    words = {"negative": ["bad", "hate it"], "positive": ["good"]}
    model = make_model(family, template="{text} it was {mask}.", label_words=words)
    tokenizer = model.processor.tokenizer
    ids = tokenizer(" love the film it was good.", return_tensors="pt").input_ids
    ids[0, -3] = tokenizer.mask_token_id
    stock = AutoModelForMaskedLM.from_pretrained(backbone(family))(input_ids=ids).logits[0, -3]
    bad, hate, it, good = stock[tokenizer(" bad hate it good", add_special_tokens=False).input_ids]
    expected = torch.stack([(bad + (hate + it) / 2) / 2, good]).log_softmax(0)
    assert torch.allclose(tiny.logits(model, ["love the film"])[0], expected, atol=1e-4)


@given(st.lists(ROWS, min_size=2, max_size=4))
def test_a_row_scores_the_same_alone_and_in_any_batch(mixed, rows):
    rows = [(text, aspect, colour and tiny.photo(colour)) for text, aspect, colour in rows]
    alone = torch.cat([tiny.logits(mixed, [text], [aspect], photo and [photo]) for text, aspect, photo in rows])
    assert torch.allclose(tiny.logits(mixed, *map(list, zip(*rows, strict=True))), alone, atol=1e-4)


def test_the_stock_tokenizer_gives_the_same_scores_with_padding_on_either_side(mixed):
    texts, aspects = ["love it", "the film was very bad"], ["screen", "battery life"]
    for side in ("left", "right"):
        batch = mixed.processor.tokenizer(texts, aspects, padding=True, padding_side=side, return_tensors="pt")
        assert torch.allclose(
            mixed(**batch.to(mixed.device)).logits.cpu(), tiny.logits(mixed, texts, aspects), atol=1e-4
        )


def test_five_thousand_words_keep_every_slot(mixed):
    batch = mixed.processor.tokenizer(["good film " * 2500], ["screen " * 100], return_tensors="pt")
    photos = mixed.processor.stack_photos([mixed.processor.load_photo(tiny.photo("red"))])
    inputs = {"input_ids": batch.input_ids, **photos}
    layout = lay_out(mixed.config, mixed.batch_of(**{name: tensor.to(mixed.device) for name, tensor in inputs.items()}))
    ids = layout.input_ids[0]
    assert len(ids) == mixed.config.max_length
    assert {kind: int((at > 0).sum()) for kind, at in layout.positions.items()} == {
        "soft": 3,
        "image": 2,
        "mask": 2,
        "adaptive": 2,
    }
    assert ids[layout.positions["mask"][0]].tolist() == [mixed.config.token_ids["mask"]] * 2
    assert mixed.processor.tokenizer.decode(ids).count("screen") == mixed.config.max_aspect_length


@pytest.mark.parametrize("text", ["a [MASK] b", "a [SEP] b [CLS]", "<s>$50</s> <mask> <pad> a"])
def test_special_tokens_in_a_text_are_only_text(mixed, text, tmp_path):
    mixed.save_pretrained(tmp_path)
    for tokenizer in (mixed.processor.tokenizer, FewPromptModel.from_pretrained(tmp_path).processor.tokenizer):
        assert not set(tokenizer(text).input_ids[1:-1]) & set(tokenizer.all_special_ids)


def test_new_slots_start_as_the_neutral_token(make_model):
    slots = make_model(mixed=True, template="{text}{soft:1}{adaptive:1}{image:1} was {mask}")
    plain = make_model(template="{text}... was {mask}")
    assert torch.allclose(
        tiny.logits(slots, ["love"], None, [tiny.photo("red")]), tiny.logits(plain, ["love"]), atol=1e-5
    )


def test_aspect_and_photo_each_change_the_scores(mixed):
    text = "the screen is good but the battery life is bad and the screen"
    aspects = ["screen", "battery life", "service", "", "", ""]
    scores = tiny.logits(mixed, [text] * 6, aspects, [None] * 4 + [tiny.photo("red"), tiny.photo("blue")])
    assert torch.pdist(scores).min() > 1e-5


def test_an_empty_aspect_judges_the_whole_text(make_model):
    with_slot, without = make_model(template="{text} {aspect} was {mask}"), make_model(template="{text} It was {mask}")
    assert torch.allclose(
        tiny.logits(with_slot, ["love"] * 2, ["", None]), tiny.logits(without, ["love"] * 2), atol=1e-5
    )


def test_masks_fuse_by_summed_probability_or_by_the_best(make_model):
    summed, best = (
        tiny.perturb(make_model(mixed=True, **options)) for options in ({}, {"mask_fusion": "best", "best_mask": 1})
    )
    by_mask = (
        summed(**summed.processor(["love it"]).to(summed.device), output_masks=True).mask_logits[0].softmax(-1).cpu()
    )
    assert torch.allclose(tiny.logits(summed, ["love it"]).softmax(-1), by_mask.sum(0) / by_mask.sum(), atol=1e-5)
    assert torch.allclose(tiny.logits(best, ["love it"]).softmax(-1), by_mask[1], atol=1e-5)


@given(st.permutations(["Positive ", "NEGATIVE", "neutral"]))
def test_the_order_of_labels_changes_nothing(make_model, labels):
    model, texts = make_model(labels=labels), ["love it", "bad food", "the book"]
    reference = make_model(labels=sorted(labels))
    assert model.predict(texts) == reference.predict(texts)
    assert model.predict(texts) == [labels[row.argmax()] for row in model.predict_proba(texts)]


def test_labels_that_share_a_token_are_told_apart(make_model):
    model = make_model(labels=["a", "b"], label_words={"a": "很好", "b": "很差"}, template="{text}{mask}")
    assert torch.pdist(model.prompt.verbalizer.weight).item() > 0.1
    assert tiny.logits(model, ["屏幕"]).diff().abs() > 1e-3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"label_words": {"negative": "good", "positive": "Good"}}, "'negative' and 'positive' cannot be told apart"),
        ({"label_words": {"negative": "☃"}}, "'☃' is not in the backbone's vocabulary"),
        ({"label_words": {"angry": "bad"}}, "'angry'"),
        ({"labels": ["only"]}, "at least two labels"),
        ({"max_length": 6}, "no room for the text"),
        ({"tuning": "all"}, "tuning must be one of"),
        ({"adaptive_atention": "dot"}, "adaptive_atention"),
    ],
)
def test_bad_settings_are_refused_by_cause(make_model, options, cause):
    with pytest.raises(FewPromptError, match=cause):
        make_model(**options)


def test_predict_takes_tables_and_gives_no_label_to_a_blank(make_model):
    model = make_model(labels=[0, 1], label_words={0: "bad", 1: "good"})
    with pytest.warns(UserWarning, match="blank"):
        answers = model.predict(pd.DataFrame({"text": ["love it", None, " "]}))
    assert answers == [*model.predict("love it"), None, None]
    assert type(answers[0]) is int
    assert model.predict_proba([]).shape == (0, 2)


def test_threads_can_share_a_model(mixed):
    batches = [["love it"] * size + ["the " * size] for size in range(1, 9)]
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(mixed.predict_proba, batches))
    assert all(
        np.allclose(found, mixed.predict_proba(batch), atol=1e-5)
        for found, batch in zip(together, batches, strict=True)
    )


def test_bf16_stays_close_to_fp32(mixed):
    inputs = (["love it", "bad"], ["screen", ""], [tiny.photo("red"), None])
    assert np.allclose(
        mixed.predict_proba(*inputs, precision="bf16"), mixed.predict_proba(*inputs, precision="fp32"), atol=0.1
    )


def test_the_prompt_that_the_model_read_can_be_shown(make_model):
    model = make_model(method="aprd")
    assert [tokens[0] for tokens in model.nearest_tokens("love it")] == ["."] * 4
    shown = model.show_prompt("love it")
    assert shown.startswith("[CLS] love it ⟨")
    assert shown.count("⟨adaptive: .") == 4
    assert "⟩ it was [MASK]" in shown

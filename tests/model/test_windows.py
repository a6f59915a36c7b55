"""Long texts and pairs of texts."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer, pipeline

from hf_fewprompt import FewPromptError, FewPromptModel, FewPromptTrainer, FewPromptTrainingArguments
from hf_fewprompt.model.encoding import Limits, batches_by_length
from hf_fewprompt.model.problem import SINGLE_LABEL
from hf_fewprompt.model.task_spec import Rules, TaskSpec
from hf_fewprompt.model.windows import Windows

from .. import tiny

FILLER = "the film the book the phone the food " * 12
START, SEPARATOR = -1, -2
SPEC = TaskSpec(("a", "b"), SINGLE_LABEL, ("text",), Rules(), {"start": START, "sep": SEPARATOR}, room=80, limit=300)


@pytest.fixture(scope="module")
def model(make_model, sentence_backbone):
    return tiny.perturb(
        make_model(aspect=True, sentence_backbone=sentence_backbone, max_length=32, max_text_length=300)
    ).cpu()


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    model.save_pretrained(folder := tmp_path_factory.mktemp("windows"))
    return folder


@given(st.integers(0, 400), st.integers(0, 60), st.integers(20, 80), st.booleans())
def test_windows_cover_the_text_and_fit_the_room(length, second, room, is_aspect):
    windows = Windows(replace(SPEC, room=room, aspect_room=(1, 16) if is_aspect else None))
    row = [START, *range(length), SEPARATOR, *[1000] * second, *[SEPARATOR] * bool(second)]
    parts = windows.split(row)
    texts = [part[1 : part.index(SEPARATOR)] for part in parts]
    kept = min(parts[0].count(1000), 16) or 1 if is_aspect else parts[0].count(1000)
    assert sorted({token for text in texts for token in text}) == list(range(min(length, 300)))
    assert all(len(text) + kept <= room for text in texts)
    assert sum(map(len, texts)) <= 1.2 * length
    assert (windows.unread(row) is not None) == (length > 300 or kept < second)
    assert is_aspect or kept >= min(second, room // 2)
    assert length + max(second, 1) > room or parts == [row] or kept < second


def test_a_row_is_its_windows_weighted_by_how_far_they_lean(model):
    text = FILLER + "love love " + FILLER
    ids = model.processor.tokenize([text], ["screen"])[0]
    with torch.no_grad():
        each = model(**model.processor.pad(Windows(model.config.spec).split(ids))).logits
    leans = each[:, 1] - each[:, 0]
    typical = leans.quantile(0.5)
    weights = (leans - typical * max(0, 1 - abs(typical) / model.config.spec.rules.plain_lean)) ** 4
    assert len(each) > 5
    found = tiny.logits(model, ["love", text], ["", "screen"])
    assert torch.allclose(found[1], weights / weights.sum() @ each, atol=1e-4)
    assert torch.allclose(found[0], tiny.logits(model, "love")[0], atol=1e-5)


@pytest.mark.parametrize(
    ("leans", "sign"),
    [
        ([0.6, -0.5, 0.6], -1),
        ([0.5] * 30 + [-0.9], -1),
        ([-0.6, -0.7, 0.5], 1),
        ([0.7, 0.9, 0.5], 1),
        ([3, -2.5, 3], 1),
    ],
)
def test_a_mild_verdict_outweighs_plain_text_and_not_a_clear_opinion(leans, sign):
    logits, owners = np.array([[7, 7 + lean] for lean in [*leans, 5, -4]]), np.array([0] * len(leans) + [1, 1])
    assert np.sign(Windows(SPEC).weights(logits, owners)[: len(leans), 0] @ leans) == sign


@pytest.mark.parametrize("labels", [tiny.LABELS, [*tiny.LABELS, "neutral"]])
def test_a_verdict_is_found_wherever_it_stands(quick_fit, labels):
    rows = tiny.rows(24) + [{"text": FILLER[: 20 + 4 * n], "label": "neutral"} for n in range(12) if labels[2:]]
    padded = [{**row, "text": FILLER[: 9 * (n % 8)] + " " + row["text"]} for n, row in enumerate(rows)]
    model = quick_fit(padded, max_length=24, epochs=6, start_from="none")
    texts = [
        " ".join([*[FILLER[:74]] * n, word * 6, *[FILLER[:74]] * (4 - n)])
        for word in ("hate ", "love ")
        for n in (0, 2, 4)
    ]
    assert model.predict(texts) == ["negative"] * 3 + ["positive"] * 3


def test_every_way_in_gives_one_answer_and_warns_at_the_limit(model, folder, cli, write_jsonl, tmp_path):
    texts = [FILLER * 2 + "love", "hate", FILLER * 5]
    with pytest.warns(UserWarning, match="At index 2, the text is cut at 300 tokens"):
        expected = model.predict_proba(texts, precision="fp32").max(1).tolist()
    with pytest.warns(UserWarning, match="cut at 300 tokens"):
        stock = pipeline("text-classification", str(folder), device="cpu")(texts, truncation=True, batch_size=2)
    own = pipeline("image-text-classification", str(folder), device="cpu")(texts)
    assert cli("export", folder, "--output-dir", tmp_path / "onnx").status == 0
    file = write_jsonl([{"text": text} for text in texts])
    commands = [cli("predict", place, file, "--precision", "fp32").rows() for place in (folder, tmp_path / "onnx")]
    for answers in (stock, own, *commands):
        assert [row.get("score", row.get("confidence")) for row in answers] == pytest.approx(expected, abs=1e-4)
    for answers in (own, *commands):
        assert [row.get("warning") for row in answers] == [None, None, "the text is cut at 300 tokens"]


def test_training_reaches_the_end_of_a_text_in_flat_memory(make_model, monkeypatch):
    model = tiny.perturb(make_model(max_length=32, tuning="full", dropout=0.0)).cpu().train()
    batch, embeddings = model.processor(FILLER * 2 + "music"), model.get_input_embeddings().weight

    def gradient():
        model.zero_grad()
        model(**batch, labels=torch.tensor([0])).loss.backward()
        return embeddings.grad.clone()

    whole = gradient()
    monkeypatch.setattr(
        "hf_fewprompt.model.encoding.batches_by_length", partial(batches_by_length, limits=Limits(rows=2))
    )
    assert whole[model.processor.tokenizer.convert_tokens_to_ids("music")].any()
    assert torch.allclose(gradient(), whole, atol=1e-5)


def test_what_has_no_meaning_across_windows_is_refused(model):
    with pytest.raises(FewPromptError, match="read in windows does not support 'output_hidden_states'"):
        model(**model.processor(FILLER), output_hidden_states=True)


def test_an_export_of_format_1_reads_long_rows_too(cli, write_jsonl, monkeypatch):
    from .test_released_formats import RELEASED

    monkeypatch.chdir(RELEASED / "format_1")
    file = write_jsonl([{"text": "the " * 400 + word * 30} for word in ("love ", "hate ")] + [{"text": "the " * 9000}])
    for kind in ("onnx", "student", "calibrated"):
        love, hate, endless = cli("predict", kind, file).rows()
        assert love["scores"] != hate["scores"]
        assert "cut at 8,192 tokens" in endless["warning"]


def pair_rows(count, seed=0):
    words = ["love", "hate", "music", "money", "sport", "food"]
    firsts = [(words[(n + seed) % 6], words[(n + seed + n % 2 * (1 + n // 6 % 5)) % 6], n % 2) for n in range(count)]
    return [{"text": a, "text_pair": b, "label": ["same", "different"][differs]} for a, b, differs in firsts]


def test_a_pair_has_its_own_prompt_and_the_two_texts_share_the_room(make_model):
    model = make_model(labels=["entailment", "not entailment"], pair=True, max_length=40)
    assert model.show_prompt("love", "music").replace(" ", "") == "[CLS]love?[MASK],music[SEP]"
    assert model.config.label_words == {"entailment": ["Yes"], "not entailment": ["No"]}
    with pytest.warns(UserWarning, match="second text is cut at 17 tokens"):
        shown = model.show_prompt("love " * 50, "music " * 50)
    assert (shown.count("love"), shown.count("music")) == (18, 17)
    assert model.show_prompt("love", "music " * 30).count("music") == 30


def test_pairs_train_predict_and_export(quick_fit, sentence_backbone, cli, write_jsonl, tmp_path):
    options = {"sentence_backbone": sentence_backbone, "tuning": "prompt", "output_dir": tmp_path / "model"}
    model, rows = quick_fit(pair_rows(24), **options), pair_rows(12, seed=1)
    truth, (texts, seconds) = [row["label"] for row in rows], ([row[n] for row in rows] for n in ("text", "text_pair"))
    assert model.predict(rows) == model.predict(texts, text_pairs=seconds) == truth
    batch = AutoTokenizer.from_pretrained(tmp_path / "model")(texts, seconds, return_tensors="pt").to(model.device)
    assert [model.config.labels[index] for index in model(**batch).logits.argmax(1)] == truth
    assert cli("export", tmp_path / "model", "--output-dir", tmp_path / "onnx").status == 0
    assert json.loads(cli("evaluate", tmp_path / "onnx", write_jsonl(rows), "--json").out)["accuracy"] == 1
    assert "--pair-column" in cli("predict", tmp_path / "model", write_jsonl([{"text": "love"}])).err
    with pytest.raises(FewPromptError, match="the second is missing"):
        model.predict(texts)
    arguments = FewPromptTrainingArguments(tmp_path, max_steps=1, save_strategy="no")
    trainer = FewPromptTrainer(
        FewPromptModel.from_pretrained(tmp_path / "model"), arguments, eval_dataset=Dataset.from_list(rows)
    )
    assert trainer.evaluate()["eval_accuracy"] == 1


def test_a_second_text_is_never_dropped_in_silence(model, quick_fit):
    with pytest.warns(UserWarning, match="'text_pair' column is left out"):
        model.predict(pair_rows(2))
    with pytest.raises(FewPromptError, match="Leave out text_pairs"):
        model.predict(["love"], text_pairs=["hate"])
    with pytest.raises(FewPromptError, match="an aspect or a second text, and not both"):
        quick_fit([{**row, "aspect": "screen"} for row in pair_rows(4)])

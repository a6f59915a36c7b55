"""Readers run from the fastest to the slowest, and a row stops as soon as it is clear."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from transformers import pipeline

from hf_fewprompt import FewPromptError, FewPromptModel, fit, load
from hf_fewprompt.model.rows import Rows
from hf_fewprompt.model.task_spec import EFFORTS

from .. import tiny

LABELS = ["sport", "money", "music"]
TEXTS = sorted({row["text"] for row in tiny.rows(60, LABELS)})[::2]
PHOTOS = [tiny.photo(["red", "blue"][n % 4 // 2], n) if n % 2 else None for n in range(len(TEXTS))]


@pytest.fixture(scope="module")
def folder(backbone, sentence_backbone, image_text_model, tmp_path_factory):
    """Three readers, with thresholds at which some rows stop after each."""
    torch.manual_seed(0)
    parts = {"sentence_backbone": sentence_backbone, "image_backbone": image_text_model, "image": True}
    model = tiny.perturb(FewPromptModel.from_backbone(backbone(), LABELS, **parts)).eval()
    for reader in ("sentence", "prompt"):  # Random readers would lean to one label on every row.
        model.readers[reader].verbalizer.bias.data -= alone(model, reader).mean(0)
    model.calibration.scale *= 0.8
    model.calibration.log_prior[1] = 0.05
    model.config.stop_scale, model.config.stop_bias = 1.5, [0.02, 0.0, -0.02]
    model.config.stop_margin = float(margin(estimate(model)).quantile(0.52))
    model.config.photo_reach = float(margin(alone(model, "sentence") + alone(model, "prompt")).quantile(0.4))
    model.save_pretrained(saved := tmp_path_factory.mktemp("three"))
    return saved


@pytest.fixture
def model(folder):
    return FewPromptModel.from_pretrained(folder)


@torch.no_grad()
def alone(model, reader):
    logits = model(**model.processor(TEXTS, images=PHOTOS), reader=reader).logits
    return (logits - model.calibration.log_prior) / model.calibration.scale


def estimate(model):
    return model.calibration(1.5 * alone(model, "sentence") + torch.tensor(model.config.stop_bias))


def margin(logits):
    return -logits.topk(2).values.diff()[:, 0]


def run(model, **options):
    with torch.no_grad():
        return model(**model.processor(TEXTS, images=PHOTOS), output_depth=True, **options)


def test_each_row_gets_what_the_rule_says_and_no_reader_sees_a_row_that_stopped(model):
    config, has_photo, early = model.config, torch.tensor([photo is not None for photo in PHOTOS]), estimate(model)
    texts = alone(model, "sentence") + alone(model, "prompt")
    reach = 0.8 * config.photo_reach * has_photo
    needs_prompt = margin(early) < config.stop_margin + reach
    needs_photo = needs_prompt & has_photo & (margin(model.calibration(texts)) < reach)
    expected = torch.where(
        needs_prompt[:, None], model.calibration(texts + needs_photo[:, None] * alone(model, "photo")), early
    )
    seen = {}
    model.prompt.register_forward_hook(lambda module, inputs, reading: seen.update(prompt=len(reading.scores)))
    model.image_model.register_forward_pre_hook(
        lambda module, inputs: seen.update(photo=seen.get("photo", 0) + len(inputs[0]))
    )
    found = run(model)
    assert torch.allclose(found.logits.softmax(1), expected.softmax(1), atol=1e-5)
    assert found.depth[:, 0].tolist() == (1 + needs_prompt.long() + needs_photo).tolist()
    assert seen == {"prompt": needs_prompt.sum(), "photo": needs_photo.sum()}
    assert set(found.depth[:, 0].tolist()) == {1, 2, 3}
    assert (has_photo & ~needs_photo).any()


def test_a_photo_that_is_skipped_could_not_have_changed_the_label(model):
    model.config.stop_margin = None
    for _ in range(5):
        model.photo.verbalizer.weight.data.normal_(std=1000)
        assert torch.equal(run(model).logits.argmax(1), run(model, effort="high").logits.argmax(1))


def test_low_reads_once_unless_there_is_only_a_photo_and_high_reads_everything(model):
    assert torch.allclose(run(model, effort="low").logits.softmax(1), estimate(model).softmax(1), atol=1e-5)
    assert torch.allclose(run(model, effort="high").logits, run(model, output_masks=True).logits, atol=1e-5)
    photo_alone = (model.predict_proba([""], images=PHOTOS[1:2], effort=effort) for effort in ("low", "high"))
    assert np.allclose(*photo_alone)
    for options in ({"effort": "most"}, {"effort": "low", "output_masks": True}):
        with pytest.raises(FewPromptError, match="effort"):
            run(model, **options)


def test_forward_predict_the_pipeline_and_onnx_give_one_answer(model, folder, cli, tmp_path):
    assert cli("export", folder, "--output-dir", tmp_path).status == 0
    for effort in EFFORTS:
        expected = run(model, effort=effort).logits.softmax(1)
        for size in (1, None):
            found = model.predict_proba(TEXTS, images=PHOTOS, batch_size=size, precision="fp32", effort=effort)
            assert np.allclose(found, expected, atol=1e-5)
            exported = load(tmp_path, effort=effort, batch_size=size)
            assert np.allclose(exported.score(Rows(TEXTS, None, PHOTOS)).probabilities, expected, atol=1e-4)
        stock = pipeline("text-classification", model=str(folder), model_kwargs={"effort": effort}, device="cpu")
        assert [answer["score"] for answer in stock(TEXTS[::2])] == pytest.approx(expected[::2].amax(1), abs=1e-5)

    settings = onnxruntime.SessionOptions()
    settings.enable_profiling, settings.profile_file_prefix = True, str(tmp_path / "profile")

    def readers_run(rows):
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx", settings)
        batch = model.processor([TEXTS[n] for n in rows], images=[PHOTOS[n] for n in rows], return_tensors="np")
        session.run(["logits"], {**batch, **model.retokenizer(batch)})
        events = json.loads((tmp_path / session.end_profiling()).read_text())
        return [name for name in ("/sentence/", "/prompt/", "image_model") if any(name in e["name"] for e in events)]

    depth = run(model).depth[:, 0]
    assert [len(readers_run((depth == n).nonzero()[:, 0].tolist())) for n in (1, 2, 3)] == [1, 2, 3]


def test_training_reads_everything_and_forgets_the_thresholds(model):
    batch = model.processor(TEXTS, images=PHOTOS)
    assert model.train()(**batch, output_depth=True).depth.min() == 2
    assert (model.config.stop_margin, model.config.photo_reach) == (None, None)


def test_reasons_credit_only_the_readers_that_read_the_row(model):
    depth = run(model).depth[:, 0].tolist()
    for count in (1, 2, 3):
        row = depth.index(count)
        answer = model.explain([TEXTS[row]], images=[PHOTOS[row]], precision="fp32")[0]
        assert sum(say != 0 for say in answer["readers"].values()) == count


@pytest.mark.parametrize("unlabeled", [None, [row["text"] for row in tiny.rows(300, LABELS, seed=3)]])
def test_fit_sets_thresholds_that_keep_the_answers(backbone, sentence_backbone, unlabeled, tmp_path):
    unseen, options = tiny.rows(60, LABELS, seed=9), {"tuning": "prompt", "precision": "fp32"}
    model = fit(
        tiny.rows(36, LABELS),
        backbone=backbone(),
        sentence_backbone=sentence_backbone,
        unlabeled_file=unlabeled,
        output_dir=tmp_path,
        **options,
    )
    assert model.predict(unseen) == model.predict(unseen, effort="high")
    assert model(**model.processor(unseen), output_depth=True).depth.mean() < 1.5
    again = fit(unseen, start_from=tmp_path, epochs=0, **options)
    assert np.allclose(
        again.predict_proba(unseen, precision="fp32"), model.predict_proba(unseen, precision="fp32"), atol=1e-4
    )

import shutil

import pytest
import torch
from transformers import AutoModel, AutoTokenizer, pipeline

from hf_fewprompt import FewPromptError

from .. import tiny

PHOTO_TASK = "image-text-classification"
TASKS = pytest.mark.parametrize("task", ["text-classification", PHOTO_TASK])


@pytest.fixture(scope="module")
def classify(mixed_folder):
    return pipeline(PHOTO_TASK, model=str(mixed_folder), local_files_only=True, device="cpu")


@TASKS
@pytest.mark.parametrize(
    ("name", "function"), [("none", lambda x: x), ("SIGMOID", torch.sigmoid), ("softmax", lambda x: x.softmax(-1))]
)
def test_function_to_apply_is_applied(mixed_folder, task, name, function):
    classify = pipeline(task, model=str(mixed_folder), function_to_apply=name)
    expected = dict(zip(tiny.LABELS, function(tiny.logits(classify.model, "love it")[0]).tolist(), strict=True))
    found = classify("love it", top_k=None, truncation=True, padding=True)
    assert {answer["label"]: answer["score"] for answer in found} == pytest.approx(expected, abs=1e-5)
    assert classify("love it") == found[:1]


def test_batches_score_as_single_rows_do(classify):
    rows = [{"text": "the $T$ was bad", "aspect": "screen", "image": tiny.photo("red")}, "love it"]
    expected = classify.model.predict_proba(
        ["the screen was bad", "love it"], ["screen", None], [tiny.photo("red"), None], precision="fp32"
    )
    assert [answer["score"] for answer in classify(rows, batch_size=2)] == pytest.approx(expected.max(1), abs=1e-5)


@pytest.mark.parametrize(("options", "sizes"), [({}, [5]), ({"batch_size": 2}, [2, 2, 1])])
def test_a_list_is_read_in_batches_and_a_stream_as_it_comes(mixed_folder, options, sizes):
    classify, read = pipeline(PHOTO_TASK, model=str(mixed_folder), device="cpu", **options), []
    classify.model.prompt.register_forward_hook(lambda module, inputs, reading: read.append(len(reading.scores)))
    texts = [f"{'the ' * count}film" for count in range(5)]
    together = [answer["score"] for answer in classify(texts)]
    assert read == sizes
    assert [answer["score"] for answer in classify((t for t in texts), batch_size=1)] == pytest.approx(
        together, abs=1e-5
    )
    assert read[len(sizes) :] == [1] * 5


@pytest.mark.parametrize(
    "argument", [{"function_to_apply": "tanh"}, {"top_k": 0}, {"max_length": 8}, {"truncation": False}, {"timeout": 3}]
)
def test_a_call_refuses_by_name(classify, argument):
    with pytest.raises(FewPromptError, match=next(iter(argument))):
        classify("love it", **argument)


def test_model_kwargs_shorten_what_is_read(classify, mixed_folder):
    short = pipeline(PHOTO_TASK, model=str(mixed_folder), model_kwargs={"max_text_length": 20}, device="cpu")
    texts = ["a " * 50 + ending for ending in ("love", "hate")]
    assert short(texts[0])[0]["score"] == short(texts[1])[0]["score"]
    assert classify(texts[0]) != classify(texts[1])


def test_only_the_models_own_preprocessing_is_accepted(classify, mixed_folder, backbone):
    for own in ({}, {"tokenizer": AutoTokenizer.from_pretrained(mixed_folder), "processor": classify.model.processor}):
        assert pipeline(PHOTO_TASK, model=classify.model, device="cpu", **own)("love it") == classify("love it")
    other = AutoTokenizer.from_pretrained(backbone("roberta"))
    for name in ("tokenizer", "processor", "image_processor"):
        with pytest.raises(FewPromptError, match=name):
            pipeline(PHOTO_TASK, model=classify.model, device="cpu", **{name: other})


@TASKS
def test_a_saved_pipeline_is_a_whole_checkpoint(mixed_folder, tmp_path, task):
    classify = pipeline(task, model=str(mixed_folder))
    classify.save_pretrained(tmp_path)
    assert pipeline(task, model=str(tmp_path))("love it") == classify("love it")
    assert AutoModel.from_pretrained(tmp_path).processor.spec.roles == ("text", "aspect", "image")


@pytest.mark.slow
def test_once_the_package_is_imported_no_code_of_the_checkpoint_runs(mixed_folder, tmp_path, python):
    for file in shutil.copytree(mixed_folder, tmp_path / "model").glob("*.py"):
        file.write_text("raise SystemExit('The code of the checkpoint ran.')")
    code = f"""
import hf_fewprompt, transformers as t
for trust in (None, True):
    for auto in (t.AutoConfig, t.AutoModel, t.AutoModelForSequenceClassification, t.AutoProcessor, t.AutoTokenizer):
        auto.from_pretrained("model", trust_remote_code=trust)
    for task in ("text-classification", "{PHOTO_TASK}"):
        print(t.pipeline(task, model="model", trust_remote_code=trust)("love it")[0]["label"])
"""
    labels = python(code=code).stdout.split()
    assert labels == AutoModel.from_pretrained(mixed_folder).predict(["love it"], precision="fp32") * 4

import numpy as np
import pytest
from transformers import AutoModelForSequenceClassification, pipeline

from hf_fewprompt import load
from hf_fewprompt.model.rows import Rows

from .. import tiny

ROWS = [
    ("the film was very good " * 60, "battery life", tiny.photo("red")),
    ("love", "", None),
    ("", "screen", tiny.photo("blue")),
    ("bad [SEP] food and service", "food " * 30, None),
    ("the book is okay", "", tiny.photo("green")),
]


def probabilities(folder, rows=ROWS, batch_size=5):
    classifier = load(folder, device="cpu", precision="fp32", batch_size=batch_size)
    return classifier.score(Rows(*zip(*rows, strict=True))).probabilities


@pytest.mark.parametrize(
    ("family", "options"),
    [*((family, {}) for family in tiny.FAMILIES), ("bert", {"adaptive_output": "vocabulary", "mask_fusion": "best"})],
)
def test_onnx_matches_pytorch_at_other_shapes_and_without_a_photo(make_model, cli, tmp_path, family, options):
    model = tiny.perturb(make_model(family, mixed=True, **options)).cpu()
    model.calibration.log_prior[0] = 1.0
    model.prompt.image.probe.normal_()
    model.save_pretrained(tmp_path / "model")
    assert cli("export", tmp_path / "model", "--output-dir", tmp_path / "onnx").status == 0
    with pytest.warns(UserWarning, match="the aspect is cut"):
        expected = model.predict_proba(*map(list, zip(*ROWS, strict=True)), precision="fp32")
    for batch_size in (1, 3, 32):
        assert np.allclose(probabilities(tmp_path / "onnx", batch_size=batch_size), expected, atol=1e-4)


def test_int8_is_close_and_serves_as_model(trained, cli, tmp_path, write_jsonl):
    assert cli("export", trained, "--output-dir", tmp_path / "int8", "--int8").status == 0
    assert b"MatMulInteger" in (tmp_path / "int8" / "model.onnx").read_bytes()
    rows = [(row["text"], "", None) for row in tiny.rows(seed=4)]
    assert np.allclose(probabilities(tmp_path / "int8", rows), probabilities(trained, rows), atol=0.1)
    assert cli("evaluate", tmp_path / "int8", write_jsonl(tiny.rows(seed=4)), "--json").rows()[0]["accuracy"] >= 0.9


def test_an_export_never_replaces_the_model_it_came_from(trained, cli):
    result = cli("export", trained, "--output-dir", trained)
    assert (result.status, "is read here" in result.err) == (2, True)


def test_a_student_learns_its_teacher_needs_no_remote_code_and_exports(
    quick_fit, backbone, cli, tmp_path, write_jsonl, monkeypatch
):
    monkeypatch.setattr("hf_fewprompt.training.distillation.LEARNING_RATE", 3e-3)
    rows = [{**row, "aspect": "screen"} for row in tiny.rows(400, seed=5)]
    quick_fit(rows[:32], epochs=10, output_dir=tmp_path / "teacher")
    options = ["--output-dir", tmp_path / "student", "--student", backbone(), "--epochs", 8, "--precision", "fp32"]
    options += ["--min-agreement", 0]
    result = cli("distill", tmp_path / "teacher", write_jsonl(rows), *options)
    assert float(result.out.split("teacher on ")[1].split("%")[0]) >= 85
    assert str(tmp_path.parent) not in "".join(file.read_text() for file in (tmp_path / "student").glob("*.json"))

    row = [("film love love", "screen", None)]
    stock = pipeline("text-classification", model=str(tmp_path / "student"), device="cpu")(
        {"text": row[0][0], "text_pair": "screen"}
    )
    assert (stock["label"], stock["score"]) == (
        "positive",
        pytest.approx(probabilities(tmp_path / "student", row)[0, 1], abs=1e-4),
    )
    assert cli("export", tmp_path / "student", "--output-dir", tmp_path / "onnx").status == 0
    texts = [(text, aspect, None) for text, aspect, _ in ROWS[:2]]
    assert np.allclose(probabilities(tmp_path / "onnx", texts), probabilities(tmp_path / "student", texts), atol=1e-4)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_student_keeps_the_layers_asked_for_and_no_more_than_it_has(
    trained, backbone, cli, tmp_path, write_jsonl, family
):
    rows = write_jsonl([{"text": f"{row['text']} {n}"} for n, row in enumerate(tiny.rows(30))])
    options = ["--output-dir", tmp_path / "student", "--student", backbone(family), "--epochs", 1, "--layers"]
    assert "cannot be kept" in cli("distill", trained, rows, *options, 9).err
    assert cli("distill", trained, rows, *options, 1).status == 0
    assert AutoModelForSequenceClassification.from_pretrained(tmp_path / "student").config.num_hidden_layers == 1

import itertools
import json
import shutil

import pytest
from transformers import pipeline

from hf_fewprompt import FewPromptError, FewPromptModel, distill, export, load
from hf_fewprompt.hub.locating import locate_model
from hf_fewprompt.model.rows import Rows

from .. import tiny

WORDS = ["the", "film", "book", "phone", "food", "love", "hate"]
TEXTS = [" ".join(words) for words in itertools.product(WORDS, repeat=4)]
UNSEEN = Rows(TEXTS[1::4])


@pytest.fixture(scope="module")
def teacher(make_model, tmp_path_factory):
    """Its weights are random, so no student can follow it all the way."""
    model = tiny.perturb(make_model())
    model.calibration.bias -= tiny.logits(model, TEXTS[::10]).median(0).values.to(model.device)
    model.calibration.scale *= 10
    model.calibration.bias *= 10
    model.save_pretrained(folder := tmp_path_factory.mktemp("teacher"))
    return folder


@pytest.fixture(scope="module")
def chain(teacher, backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chain")
    (folder / "rows.txt").write_text("\n".join(TEXTS[::2]))
    distill(teacher, folder / "rows.txt", folder / "chain", student=backbone(), epochs=1, precision="fp32")
    return folder / "chain"


def scores(folder, effort=None, rows=UNSEEN):
    return load(folder, device="cpu", precision="fp32", effort=effort).score(rows)


def test_it_agrees_with_its_teacher_on_new_rows_and_asks_it_about_some(chain, teacher):
    found, taught = scores(chain), scores(teacher).probabilities
    assert (found.probabilities.argmax(1) == taught.argmax(1)).mean() >= 0.96
    asked = [row for row, link in enumerate(found.details["link"]) if link == 2]
    assert 0 < len(asked) < 0.8 * len(UNSEEN.texts)
    assert found.probabilities[asked] == pytest.approx(taught[asked], abs=1e-5)
    assert scores(chain, "high").probabilities == pytest.approx(taught, abs=1e-5)
    assert set(scores(chain, "low").details["link"]) == {0, 1}
    assert pipeline("text-classification", model=str(chain))("love")[0]["label"] in tiny.LABELS


def test_it_exports_whole_and_predicts_with_reasons_without_torch(chain, cli, python, write_jsonl, tmp_path):
    assert cli("export", chain, "--output-dir", tmp_path / "onnx").status == 0
    assert scores(tmp_path / "onnx").probabilities == pytest.approx(scores(chain).probabilities, abs=1e-4)
    file = write_jsonl([{"text": text} for text in (" ", "love " * 400, *TEXTS[::300])])
    done = python("-X", "importtime", "-m", "hf_fewprompt", "predict", tmp_path / "onnx", file, "--explain")
    assert not {"torch", "transformers"} & {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    blank, *rows = map(json.loads, done.stdout.splitlines())
    assert (blank["prediction"], blank["warning"]) == (None, "the text is blank")
    assert [row["prediction"] for row in rows] == [row["prediction"] for row in cli("predict", chain, file).rows()[1:]]
    assert any(row["reasons"] for row in rows)


def test_a_student_alone_replaces_the_chain_and_spares_the_users_files(chain, backbone, cli, tmp_path):
    folder = shutil.copytree(chain, tmp_path / "chain")
    (folder / "teacher" / "notes.txt").write_text("mine")
    options = ["--output-dir", folder, "--student", backbone(), "--epochs", 1, "--max-rows", 40, "--min-agreement", 0]
    assert "is read here" in cli("distill", folder, chain.with_name("rows.txt"), *options).err
    assert cli("distill", chain, chain.with_name("rows.txt"), *options).status == 0
    assert [file.name for file in (*folder.glob("teacher/*"), *folder.glob("bag.*"))] == ["notes.txt"]
    assert "link" not in scores(folder).details


@pytest.mark.parametrize("part", ["teacher", "bag.safetensors"])
def test_a_missing_link_is_named(chain, cli, write_jsonl, tmp_path, part):
    folder = shutil.copytree(chain, tmp_path / "chain", ignore=shutil.ignore_patterns(part))
    result = cli("predict", folder, write_jsonl([{"text": "love"}]))
    assert (result.status, part in result.err) == (2, True)


def test_a_teacher_with_other_labels_is_refused(chain, make_model, tmp_path):
    folder = shutil.copytree(chain, tmp_path / "chain", ignore=shutil.ignore_patterns("teacher"))
    make_model(labels=tiny.LABELS[::-1]).save_pretrained(tmp_path / "other")
    (tmp_path / "other").rename(folder / "teacher")
    with pytest.raises(FewPromptError, match="its teacher is for another task"):
        load(folder)


def test_what_only_the_teacher_can_read_goes_to_it(chain, mixed_folder, tmp_path):
    folder = shutil.copytree(chain, tmp_path / "chain", ignore=shutil.ignore_patterns("teacher"))
    shutil.copytree(mixed_folder, folder / "teacher")
    sidecar = json.loads((folder / "fewprompt.json").read_text())
    (folder / "fewprompt.json").write_text(json.dumps(sidecar | {"links": {"bag": 0.01, "student": 0.01}}))
    rows = Rows(["love", "", "love", " "], ["", "", "food", ""], [None, tiny.photo("red"), None, None])
    found, taught = (scores(place, rows=rows) for place in (folder, mixed_folder))
    assert found.details["link"] == [0, 2, 2, 2]
    assert found.logits[1:3] == pytest.approx(taught.logits[1:3], abs=1e-4)
    assert found.warnings == {3: "the text is blank"}
    with pytest.raises(FewPromptError, match="only the teacher reads aspects"):
        scores(folder, "low", rows)


def test_a_photo_that_cannot_be_read_gets_its_warning_whichever_link_answers(chain, mixed_folder, tmp_path):
    folder = shutil.copytree(chain, tmp_path / "chain", ignore=shutil.ignore_patterns("teacher"))
    shutil.copytree(mixed_folder, folder / "teacher")
    sidecar = json.loads((folder / "fewprompt.json").read_text())
    (folder / "fewprompt.json").write_text(json.dumps(sidecar | {"links": {"bag": 0.01, "student": 0.01}}))
    rows = Rows(["love", "hate"], None, [tiny.photo("red"), str(tmp_path / "missing.png")])
    found = scores(folder, rows=rows)
    assert (found.details["link"], list(found.warnings)) == ([0, 0], [1])
    assert found.warnings == scores(mixed_folder, rows=rows).warnings


def test_it_flags_the_rows_that_its_teacher_does_unless_that_is_never_asked(trained, backbone, tmp_path):
    distill(trained, TEXTS[::4], tmp_path / "chain", student=backbone(), epochs=1, precision="fp32", min_agreement=0.9)
    texts = ["zq 8x7 kkj vvw", "?!?! ... ;;;", "很好差平烂棒", "film love love"]
    expected = [row["prediction"] == "other" for row in load(trained).classify(texts, none_label="other")]
    assert any(expected)
    for folder in (tmp_path / "chain", export(tmp_path / "chain", tmp_path / "onnx")):
        assert [row["prediction"] == "other" for row in load(folder).classify(texts, none_label="other")] == expected
        with pytest.raises(FewPromptError, match="takes no none label"):
            load(folder, effort="low").classify(texts, none_label="other")


def test_every_link_leaves_out_a_quoted_reply_as_the_teacher_does(chain, tmp_path):
    quoted = "\n\nOn Mon, 3 Jan 2022 at 10:00, Ann <ann@example.com> wrote:\n> hate hate hate\n> hate the food"
    for folder in (chain, export(chain, tmp_path / "onnx")):
        found = scores(folder, rows=Rows([text + quoted for text in TEXTS[::40]]))
        assert found.logits == pytest.approx(scores(chain, rows=Rows(TEXTS[::40])).logits, abs=1e-3)


def test_it_is_pushed_whole_and_leaves_nothing_behind(chain, trained, cli, hub):
    assert "local folder" in cli("push", chain, "me/chain").err
    assert cli("push", chain, "me/chain", "--merge").status == 0
    assert scores("me/chain").probabilities == pytest.approx(scores(chain).probabilities, abs=1e-4)
    FewPromptModel.from_pretrained(trained).push_to_hub("me/chain", merge=True)
    assert not [file for file in locate_model("me/chain").folder.iterdir() if file.name.startswith(("teacher", "bag"))]

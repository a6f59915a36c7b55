import os
import shutil
import stat
from pathlib import Path

import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from hf_fewprompt import FewPromptError, FewPromptModel

from .. import tiny
from .test_safe_folder import before_each_step


@pytest.fixture
def distill(trained, backbone, cli, write_jsonl):
    rows = write_jsonl([{"text": f"{row['text']} {n}"} for n, row in enumerate(tiny.rows(30))])
    return lambda folder: cli("distill", trained, rows, "--output-dir", folder, "--student", backbone(), "--epochs", 1)


@pytest.mark.skipif(os.name != "posix", reason="reads POSIX modes")
@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o077, 0o600)])
def test_saved_files_follow_the_umask(trained, distill, tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        assert distill(tmp_path / "out" / "student").status == 0
        AutoModel.from_pretrained(trained).save_pretrained(tmp_path / "out" / "model")
    finally:
        os.umask(before)
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.glob("out/**/*") if file.is_file()} == {mode}


def test_a_checkpoint_saved_over_a_student_leaves_nothing_of_it(trained, distill, tmp_path):
    assert distill(tmp_path / "out").status == 0
    (tmp_path / "out" / "notes.txt").write_text("mine")
    AutoModel.from_pretrained(trained).save_pretrained(tmp_path / "out")
    assert set(os.listdir(tmp_path / "out")) == {*os.listdir(trained), "notes.txt"}


def test_a_folder_with_two_models_is_refused_and_not_guessed_at(trained, distill, cli, tmp_path, write_jsonl):
    assert distill(tmp_path / "student").status == 0
    AutoModel.from_pretrained(trained).save_pretrained(tmp_path / "out")
    (tmp_path / "student" / "fewprompt.json").rename(tmp_path / "out" / "fewprompt.json")
    result = cli("predict", tmp_path / "out", write_jsonl(tiny.rows(2)))
    assert (result.status, "holds both" in result.err) == (2, True)


def test_after_a_kill_we_load_a_whole_model_and_transformers_the_same_or_none(make_model, tmp_path):
    models = tiny.perturb(make_model()).cpu(), make_model("roberta", labels=["good", "okay", "bad"]).cpu()
    folder, states, outcomes = tmp_path / "model", set(), set()
    models[0].save_pretrained(folder)

    def look():
        state = frozenset(file.relative_to(folder) for file in folder.rglob("*") if file.suffix != ".py")
        if state in states:
            return
        states.add(state)
        loaded = FewPromptModel.from_pretrained(folder)
        expected = models[loaded.config.labels != tiny.LABELS]
        assert torch.equal(tiny.logits(loaded, ["love it"]), tiny.logits(expected, ["love it"]))
        try:
            labels = AutoModel.from_pretrained(folder).config.labels
        except (OSError, ValueError) as error:
            outcomes.add("neither" if "config.json" in str(error) else error)
        else:
            assert labels == expected.config.labels
            assert AutoTokenizer.from_pretrained(folder).get_vocab() == expected.processor.tokenizer.get_vocab()
            outcomes.add(labels[0])

    with before_each_step(look):
        models[1].save_pretrained(folder)
    assert outcomes == {tiny.LABELS[0], "neither", "good"}


def test_a_model_is_saved_over_itself_but_never_over_a_backbone(backbone, tmp_path):
    own, other = (shutil.copytree(backbone(), tmp_path / name) for name in ("own", "other"))
    model = FewPromptModel.from_backbone(own, tiny.LABELS)
    for folder, cause in ((own, "is read here"), (other, "would overwrite 'config.json'")):
        with pytest.raises(FewPromptError, match=cause):
            model.save_pretrained(folder)
        assert {file.name: file.read_bytes() for file in folder.iterdir()} == {
            file.name: file.read_bytes() for file in Path(backbone()).iterdir()
        }
    model.processor.save_pretrained(own / "checkpoint")
    model.save_pretrained(own / "checkpoint")
    changed = tiny.perturb(AutoModel.from_pretrained(own / "checkpoint"))
    changed.save_pretrained(own / "checkpoint")
    again = AutoModel.from_pretrained(own / "checkpoint")
    assert torch.equal(tiny.logits(again, ["love it"]), tiny.logits(changed, ["love it"]))

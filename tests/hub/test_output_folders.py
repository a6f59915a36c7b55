import os
import stat

import pytest
from transformers import AutoModel

from .. import tiny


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

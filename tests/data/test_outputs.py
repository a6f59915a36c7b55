import os

import pytest

from hf_fewprompt import FewPromptError
from hf_fewprompt.data.outputs import Output


def write(path, text, meanwhile=lambda: None, **options):
    output = Output(path, **options)
    with output.locked(), output.replacing() as unfinished:
        unfinished.write_text(text)
        meanwhile()


@pytest.fixture
def ours(tmp_path):
    write(tmp_path / "out.csv", "first")
    return tmp_path / "out.csv"


def test_an_unchanged_output_is_replaced_and_stays_private(ours):
    ours.chmod(0o600)
    write(ours, "second")
    assert (ours.read_text(), ours.stat().st_mode & 0o777, os.listdir(ours.parent)) == ("second", 0o600, ["out.csv"])


def test_an_edited_output_is_the_users_even_with_its_time_kept(ours):
    before = ours.stat()
    ours.write_text("fixed")
    os.utime(ours, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(FewPromptError, match="--overwrite"):
        Output(ours)
    write(ours, "second", overwrite=True)
    assert ours.read_text() == "second"


def test_work_saved_during_the_job_is_kept(ours):
    with pytest.raises(FewPromptError, match="--overwrite"):
        write(ours, "second", lambda: ours.write_text("fixed"))
    assert ours.read_text() == "fixed"


def test_a_failed_job_leaves_the_earlier_output(ours):
    with pytest.raises(ZeroDivisionError):
        write(ours, "second", lambda: 1 / 0)
    assert (ours.read_text(), os.listdir(ours.parent)) == ("first", ["out.csv"])


def test_a_link_is_written_through_and_shares_the_lock(ours):
    link = ours.with_name("link.csv")
    link.symlink_to(ours)
    with Output(ours).locked(), pytest.raises(FewPromptError, match="Another job"):
        write(link, "second")
    write(link, "third")
    assert (link.is_symlink(), ours.read_text()) == (True, "third")


def test_overwrite_never_replaces_an_input_a_folder_or_a_pipe(ours):
    os.mkfifo(ours.with_name("pipe.csv"))
    for path, cause in ((ours, "input file"), (ours.parent, "folder"), (ours.with_name("pipe.csv"), "device")):
        with pytest.raises(FewPromptError, match=cause):
            Output(path, overwrite=True, inputs=[ours])


def test_no_file_of_a_model_is_replaced_by_any_route(tmp_path):
    model, blob = tmp_path / "model", tmp_path / "blob.json"
    (model / "teacher").mkdir(parents=True)
    for file in (model / "config.json", model / "teacher" / "vocab.json", blob):
        file.write_text("{}")
    (model / "tokenizer.json").symlink_to(blob)
    (tmp_path / "soft.json").symlink_to(model / "config.json")
    (tmp_path / "hard.json").hardlink_to(model / "config.json")
    (tmp_path / "alias").symlink_to(model)
    inside = ["config.json", "teacher/vocab.json", "tokenizer.json", "adapter_config.json"]
    for name in ("blob.json", "soft.json", "hard.json", *(f"{top}/{n}" for top in ("model", "alias") for n in inside)):
        for folder in (model, tmp_path / "alias"):
            with pytest.raises(FewPromptError, match="which is read"):
                Output(tmp_path / name, overwrite=True, inputs=[None, folder])


def test_predictions_may_be_kept_beside_a_model(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    for text in ("first", "second"):
        write(tmp_path / "answers.json", text, inputs=[tmp_path])
    assert (tmp_path / "answers.json").read_text() == "second"

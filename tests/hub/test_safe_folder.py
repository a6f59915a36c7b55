"""Models here are small files that name their owner, so that every pair of kinds can be killed at every step."""

import contextlib
import itertools
import json
import os
import shutil
from pathlib import Path

import pytest

from hf_fewprompt.model.errors import FewPromptError
from hf_fewprompt.model.safe_folder import check_folder, refuse_to_overwrite, replacing_files, whole_model_in

FORMAT_3 = Path(__file__).parent.parent / "checkpoints" / "format_3" / "light"
KINDS = ("checkpoint", "student", "export", "chain", "exported chain")
WITH_CODE = [("export", "with code"), ("with code", "with code"), ("with code", "student")]
USERS = {"notes.txt": "mine", "train.py": "mine", "checkpoint-1/config.json": "mine"}


def model(kind, owner):
    tokenizer = {"tokenizer.json": {"model": owner}, "tokenizer_config.json": {}}
    weights = {"config.json": {"model_type": "bert"}, "model.safetensors": {}}
    code = {"modeling_fewprompt.py": {}, f"{owner}.py": {}}
    config = {"model_type": "fewprompt", "code_files": list(code)}
    carried = f"fewprompt_code/model/{owner}.py"
    files = {
        "stock": weights,
        "checkpoint": {**weights, **code, "config.json": config, "processor_config.json": {}},
        "student": {**weights, "fewprompt.json": {"kind": "student"}},
        "export": {"model.onnx": {}, "fewprompt.json": {"kind": "onnx"}},
        "with code": {"model.onnx": {}, carried: {}, "fewprompt.json": {"kind": "onnx", "code_files": [carried]}},
    }[{"chain": "student", "exported chain": "export"}.get(kind, kind)]
    teacher = {}
    if "chain" in kind:
        files["fewprompt.json"]["links"] = {"bag": 0.9, "student": 0.8}
        files["bag.safetensors"] = {}
        teacher = model("checkpoint" if kind == "chain" else "export", owner)
    texts = {name: json.dumps({**fields, "owner": owner}) for name, fields in {**tokenizer, **files}.items()}
    return texts | {f"teacher/{name}": text for name, text in teacher.items()}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def save(folder, files, reads=()):
    with replacing_files(folder, reads) as staging:
        write(staging, files)


def contents(folder, hidden=True):
    files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
    return {name: file.read_text() for name, file in files.items() if hidden or not name.startswith(".")}


def model_in(folder):
    return {name: text for name, text in contents(folder, hidden=False).items() if name not in USERS}


@contextlib.contextmanager
def before_each_step(look):
    """Calls `look` before every change to a file, and so shows it what a kill at that moment would leave."""
    looking = []

    def watched(step):
        def run(*arguments, **options):
            if not looking:
                looking.append(step)
                try:
                    look()
                finally:
                    looking.clear()
            return step(*arguments, **options)

        return run

    steps = {os: "replace rename link unlink rmdir mkdir chmod", shutil: "copyfile", Path: "write_text touch"}
    with pytest.MonkeyPatch.context() as patch:
        for owner, names in steps.items():
            for name in names.split():
                patch.setattr(owner, name, watched(getattr(owner, name)))
        yield


def assert_old_or_new(folder, old, new):
    ours = model_in(whole_model_in(folder))
    assert ours in (old, new)
    assert USERS.items() <= contents(folder).items()
    # Stock readers start from one of these two files, and must agree with ours.
    if {"config.json", "model.onnx"} & model_in(folder).keys():
        assert model_in(folder) == ours
    if {"config.json", "model.onnx"} & (teacher := model_in(folder / "teacher")).keys():
        assert teacher in [
            {name.removeprefix("teacher/"): text for name, text in files.items() if "/" in name} for files in (old, new)
        ]
    return ours


@pytest.mark.parametrize(("old_kind", "new_kind"), [*itertools.product((None, *KINDS), KINDS), *WITH_CODE])
def test_a_kill_at_any_step_leaves_the_old_model_or_the_new(tmp_path, old_kind, new_kind):
    old, new, seen = model(old_kind, "old") if old_kind else {}, model(new_kind, "new"), []
    write(tmp_path, old | USERS)
    with before_each_step(lambda: seen.append(assert_old_or_new(tmp_path, old, new))):
        save(tmp_path, new)
    assert [files for files, _ in itertools.groupby(seen)] == [old, new]
    assert contents(tmp_path) == new | USERS
    assert (tmp_path / "teacher").exists() == ("chain" in new_kind)


def without_links(*arguments):
    raise OSError("This file system has no links.")


@pytest.mark.parametrize(("old_kind", "new_kind", "link"), [("chain", "export", os.link), ("export", "chain", None)])
def test_the_save_after_a_kill_is_as_safe_and_clears_up(tmp_path, monkeypatch, old_kind, new_kind, link):
    monkeypatch.setattr(os, "link", link or without_links)
    folder, killed = write(tmp_path / "model", model(old_kind, "old") | USERS), []
    with before_each_step(lambda: killed.append(shutil.copytree(folder, tmp_path / str(len(killed))))):
        save(folder, model(new_kind, "new"))
    third = model("student", "third")
    for number, left in enumerate(killed):
        before = model_in(whole_model_in(left))
        check_folder(left, json.loads(before["fewprompt.json"])["kind"])
        watch = before_each_step(lambda left=left, before=before: assert_old_or_new(left, before, third))
        with contextlib.nullcontext() if number % 20 else watch:
            save(left, third)
        assert contents(left) == third | USERS


def test_a_failed_save_changes_nothing(tmp_path):
    write(tmp_path, model("chain", "old"))
    with contextlib.suppress(KeyboardInterrupt), replacing_files(tmp_path) as staging:
        write(staging, model("export", "new"))
        raise KeyboardInterrupt
    assert contents(tmp_path) == model("chain", "old")


def test_the_code_of_an_earlier_format_is_cleared(tmp_path):
    config = (FORMAT_3 / "config.json").read_text()
    code = dict.fromkeys(json.loads(config)["code_files"], "")
    save(write(tmp_path, {"config.json": config, **code, **USERS}), model("checkpoint", "new"))
    assert (len(code), contents(tmp_path)) == (55, model("checkpoint", "new") | USERS)


def assert_refused(folder, cause, reads=(), kind="checkpoint", around=None):
    before = contents(around or folder)
    with pytest.raises(FewPromptError, match=cause):
        check_folder(folder, {"checkpoint": "fewprompt", "export": "onnx"}.get(kind, "student"), reads)
    with pytest.raises(FewPromptError, match=cause):
        save(folder, model(kind, "new"), reads)
    assert contents(around or folder) == before


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        (model("stock", "theirs"), "checkpoint"),
        (model("stock", "theirs"), "student"),
        ({"config.json": "{}", "pytorch_model.bin": ""}, "export"),
        ({"model.onnx": "theirs"}, "export"),
        ({"model.safetensors": "theirs"}, "checkpoint"),
        ({"tokenizer.json": '{"model": "theirs"}'}, "checkpoint"),
        ({"modeling_fewprompt.py": "theirs"}, "checkpoint"),
        ({"teacher": "a file"}, "chain"),
        ({f"teacher/{name}": text for name, text in model("checkpoint", "apart").items()}, "chain"),
    ],
)
def test_what_is_not_ours_is_never_overwritten(tmp_path, files, kind):
    assert_refused(write(tmp_path, files), "would overwrite", kind=kind)


def test_the_models_own_tokenizer_may_be_saved_ahead_of_it(tmp_path):
    save(write(tmp_path, {"tokenizer.json": '{"model": "new", "padding": 8}'}), model("checkpoint", "new"))
    assert contents(tmp_path) == model("checkpoint", "new")


def test_what_is_read_is_never_overwritten_by_any_of_its_names(tmp_path):
    folder = write(tmp_path / "chain", model("chain", "old") | {"README.md": "rows", "rows.csv": "rows"})
    (tmp_path / "alias").symlink_to(folder)
    (write(tmp_path / "linked", {"config.json": "{}"}) / "model.safetensors").symlink_to(folder / "model.safetensors")
    for read in ("chain", "alias", "linked", "linked/../chain", "chain/teacher", "alias/README.md"):
        assert_refused(folder, "is read here", [None, "lab/bert", tmp_path / read], "student")
    save(folder, model("student", "new"), [folder / "rows.csv", tmp_path])
    assert model_in(folder).items() > model("student", "new").items()


def test_an_output_file_may_lie_beside_a_model_but_is_never_part_of_it(tmp_path):
    chain = write(tmp_path / "chain", model("chain", "old") | {"predictions.csv": ""})
    encoder = write(tmp_path / "encoder", model("stock", "theirs") | {"1_Pooling/config.json": "", "vocab.txt": ""})
    (tmp_path / "link.json").symlink_to(chain / "config.json")
    parts = ("chain/config.json", "chain/teacher/tokenizer.json", "chain/teacher/fewprompt.json", "link.json")
    for name in (*parts, "encoder/vocab.txt", "encoder/1_Pooling/config.json"):
        with pytest.raises(FewPromptError, match="is read here"):
            refuse_to_overwrite([tmp_path / name], [chain, encoder])
    refuse_to_overwrite([chain / "predictions.csv", encoder / "new.csv"], [chain, encoder])


def test_a_chains_teacher_is_not_replaced_alone(tmp_path):
    chain = write(tmp_path / "chain", model("chain", "old"))
    (tmp_path / "alias").symlink_to(chain / "teacher")
    for folder in (chain / "teacher", tmp_path / "alias"):
        assert_refused(folder, "teacher of the chain", around=chain)
    save(tmp_path / "teacher", model("checkpoint", "new"))


def test_a_linked_teacher_outlives_its_chain(tmp_path):
    chain, teacher = write(tmp_path / "chain", model("chain", "old")), tmp_path / "elsewhere"
    (chain / "teacher").rename(teacher)
    (chain / "teacher").symlink_to(teacher)
    save(chain, model("chain", "new"))
    assert (contents(chain), contents(teacher)) == (model("chain", "new"), model("checkpoint", "old"))


def test_the_early_check_refuses_another_kind_and_a_file(tmp_path):
    write(tmp_path, model("checkpoint", "old"))
    check_folder(tmp_path, "fewprompt")
    for folder, cause in ((tmp_path, "another kind"), (tmp_path / "config.json" / "inner", "is a file")):
        with pytest.raises(FewPromptError, match=cause):
            check_folder(folder, "onnx")

"""An export's own handler, and the files that it needs."""

import base64
import compileall
import configparser
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from uv import find_uv_bin

from hf_fewprompt import FewPromptError, export, load
from hf_fewprompt.exporting.standalone import LIBRARIES, PHOTO_LIBRARIES, carried_code

from ..conftest import ROOT
from ..test_doors import TEXTS
from ..test_golden import CHECKPOINTS, GOLDEN

ROWS = [{"text": text} for text in (*TEXTS, " ", "love " * 9000, "zq7 #91 xk%% 0042 vvw")]
ASK = """
import json, runpy, sys
jobs = json.load(open("jobs.json"))
handlers = [runpy.run_path(f"{folder}/handler.py")["EndpointHandler"](folder) for folder, _ in jobs]
requests = [{"inputs": rows, "parameters": {"whole_rows": True}} for _, rows in jobs]
print(json.dumps([handler(request) for handler, request in zip(handlers, requests)]))
"""


@pytest.fixture(scope="module")
def first_export(trained, tmp_path_factory):
    return export(trained, tmp_path_factory.mktemp("export"), int8=True)


@pytest.fixture
def folder(first_export, tmp_path):
    return shutil.copytree(first_export, tmp_path / "export", ignore=shutil.ignore_patterns("__pycache__"))


@pytest.fixture
def export_again(trained, first_export, monkeypatch):
    """As `export` does, with the graph that is traced already."""

    def write_graph(located, folder, int8):
        for name in ("model.onnx", "model.onnx_data", "tokenizer.json", "tokenizer_config.json"):
            shutil.copyfile(first_export / name, folder / name)

    monkeypatch.setattr("hf_fewprompt.exporting.graph.write_graph", write_graph)
    return lambda folder: export(trained, folder)


@pytest.fixture
def predicted(cli, write_jsonl):
    def run(model, rows):
        lines = cli("predict", model, write_jsonl(rows)).rows()
        assert len(lines) == len(rows)
        return [{name: line[name] for name in line.keys() - {*rows[0], "image"}} for line in lines]

    return run


def handler_of(folder, *arguments, **options):
    return runpy.run_path(str(Path(folder, "handler.py")))["EndpointHandler"](*arguments, **options)


def whole_rows(handler, rows=ROWS):
    return handler({"inputs": rows, "parameters": {"whole_rows": True}})


def names_in(folder):
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*")}


def test_the_handler_answers_as_predict_does_without_this_package(folder, predicted, python, tmp_path):
    (tmp_path / "jobs.json").write_text(json.dumps([[str(folder), ROWS]]))
    (answers,) = json.loads(python(code=ASK, without=("torch", "transformers", "hf_fewprompt", "PIL")).stdout)
    assert answers == predicted(folder, ROWS)
    assert {"the text is blank", "the text is cut at 8,192 tokens"} <= {
        warning for answer in answers for warning in answer.get("warning", "").split("; ")
    }


def test_the_handler_speaks_the_protocol_and_takes_a_path_for_a_text(folder, write_jsonl):
    texts = ["film love love", str(write_jsonl([{"text": "hate"}] * 3))]
    found = handler_of(folder)({"inputs": texts, "parameters": {"top_k": 1}})
    expected = [(answer["prediction"], answer["confidence"]) for answer in load(folder).classify(texts)]
    assert [(best["label"], best["score"]) for (best,) in found] == expected


def test_the_handler_refuses_what_is_no_export_and_looks_for_nothing_on_the_hub(folder, trained):
    for arguments, cause in [([trained], "not exported"), (["me/reviews"], "holds no model"), (["", "max"], "effort")]:
        with pytest.raises(ValueError, match=cause):
            handler_of(folder, *arguments)


def test_each_export_runs_its_own_code_and_the_package_runs_none(folder, first_export):
    file = folder / "fewprompt_code" / "model" / "predictor.py"
    file.write_text(file.read_text().replace("the text is blank", "nothing here"))
    answers = [whole_rows(handler_of(place), [""]) for place in (folder, first_export)] + [load(folder).classify([""])]
    assert [answer["warning"] for (answer,) in answers] == ["nothing here", *["the text is blank"] * 2]


def test_the_code_is_the_packages_own_and_its_requirements_cover_its_imports(folder):
    files, imported = carried_code()
    copies = [folder / "fewprompt_code" / file.relative_to(ROOT / "hf_fewprompt") for file in files]
    assert [copy.read_bytes() for copy in copies] == [file.read_bytes() for file in files]
    assert {copy.parent.name for copy in copies} <= {"model", "tasks", "hub", "inference"}
    # A loss imports torch, and saving a checkpoint transformers.
    assert imported - sys.stdlib_module_names - {"torch", "transformers"} <= LIBRARIES.keys() | PHOTO_LIBRARIES.keys()
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    ours = {*setup["options"]["install_requires"].split()}
    assert {*LIBRARIES.values(), *PHOTO_LIBRARIES.values()} - ours == {LIBRARIES["tokenizers"]}
    assert "pillow" not in (folder / "requirements.txt").read_text()


def test_compiled_code_is_no_change_to_the_model_and_goes_with_it(folder, export_again, make_model):
    located, names = load(folder).located, names_in(folder)
    compileall.compile_dir(folder, quiet=1)
    assert names_in(folder) > names
    assert not located.has_changed
    assert names_in(export_again(folder)) == names
    compileall.compile_dir(folder, quiet=1)
    make_model().save_pretrained(folder)
    assert [name for name in names_in(folder) if re.search("onnx|_code|handler|requirements|pycache", name)] == []


@pytest.mark.parametrize("name", ["handler.py", "requirements.txt"])
def test_a_file_that_the_user_wrote_or_edited_is_kept(folder, export_again, tmp_path, caplog, name):
    (new := tmp_path / "new").mkdir()
    for place, text in ((new, "# mine\n"), (folder, (folder / name).read_text() + "# mine\n")):
        (place / name).write_text(text)
        for _ in range(2):
            assert (export_again(place) / name).read_text() == text
        assert f"Kept your own {name} in {place}" in caplog.text
    assert names_in(new) == names_in(folder)
    assert whole_rows(handler_of(folder), ["love"]) == load(folder).classify(["love"])


def test_the_users_own_code_folder_is_never_written_over_or_through(export_again, folder, tmp_path):
    (folder / "fewprompt_code" / "mine.py").write_text("mine")
    assert (export_again(folder) / "fewprompt_code" / "mine.py").read_text() == "mine"
    (linked := tmp_path / "linked").mkdir()
    (linked / "fewprompt_code").symlink_to(folder / "fewprompt_code")
    with pytest.raises(ValueError, match="overwrite 'fewprompt_code'"):
        export_again(linked)


def test_a_pushed_export_runs_from_the_hubs_cache(folder, hub, cli):
    names = {name for name in names_in(folder) if (folder / name).is_file()}
    compileall.compile_dir(folder, quiet=1)
    assert cli("push", folder, "me/export").status == 0
    assert hub.files("me/export").keys() == names
    downloaded = load("me/export")
    assert not list(downloaded.located.folder.rglob("*.py"))
    assert downloaded.classify(TEXTS) == whole_rows(handler_of(snapshot_download("me/export")), TEXTS)


def test_weights_that_are_links_load_although_onnx_runtime_refuses_those(tmp_path, monkeypatch):
    monkeypatch.chdir(CHECKPOINTS / "format_3")
    folder = export("two_readers", tmp_path / "export")  # It checks the weights of an If node's branch.
    expected = load(folder).classify(TEXTS)
    (tmp_path / "最新 model").symlink_to(folder)
    assert load(tmp_path / "最新 model").classify(TEXTS) == expected
    for copy in (os.symlink, os.link):
        linked = shutil.copytree(folder, tmp_path / copy.__name__, copy_function=copy)
        assert load(linked).classify(TEXTS) == expected


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: os.truncate(file, file.stat().st_size - 10)])
def test_weights_that_are_missing_or_cut_short_are_refused(folder, damage):
    damage(folder / "model.onnx_data")
    with pytest.raises(FewPromptError, match="cannot be loaded"):
        load(folder)


def test_a_push_neither_replaces_nor_uploads_the_users_own_files(folder, hub, cli):
    hub.commit("me/export", {"handler.py": b"theirs"})
    (folder / "requirements.txt").write_text("--index-url https://secret@example.org")
    said = cli("push", folder, "me/export").err
    assert "Kept your own handler.py in me/export" in said
    assert "Your own requirements.txt is not uploaded" in said
    assert hub.files("me/export")["handler.py"] == b"theirs"
    assert b"onnxruntime" in hub.files("me/export")["requirements.txt"]


@pytest.mark.parametrize("kind", ["format_1_onnx", "chain_onnx"])
def test_an_export_of_a_released_format_gains_a_handler_when_pushed(hub, cli, predicted, kind):
    old, rows = CHECKPOINTS / GOLDEN[kind]["folder"], ROWS[:5]
    assert cli("push", old, "me/old").status == 0
    assert whole_rows(handler_of(snapshot_download("me/old")), rows) == predicted(old, rows)


def test_a_request_cannot_name_a_photo_by_its_path(folder):
    handler = handler_of(folder, CHECKPOINTS / GOLDEN["onnx_photos"]["folder"])
    for image in (str(CHECKPOINTS / "golden" / "red.png"), "http://127.0.0.1:1/red.png"):
        with pytest.raises(ValueError, match="No path or URL is read"):
            handler({"inputs": {"text": "love", "image": image}})


@pytest.mark.slow
def test_a_fresh_environment_gives_the_answers_of_predict_for_every_kind(folder, predicted, tmp_path, monkeypatch):
    def with_photos(rows, read):
        return [
            row | {"image": read(CHECKPOINTS / "golden" / row["image"])} if row.get("image") else row for row in rows
        ]

    monkeypatch.chdir(CHECKPOINTS / "format_3")  # A light checkpoint names its backbones relative to this folder.
    jobs = [(folder, ROWS)]
    for kind in ("two_readers", "catch_all", "several_labels", "pairs", "titles", "finder", "chain", "photo_reader"):
        rows = [row for row in GOLDEN[kind]["rows"] if row.get("image") in (None, "red.png", "blue.png")]
        jobs.append((export(kind, tmp_path / kind, int8=kind in ("two_readers", "finder")), rows))
    expected = [predicted(place, with_photos(rows, str)) for place, rows in jobs]
    assert any("unlike" in answer.get("warning", "") for answers in expected for answer in answers)

    def run(*command):
        done = subprocess.run(list(map(str, command)), cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout

    run(find_uv_bin(), "venv", "--python", sys.executable, "fresh")
    for part in (slice(-1), slice(-1, None)):  # Only the last needs Pillow.
        run(find_uv_bin(), "pip", "install", "--python", "fresh", "-r", jobs[part][0][0] / "requirements.txt")
        sent = [
            (str(f), with_photos(rows, lambda file: base64.b64encode(file.read_bytes()).decode())) for f, rows in jobs
        ]
        (tmp_path / "jobs.json").write_text(json.dumps(sent[part]))
        assert json.loads(run(tmp_path / "fresh" / "bin" / "python", "-I", "-c", ASK)) == expected[part]

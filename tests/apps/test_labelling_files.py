"""What a labelling project reads, keeps and writes."""

import contextlib
import csv
import shutil
import sqlite3
import time
from pathlib import Path

import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_fewprompt import FewPromptError, label, load
from hf_fewprompt.cli.main import build_parser
from hf_fewprompt.cli.options import keywords
from hf_fewprompt.data.readers import open_table
from hf_fewprompt.fitting.options import FitOptions
from hf_fewprompt.fitting.task import read_task
from hf_fewprompt.labelling.encoder import Encoder
from hf_fewprompt.labelling.project import finishing, project
from hf_fewprompt.labelling.project.answers import Answers
from hf_fewprompt.labelling.project.labels import Labels
from hf_fewprompt.labelling.project.store import FILE_NAME, Store

from .. import tiny
from ..conftest import ROOT

RELEASED = ROOT / "tests" / "projects" / "format_1"
TEXTS = ["hate the film", "love the book", "love the food", "=hate the phone", "很好"]


def write_csv(path, rows):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def read_back(path):
    return [row for _, row in open_table(path).rows()]


@pytest.fixture
def trainings(monkeypatch):
    """Has the arguments of each `fewprompt train`, which is not run."""
    started = []

    class Noted(finishing.Training):
        def __init__(self, arguments):
            self.state, self.step, self.share, self.lines = "done", "", 0, []
            started.append(arguments)

        def stop(self):
            pass

    monkeypatch.setattr(project, "Training", Noted)
    return started


def test_answers_follow_their_rows_when_the_file_is_moved_sorted_and_edited(visit, tmp_path, caplog):
    file = write_csv(tmp_path / "rows.csv", [["text"], *([text] for text in TEXTS)])
    page, before = visit(file, tiny.LABELS), (file.read_bytes(), file.stat().st_mtime_ns)
    for row, name in zip(page.find(), ["negative", "positive", "positive"], strict=False):
        page.answer(row, name)
    answered = page.labels_by_text()
    page.written()
    assert (file.read_bytes(), file.stat().st_mtime_ns) == before

    rows = [{"id": n, "review": text} for n, text in enumerate(["a new row", TEXTS[2], "", TEXTS[0]])]
    page = visit(pandas.DataFrame(rows))
    assert page.labels_by_text() == {TEXTS[0]: ["negative"], TEXTS[2]: ["positive"]}
    assert "1 labelled row(s) are no longer in" in caplog.text
    assert "1 row(s) with nothing to label" in caplog.text
    assert [row["label"] for row in read_back(page.written())] == [None, "positive", None, "negative"]

    with pytest.raises(FewPromptError, match="holds answers for other rows"):
        visit(["something else"], ["other", "labels"])
    page = visit(file.rename(tmp_path / "moved.csv"))
    assert (page.labels_by_text(), [*page.ids]) == (answered, tiny.LABELS)


def test_reopening_encodes_only_new_rows_unless_the_encoder_has_changed(visit, monkeypatch):
    encoded, encode = [], Encoder.encode
    first = visit(TEXTS).project.features.vectors
    monkeypatch.setattr(Encoder, "encode", lambda self, rows, *more: encoded.extend(rows) or encode(self, rows, *more))
    assert (visit(TEXTS).project.features.vectors == first).all()
    visit([*TEXTS, "hello", "hello"]).project.store.remember(encoder="another")
    assert [row.text for row in encoded] == ["hello"]
    visit(TEXTS)
    assert len(encoded) == 1 + len(TEXTS)


def test_the_same_command_again_leaves_the_labels_as_they_were_edited(visit):
    rows, named = [{"text": TEXTS[0], "label": "Bad"}, {"text": TEXTS[1], "label": "good"}], {"bad": "a", "okay": "b"}
    page = visit(rows, named)
    page.ask("PUT", f"labels/{page.ids['bad']}", {"name": "terrible", "description": "edited"})
    page.ask("POST", f"labels/{page.ids['okay']}/merge", {"into": page.ids["good"]})
    page = visit([*rows, {"text": TEXTS[2], "label": "bad"}], named)
    assert page.counts == {"terrible": 2, "good": 1}
    assert page.state["labels"][0]["description"] == "edited"
    assert visit(rows, named | {"bad": "new"}).state["labels"][0]["description"] == "new"


def test_an_answer_stands_over_the_files_label_and_options_are_remembered(visit, tmp_path, caplog):
    rows = [["words", "team"], [TEXTS[0], "a"], [TEXTS[1], "b"], [TEXTS[2], ""]]
    page = visit(write_csv(tmp_path / "rows.csv", rows), text_column="words", label_column="team")
    action = page.answer(page.find()[0], "b")["action"]
    rows[1][1], rows[2][1], rows[3][1] = "c", "", "a"
    page = visit(write_csv(tmp_path / "rows.csv", rows))
    assert page.labels_by_text() == {TEXTS[0]: ["b"], TEXTS[2]: ["a"]}
    assert "new labels for 1 row(s) whose answers here still stand" in caplog.text
    page.ask("POST", "undo", {"action": action})
    assert page.labels_by_text()[TEXTS[0]] == ["c"]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_the_labelled_file_is_the_users_with_labels_and_how_each_row_was_picked(visit, tmp_path, suffix):
    frame = pandas.DataFrame({"n": range(5), "text": [text.lstrip("=") for text in TEXTS], "label": ["a", *[None] * 4]})
    write = {".csv": frame.to_csv, ".xlsx": frame.to_excel, ".parquet": frame.to_parquet}[suffix]
    write(file := tmp_path / f"rows{suffix}", index=False)
    page = visit(file, ["a", "=b"])
    rows = page.find()
    page.answer(rows[1], "a", picked_as="random")
    page.answer(rows[1], "=b", picked_as="reviewed")
    page.answer(rows[2], "a", picked_as="close call")
    page.answer(rows[3], skip=True, picked_as="random")
    written = read_back(path := page.written())
    assert Path(path) == tmp_path / "project" / f"labelled{suffix}"
    assert [(row["n"], row["text"]) for row in written] == [(row["n"], row["text"]) for row in read_back(file)]
    marks = [(row["label"] or "", row["picked_as"] or "") for row in written]
    assert marks == [("a", ""), ("=b", "random"), ("a", "close call"), ("", ""), ("", "")]


def test_a_labelled_file_that_was_edited_or_is_being_labelled_is_not_replaced(visit):
    page = visit(TEXTS)
    first = Path(page.written())
    assert Path(page.written()) == first
    assert Path(visit(first).written()).name == "labelled-2.jsonl"
    first.write_text(edited := first.read_text().replace("null", '"mine"', 1))
    assert (Path(visit(TEXTS).written()).name, first.read_text()) == ("labelled-2.jsonl", edited)


def test_a_file_that_changes_while_it_is_open_is_not_written_out_with_answers_missing(visit, tmp_path):
    (file := tmp_path / "rows.txt").write_text("\n".join(TEXTS))
    page = visit(file)
    file.write_text("\n".join(TEXTS[1:]))
    assert "has changed. Your answers are kept" in page.refusal("POST", "finish", {"trains": False})


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        ([{"text": text} for text in TEXTS[:3]], ["price", "speed, or lack of it"]),
        ([{"text": text} for text in TEXTS[:3]], ["none", "a; b"]),
        ([{"text": text, "price": None, "speed": None} for text in TEXTS[:3]], ["price", "speed"]),
    ],
)
def test_several_labels_are_read_back_as_they_were_given(visit, tmp_path, rows, names):
    pandas.DataFrame(rows).to_csv(file := tmp_path / "rows.csv", index=False)
    flags = {"label_column": names} if len(rows[0]) > 1 else {}
    page = visit(file, names, True, **flags)
    for row, own in zip(page.find(), [names, names[:1], []], strict=True):
        page.answer(row, *own)
    task = read_task(page.written(), FitOptions(labels=names, multi_label=True, language="en", **flags))
    found = [{name for name, mark in zip(task.labels.names, row, strict=True) if mark} for row in task.train["labels"]]
    assert found == [{*names}, {names[0]}, set()]


@pytest.mark.parametrize("are_paths", [True, False])
def test_the_labelled_file_leads_to_the_same_photos(visit, image_text_model, tmp_path, are_paths):
    rows = photos = [{"image": tiny.photo(colour)} for colour in ("red", "blue")]
    if are_paths:
        rows = write_csv(tmp_path / "shop" / "rows.csv", [["image"], ["0.png"], ["1.png"]])
        for number, row in enumerate(photos):
            row["image"].save(rows.parent / f"{number}.png")
    page = visit(rows, tiny.LABELS, image_backbone=image_text_model)
    for row, name in zip(page.find(), tiny.LABELS, strict=True):
        page.answer(row, name)
    if are_paths:
        page = visit(rows.parent.rename(tmp_path / "moved") / "rows.csv", image_backbone=image_text_model)
    shown = [page.client.get(f"/photos/{row['id']}").content for row in page.find()]
    page = visit(page.written(), folder=tmp_path / "second", image_backbone=image_text_model)
    assert [page.client.get(f"/photos/{row['id']}").content for row in page.find()] == shown
    assert (len({*shown}), page.counts) == (2, dict.fromkeys(tiny.LABELS, 1))


@pytest.mark.parametrize(
    ("header", "reading", "second"),
    [
        (["text", "aspect"], {}, "aspect"),
        (["premise", "hypothesis"], {}, "text_pair"),
        ([], {"no_header": True, "text_column": 1, "pair_column": 2}, "text_pair"),
    ],
)
def test_aspects_and_pairs_are_told_apart_and_reach_training(visit, trainings, tmp_path, header, reading, second):
    rows = [*filter(None, [header]), *(["love the screen, hate the battery", part] for part in ("screen", "battery"))]
    page = visit(write_csv(tmp_path / "rows.csv", rows), tiny.LABELS, **reading)
    for row in page.find():
        page.answer(row, "positive" if row[second] == "screen" else "negative")
    page.ask("POST", "finish", {"trains": True})
    arguments = build_parser().parse_args(["train", *trainings[0], "--language=en"])
    task = read_task(arguments.file, FitOptions.from_keywords(keywords(arguments)))
    assert [(row[second], row["labels"]) for row in task.train] == [("screen", 1), ("battery", 0)]


def test_the_model_is_trained_on_the_users_columns(visit, trainings, cli, backbone, tmp_path):
    rows = [["-Subject", "Body", "photo"], *([row["text"], "hello", "a note"] for row in tiny.rows(8))]
    page = visit(write_csv(tmp_path / "rows.csv", rows), text_column=["-Subject", "Body"], image_column="none")
    for name in ("negative", "positive"):
        page.ask("POST", "labels", {"name": name, "description": f"very {name}"})
    for row in page.find()[:4]:
        page.answer(row, "negative" if "hate" in row["text"] else "positive")
    finished = page.ask("POST", "finish", {"trains": True})["state"]["finished"]
    trained = cli("train", *trainings[0], "--backbone", backbone(), "--epochs", 1)
    assert trained.status == 0, trained.err
    assert "4 labelled, 4 unlabelled" in trained.out
    assert load(finished["model"]).spec.columns == {"text_1": "-Subject", "text": "Body", "label": "label"}


@pytest.mark.parametrize(
    ("ending", "state"), [("pass", "done"), ("exit('error: no')", "failed"), ("import time; time.sleep(60)", "stopped")]
)
@pytest.mark.slow
def test_training_shows_its_progress_and_how_it_ended(tmp_path, monkeypatch, ending, state):
    (package := tmp_path / "hf_fewprompt").mkdir()
    (package / "__init__.py").touch()
    (package / "__main__.py").write_text(f"print('很好\\n\\rTuning:  40%|##  | 2/5\\r', flush=True)\n{ending}", "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    training = finishing.Training([])
    while not training.share or (state != "stopped" and training.state == "running"):
        time.sleep(0.01)
    training.stop()
    assert (training.state, training.step, training.share) == (state, "Tuning", 0.4)
    assert training.lines == ["很好", *["error: no"] * (state == "failed")]


def test_a_project_of_format_1_opens(visit, tmp_path):
    """Never regenerate these files: they stand for projects that users have."""
    shutil.copytree(RELEASED, tmp_path / "project")
    page = visit(tmp_path / "project" / "rows.csv")
    assert read_back(page.written()) == read_back(RELEASED / "expected.csv")
    assert (page.counts, page.state["skipped"]) == ({"payments": 3, "delivery": 2}, 1)
    page.ask("POST", "labels/3/restore")
    assert page.counts == {"payments": 2, "delivery": 2, "refunds": 1}


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("PRAGMA user_version = 2", "has format 2, and this release reads up to 1: upgrade"),
        ("PRAGMA application_id = 0", "is not a labelling project"),
        (None, "file is not a database"),
    ],
)
def test_a_newer_or_foreign_file_is_refused_and_left_as_it_is(cli, tmp_path, script, message):
    folder = shutil.copytree(RELEASED, tmp_path / "project")
    if script:
        with contextlib.closing(sqlite3.connect(folder / FILE_NAME)) as database:
            database.execute(script)
    else:
        (folder / FILE_NAME).write_text("my own notes, which are long enough to be no header")
    before = {file.name: file.read_bytes() for file in folder.iterdir()}
    refused = cli("label", folder / "rows.csv", "--project", folder, "--port", 0)
    assert (refused.status, message in refused.err) == (2, True)
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--text-column", "missing"], "has no 'missing' column"),
        (["--labels", '["one"]'], "from 2 to"),
        (["--device", "abacus"], "cannot be used"),
        (["--port", 70000], "up to 65535"),
    ],
)
def test_a_bad_option_leaves_no_project(cli, tmp_path, options, message):
    port = ["--port", 0] * ("--port" not in options)
    refused = cli("label", RELEASED / "rows.csv", "--project", tmp_path / "project", *options, *port)
    assert (refused.status, message in refused.err, [*tmp_path.iterdir()]) == (2, True, [])


def test_a_project_is_open_in_one_place_at_a_time(tmp_path, sentence_backbone):
    options = {"port": 0, "block": False, "sentence_backbone": sentence_backbone}
    with label(TEXTS, tmp_path, **options) as page, pytest.raises(FewPromptError, match=f"already open at {page.url}"):
        label(TEXTS, tmp_path, **options)
    page.wait()
    assert [file.name for file in tmp_path.iterdir()] == [FILE_NAME]


def test_an_answer_that_cannot_be_written_is_not_confirmed(visit):
    page = visit(TEXTS, tiny.LABELS)
    with page.project.store.writing() as database:
        database.execute("CREATE TRIGGER fault BEFORE INSERT ON answers BEGIN SELECT raise(FAIL, 'disk is full'); END")
    answer = {"rows": [page.next()["id"]], "labels": [1], "picked_as": "chosen"}
    assert "disk is full" in page.refusal("POST", "answers", answer)
    assert page.state["labelled"] == 0


STEPS = st.tuples(st.sampled_from(["give", "give", "skip", "undo", "merge", "restore"]), *[st.integers(0, 3)] * 2)


@settings(max_examples=15)
@given(st.lists(STEPS, min_size=8, max_size=25))
def test_after_any_steps_the_disk_holds_what_a_plain_replay_gives(tmp_path_factory, steps):
    with contextlib.closing(Store(tmp_path_factory.mktemp("project"))) as store:
        with store.writing() as database:
            database.executemany("INSERT INTO rows VALUES (?1, ?1, ?1, NULL, '', 0, '', '', '', 0)", zip(range(4)))
        answers, log, merged = Answers(store, labels := Labels(store)), {}, {}
        ids = [labels.add(name) for name in "abcd"]

        def now(own):
            return now(merged[own]) if own in merged else own

        for step, first, second in steps:
            if step == "give":
                log[answers.give([first], [ids[second]], "chosen")] = first, ids[second]
            elif step == "skip" and first not in dict(log.values()):
                log[answers.give([first], None, "chosen")] = first, None
            elif step == "undo" and log:
                answers.undo(action := [*log][first % len(log)])
                del log[action]
            elif step == "merge" and (own := now(ids[first])) != (into := now(ids[second])):
                labels.merge(own, merged.setdefault(own, into))
            elif step == "restore":
                labels.restore(ids[first])
                merged.pop(ids[first], None)
        expected = {row: now(own) for row, own in dict(log.values()).items() if own}
        for found in (answers, Answers(store, Labels(store))):
            assert {row: found.of(row).labels[0] for row in range(4) if found.of(row)} == expected
            assert sorted(found.tally().by_label.elements()) == sorted(expected.values())


def test_allowing_several_labels_on_the_page_cuts_up_none_of_the_files(visit):
    rows = [{"text": TEXTS[0], "label": "Sci/Tech"}, {"text": TEXTS[1], "label": "World"}]
    visit(rows).ask("PUT", "settings", {"is_multi_label": True})
    page = visit([*rows, {"text": TEXTS[2]}])
    assert (page.counts, page.state["is_multi_label"]) == ({"Sci/Tech": 1, "World": 1}, True)

import errno
import json

import pandas as pd
import pytest
from transformers import AutoModel

from hf_fewprompt.data.outputs import Output
from hf_fewprompt.inference import streaming
from hf_fewprompt.inference.classifier import Classifier
from hf_fewprompt.inference.journal import Journal

from .. import tiny

ROWS = [{"id": f"{n:03}", "text": row["text"]} for n, row in enumerate(tiny.rows(50, seed=2))]


@pytest.fixture
def interrupted(cli, trained, write_jsonl, monkeypatch):
    """Runs a job in chunks of 8 rows until the disk fills in the fourth. Returns its arguments."""
    monkeypatch.setattr(streaming, "CHUNK_ROWS", 8)

    def run(output):
        arguments, append = ("predict", trained, write_jsonl(ROWS), "--output", output), Journal.append

        def fill_up(journal, scores):
            if len(journal.path.read_text().splitlines()) == 4:
                with journal.path.open("a") as file:
                    file.write("[[[0.5,")
                raise OSError(errno.ENOSPC, "No space left on device")
            append(journal, scores)

        with monkeypatch.context() as patch:
            patch.setattr(Journal, "append", fill_up)
            result = cli(*arguments)
        assert (result.status, "No space left" in result.err) == (2, True)
        return arguments

    return run


def test_rows_come_back_in_order_with_the_models_scores(cli, trained, write_jsonl, monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK_ROWS", 16)
    found = cli("predict", trained, write_jsonl(ROWS), "--batch-size", 5, "--precision", "fp32").rows()
    expected = AutoModel.from_pretrained(trained).predict_proba(ROWS, precision="fp32")
    assert [{"id": row["id"], "text": row["text"]} for row in found] == ROWS
    for row, scores in zip(found, expected, strict=True):
        assert row["scores"] == pytest.approx(dict(zip(tiny.LABELS, scores, strict=True)), abs=1e-4)
        assert row["confidence"] == row["scores"][row["prediction"]] == max(row["scores"].values())


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".xlsx", ".parquet"])
def test_resume_finishes_the_job_and_repeats_no_work(cli, interrupted, tmp_path, monkeypatch, suffix):
    arguments, scored, score = interrupted(tmp_path / f"out{suffix}"), [], Classifier.score
    monkeypatch.setattr(
        Classifier, "score", lambda self, rows, *more: scored.append(len(rows.texts)) or score(self, rows, *more)
    )
    assert cli(*arguments, "--resume").status == 0
    assert sum(scored) == len({row["text"] for row in ROWS} - {row["text"] for row in ROWS[: 3 * 8]})
    cli(*arguments[:-1], tmp_path / f"whole{suffix}")
    read = {
        ".jsonl": lambda file: pd.read_json(file, lines=True),
        ".csv": pd.read_csv,
        ".xlsx": pd.read_excel,
        ".parquet": pd.read_parquet,
    }
    pd.testing.assert_frame_equal(read[suffix](tmp_path / f"out{suffix}"), read[suffix](tmp_path / f"whole{suffix}"))
    assert {file.name for file in tmp_path.iterdir()} == {"rows.jsonl", f"out{suffix}", f"whole{suffix}"}


def test_resume_refuses_another_model_or_input(cli, interrupted, mixed_folder, write_jsonl, tmp_path):
    command, model, *rest = interrupted(tmp_path / "out.jsonl")
    progress = (tmp_path / "out.jsonl.progress").read_bytes()
    assert "the options changed" in cli(command, model, *rest, "--resume", "--precision", "fp32").err
    assert "the options changed" in cli(command, model, *rest, "--resume", "--effort", "low").err
    assert "the model changed" in cli(command, mixed_folder, *rest, "--resume").err
    write_jsonl([*ROWS[:-1], {"id": "049", "text": "other"}])
    assert "the input changed" in cli(command, model, *rest, "--resume").err
    assert (tmp_path / "out.jsonl.progress").read_bytes() == progress
    assert cli(command, model, *rest).status == 0
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 50


@pytest.mark.parametrize(
    "damage",
    [
        lambda lines: [*lines[:2], lines[1], *lines[2:]],
        lambda lines: [lines[0], lines[2], lines[1]],
        lambda lines: [lines[0], lines[1].replace(b'], "', b'], "AAAA', 1), *lines[2:]],
        lambda lines: [*lines[:2], b"\0\xff\n", *lines[2:]],
        lambda lines: [lines[0][:30] + b"\n", *lines[1:]],
        lambda lines: [b"[]\n"],
    ],
    ids=["doubled", "swapped", "changed", "junk", "no job", "no journal"],
)
def test_a_damaged_journal_is_never_replayed(cli, interrupted, tmp_path, damage):
    arguments, journal = interrupted(tmp_path / "out.jsonl"), tmp_path / "out.jsonl.progress"
    journal.write_bytes(b"".join(damage(journal.read_bytes().splitlines(keepends=True))))
    result = cli(*arguments, "--resume")
    assert (result.status, "damaged" in result.err) == (0, True)
    assert (tmp_path / "out.jsonl").read_text() == cli(*arguments[:3]).out


def test_a_file_with_the_journals_name_is_not_destroyed(cli, trained, write_jsonl, tmp_path):
    (tmp_path / "out.csv.progress").write_text("my notes")
    assert cli("predict", trained, write_jsonl(ROWS), "--output", tmp_path / "out.csv").status == 0
    assert (tmp_path / "out.csv.progress.1").read_text() == "my notes"


def test_a_second_job_on_one_output_is_refused(cli, interrupted, tmp_path):
    arguments, journal = interrupted(tmp_path / "out.csv"), tmp_path / "out.csv.progress"
    before = journal.read_bytes()
    with Output(tmp_path / "out.csv").locked():
        result = cli(*arguments, "--resume", "--overwrite")
    assert (result.status, "Another job" in result.err, journal.read_bytes()) == (2, True, before)


@pytest.mark.parametrize("command", ["predict", "suggest"])
@pytest.mark.parametrize("name", ["labels.csv", "config.json"])
def test_only_an_earlier_output_is_replaced_unasked(cli, trained, write_jsonl, tmp_path, command, name):
    output = tmp_path / name
    output.write_text("mine")
    arguments = (command, trained, write_jsonl(ROWS), "--output", output)
    for resume in ([], ["--resume"] * (command == "predict")):
        result = cli(*arguments, *resume)
        assert (result.status, "--overwrite" in result.err, output.read_text()) == (2, True, "mine")
    assert [cli(*arguments, "--overwrite").status, cli(*arguments).status] == [0, 0]
    assert "mine" not in output.read_text()


def test_aspects_and_photos_that_the_model_cannot_read_are_named(cli, trained, write_jsonl):
    file = write_jsonl([{"text": "love the food, hate the film", "aspect": aspect} for aspect in ("food", "film")])
    refused = cli("predict", trained, file)
    assert (refused.status, "without aspects" in refused.err) == (2, True)
    assert len(cli("predict", trained, file, "--aspect-column", "none").rows()) == 2
    file = write_jsonl([{"text": "love it", "photo": "a.png"}])
    assert "'photo' column is left out" in cli("predict", trained, file).err
    assert cli("predict", trained, file, "--image-column", "photo").status == 2


def test_the_input_is_never_overwritten(cli, trained, write_jsonl, tmp_path):
    file = write_jsonl(ROWS)
    before = file.read_bytes()
    (tmp_path / "link.jsonl").symlink_to(file)
    for output in (file, tmp_path / "link.jsonl"):
        assert "is the input file" in cli("predict", trained, file, "--output", output, "--overwrite").err
    assert file.read_bytes() == before


@pytest.mark.slow
def test_two_processes_write_what_one_writes(cli, trained, write_jsonl, two_processes):
    arguments = ("predict", trained, write_jsonl(ROWS * 45), "--device", "cpu")
    assert two_processes("-m", "hf_fewprompt", *arguments).stdout == cli(*arguments).out


def test_blank_texts_and_bad_photos_keep_their_rows_with_a_warning(cli, mixed_folder, write_jsonl, tmp_path):
    (tmp_path / "broken.jpg").write_text("junk")
    (tmp_path / "huge.pgm").write_text("P5 20000 20000 255\n")
    images = ["", "lost.jpg", "broken.jpg", "huge.pgm", "http://127.0.0.1/a.jpg"]
    file = write_jsonl([*({"text": "love it", "image": image} for image in images), {"text": " ", "image": None}])
    result = cli("predict", mixed_folder, file, "--precision", "fp32")
    plain, *damaged, blank = result.rows()
    assert "warning" not in plain
    for row, cause in zip(damaged, ("missing", "corrupt", "limit", "not fetched"), strict=True):
        assert cause in row["warning"]
        assert row["scores"] == pytest.approx(plain["scores"], abs=1e-5)
    assert (blank["prediction"], blank["warning"]) == (None, "the text is blank")
    assert "5 row(s) have a warning" in result.err


def test_a_users_column_with_one_of_our_names_is_kept(cli, trained, write_jsonl):
    (row,) = cli(
        "predict", trained, write_jsonl([{"text": "film love love", "prediction": "mine", "scores": [1]}])
    ).rows()
    assert (row["prediction"], row["scores"], row["fewprompt_prediction"]) == ("mine", [1], "positive")


def test_aspects_under_another_name_are_not_silently_ignored(cli, quick_fit, write_jsonl, tmp_path):
    quick_fit([{**row, "aspect": "food"} for row in tiny.rows(4)], epochs=0, output_dir=tmp_path / "model")
    file = write_jsonl([{"text": "love it", "entity": "food"}])
    assert "--aspect-column" in cli("predict", tmp_path / "model", file).err
    judged, whole = (
        cli("predict", tmp_path / "model", file, "--aspect-column", name).rows()[0] for name in ("entity", "none")
    )
    assert json.dumps(judged["scores"]) != json.dumps(whole["scores"])

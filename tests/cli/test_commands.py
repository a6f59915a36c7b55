import inspect
import json

import pandas as pd
import pytest
from PIL import Image
from safetensors import SafetensorError

import hf_fewprompt
from hf_fewprompt.cli.main import COMMANDS, build_parser
from hf_fewprompt.model import backbones

from .. import tiny


def test_train_evaluate_and_predict_remember_the_users_columns(cli, backbone, tmp_path):
    frame = pd.DataFrame(tiny.rows(32, [2, 1])).set_axis(["Said", "Stars"], axis=1)
    frame.to_csv(tmp_path / "rows.csv", sep=";", index=False)
    (tmp_path / "model").mkdir()
    mine = {tmp_path / "model" / name: "mine" for name in ("notes.txt", "README.md")}
    for file, content in mine.items():
        file.write_text(content)
    options = [
        "--backbone",
        backbone(),
        "--epochs",
        10,
        "--learning-rate",
        3e-3,
        "--text-column",
        "said",
        "--label-column",
        "Stars",
    ]
    trained = cli("train", tmp_path / "rows.csv", "--output-dir", tmp_path / "model", *options)
    assert all(
        part in trained.out for part in ("Template", "text: Said", "1 (positive), 2 (negative)", "fewprompt predict")
    )
    assert {file: file.read_text() for file in mine} == mine

    predictions = [row["prediction"] for row in cli("predict", tmp_path / "model", tmp_path / "rows.csv").rows()]
    (scores,) = cli("evaluate", tmp_path / "model", tmp_path / "rows.csv", "--json").rows()
    assert scores["accuracy"] == (frame.Stars.astype(str) == predictions).mean() >= 0.9
    assert 0 <= scores["calibration_error"] <= 1


def test_evaluate_shows_classes_intervals_mistakes_and_plots(cli, trained, write_jsonl, tmp_path):
    rows = [*tiny.rows(10), {"text": "film love love \x1b[2J", "label": "Negative"}, {"text": "a", "label": ""}]
    result = cli("evaluate", trained, write_jsonl(rows), "--plots", tmp_path / "plots")
    assert all(
        part in result.out for part in ("Precision", "95% intervals", "Most confident mistakes", "film love love")
    )
    assert "\x1b" not in result.out
    assert "left out 1 row(s) with no label" in result.err
    for name in ("confusion_matrix.png", "calibration.png"):
        with Image.open(tmp_path / "plots" / name) as picture:
            assert picture.width > 300


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (tiny.rows(), ["--template", "{text} is good"], "no {mask}"),
        (tiny.rows(), ["--template", "{text} {mask} {title}"], "unknown slot"),
        (tiny.rows(), ["--template", "{text} {mask} {aspect}"], "no 'aspect' column"),
        (tiny.rows(), ["--text-column", "body"], "no 'body' column"),
        ([], [], "is empty"),
        (tiny.rows(4, ["positive"]), [], "only one label, 'positive'"),
        (tiny.rows(), ["--eval-file", "other.jsonl"], "row 1: the label 'mixed' was not seen in training"),
        (tiny.rows(), ["--backbone", "no/such-model"], "'no/such-model' is neither a folder"),
        (tiny.rows(), ["--start-from", "nowhere"], "'nowhere'"),
        (tiny.rows(), ["--label-words", "{positive}"], "not a JSON object"),
        (tiny.rows(), ["--label-map", '{"7": "positive"}'], "label_map names '7'"),
        (tiny.rows(), ["--epochs", "-1"], "epochs must be 0 or more"),
        (tiny.rows(), ["--device", "abacus"], "'abacus' cannot be used"),
        (tiny.rows(), ["--output-dir", "other.jsonl"], "is a file"),
        (tiny.rows(), ["--output-dir", "."], "would overwrite 'config.json'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_one_line_before_any_long_work(
    cli, backbone, write_jsonl, tmp_path, monkeypatch, rows, options, cause
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(backbones.Backbone, "load", None)
    write_jsonl([{"text": "a", "label": "mixed"}], "other.jsonl")
    (tmp_path / "config.json").write_text(json.dumps({"mine": True}))
    file = write_jsonl(rows)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    given = {"--output-dir": "model", "--backbone": backbone()} | dict([options] if options else [])
    result = cli("train", file, *(part for option in given.items() for part in option))
    assert (result.status, result.out, len(result.err.splitlines())) == (2, "", 1)
    assert cause in result.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_plots_replace_only_earlier_plots(cli, trained, write_jsonl, tmp_path):
    (tmp_path / "calibration.png").write_text("mine")
    arguments = ("evaluate", trained, write_jsonl(tiny.rows(4)), "--plots", tmp_path)
    assert ("--overwrite" in cli(*arguments).err, (tmp_path / "calibration.png").read_text()) == (True, "mine")
    assert [cli(*arguments, "--overwrite").status, cli(*arguments).status] == [0, 0]


def test_train_takes_a_sheet_with_no_header(cli, backbone, tmp_path):
    with pd.ExcelWriter(tmp_path / "rows.xlsx") as book:
        for name, count in (("Old", 4), ("New", 6)):
            pd.DataFrame(tiny.rows(count)).to_excel(book, sheet_name=name, index=False, header=False)
    reading = [tmp_path / "rows.xlsx", "--sheet", "New", "--no-header"]
    options = ["--text-column", 1, "--label-column", 2, "--backbone", backbone(), "--epochs", 0]
    assert "6 labelled" in cli("train", *reading, *options, "--output-dir", tmp_path / "model").out
    assert len(cli("predict", tmp_path / "model", *reading).rows()) == 6


def test_a_full_disk_is_one_line_whichever_library_meets_it(cli, monkeypatch):
    def fill_up(arguments):
        raise SafetensorError("Error while serializing: I/O error: No space left on device (os error 28)")

    monkeypatch.setattr("hf_fewprompt.cli.train.run", fill_up)
    result = cli("train", "rows.csv", "--output-dir", "model")
    assert (result.status, len(result.err.splitlines()), "No space left" in result.err) == (2, 1, True)


@pytest.mark.parametrize(
    "repeated",
    [
        ["--output-dir", "other"],
        ["--aspect-column", "a", "--aspect-column", "b"],
        ["--seed=1", "--see", "2"],
        ["--multi-label", "--no-multi-label"],
        ["--no-header", "--no-header"],
    ],
)
def test_a_repeated_option_is_refused(cli, repeated):
    result = cli("train", "rows.csv", "--output-dir", "model", *repeated)
    assert (result.status, "may be given only once" in result.err) == (2, True)


def test_each_label_may_have_a_column_of_its_own(cli, backbone, write_jsonl, tmp_path):
    rows = [{"text": row["text"], "Cost": n % 2, "Speed": n % 3 % 2} for n, row in enumerate(tiny.rows(12))]
    file, model, columns = write_jsonl(rows), tmp_path / "model", ["--label-column", "Cost", "--label-column", "Speed"]
    trained = cli("train", file, "--output-dir", model, "--backbone", backbone(), "--keep-quotes", *columns)
    assert (trained.status, json.loads((model / "config.json").read_text())["keep_quotes"]) == (0, True)
    (scores,) = cli("evaluate", model, file, "--json", *columns).rows()
    assert {label: counts["rows"] for label, counts in scores["classes"].items()} == {"Cost": 6, "Speed": 4}
    suggested = cli("suggest", model, write_jsonl([{"text": "hello"}], "new.jsonl"), "--include", file).rows()
    assert {*suggested[-1].pop("guess").split("; ")} <= {"Cost", "Speed", "none"}
    assert suggested == [*rows, {"text": "hello", "Cost": "", "Speed": "", "picked_as": "close call"}]


def test_each_option_is_a_parameter_of_its_function():
    commands = build_parser()._subparsers._group_actions[0].choices
    for name in ("predict", "evaluate", "discover", "suggest", "audit", "export", "distill", "serve"):
        function = getattr(hf_fewprompt, "classify_file" if name == "predict" else name)
        options = {action.dest for action in commands[name]._actions} - {"help", "file", "json"}
        assert options == inspect.signature(function).parameters.keys() - {"rows", "progress", "block"}


def test_a_folder_with_no_model_is_named(cli, write_jsonl, tmp_path):
    result = cli("predict", tmp_path, write_jsonl(tiny.rows()))
    assert (result.status, "holds no model" in result.err) == (2, True)


def test_help_imports_no_heavy_library(python):
    imported = python("-X", "importtime", "-m", "hf_fewprompt", "train", "--help").stderr
    assert not {line.split("|")[-1].strip() for line in imported.splitlines()} & {
        "torch",
        "transformers",
        "numpy",
        "datasets",
    }


def test_every_option_is_explained():
    commands = build_parser()._subparsers._group_actions[0].choices
    assert len(commands) == len(COMMANDS)
    assert all(action.help for parser in commands.values() for action in parser._actions)
    assert all(parser.format_help() for parser in commands.values())

"""On a real local Spark with two workers. What `predict` writes to Parquet is the reference."""

import doctest
import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import hf_fewprompt
from hf_fewprompt import FewPromptError, FewPromptModel
from hf_fewprompt.data.table import MAX_CELL_CHARACTERS
from hf_fewprompt.inference.streaming import CHUNK_ROWS

from .. import tiny
from ..conftest import ROOT
from ..test_golden import CHECKPOINTS, GOLDEN, differences

slow = pytest.mark.slow
SAVED = CHECKPOINTS / "format_3"
EXPORT, PHOTO_EXPORT = SAVED / "onnx", SAVED / "onnx_photos"
PHOTOS = [CHECKPOINTS / "golden" / name for name in ("red.png", "blue.png")]


def java_version():
    java = Path(os.environ["JAVA_HOME"], "bin", "java") if os.environ.get("JAVA_HOME") else "java"
    try:
        said = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    except OSError:
        return 0
    return int(found[1]) if (found := re.search(r'version "(\d+)', said)) else 0


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    if java_version() < 17:
        pytest.skip("Spark needs Java 17 or later, on the PATH or in JAVA_HOME.")
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",  # For a JVM with a short life.
        "spark.sql.execution.arrow.maxRecordsPerBatch": 300,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("spark"))
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("PYTHONPATH", str(ROOT), os.pathsep)
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.delenv("RAYON_NUM_THREADS", raising=False)
        session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    yield session
    session.stop()


@pytest.fixture
def frame_of(spark, tmp_path_factory):
    """The rows, each with an id, as a Parquet file and as a frame."""

    def make(rows):
        file = tmp_path_factory.mktemp("rows") / "rows.parquet"
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([{"id": n} | row for n, row in enumerate(rows)]), file)
        return file, spark.read.parquet(str(file))

    return make


@pytest.fixture
def as_predict(spark, frame_of, tmp_path):
    """Requires `predict`'s columns, types and values, and gives the rows."""

    def check(model, rows, partitions=2, tolerance=1e-4, **options):
        (file, frame), output = frame_of(rows), tmp_path / "predicted.parquet"
        answers = hf_fewprompt.spark.classify(frame.repartition(partitions) if partitions else frame, model, **options)
        hf_fewprompt.classify_file(model, file, output, **options)
        assert answers.dtypes == spark.read.parquet(str(output)).dtypes
        found, expected = rows_of(answers), pyarrow.parquet.read_table(output).to_pylist()
        assert not list(differences(found, expected, tolerance, "rows"))
        return found

    return check


def rows_of(frame):
    return sorted((row.asDict(recursive=True) for row in frame.collect()), key=lambda row: row["id"])


def golden_rows(kind):
    folder = CHECKPOINTS / "golden"
    return [row | ({"image": str(folder / row["image"])} if row.get("image") else {}) for row in GOLDEN[kind]["rows"]]


def saved(kind, tmp_path):
    """A copy whose backbones' paths hold from any working directory."""
    folder = shutil.copytree(SAVED / kind, tmp_path / kind)
    for file in folder.rglob("config.json"):
        config = json.loads(file.read_bytes())
        for source in (source for name, source in config.items() if name.endswith("backbone") and source):
            source["name"] = str(SAVED / source["name"])
        file.write_text(json.dumps(config))
    return folder


def test_two_workers_each_load_an_export_once_without_torch_and_answer_as_predict(
    spark, as_predict, monkeypatch, tmp_path
):
    log, kind = tmp_path / "log", type(spark.range(1))
    map_in_arrow = kind.mapInArrow

    def watching(frame, function, schema):
        def task(batches):
            import onnxruntime

            def note(event):
                with log.open("a") as lines:
                    lines.write(f"{event} {os.getpid()}\n")

            usual = onnxruntime.InferenceSession
            onnxruntime.InferenceSession = lambda *given, **named: note("load") or usual(*given, **named)
            yield from function(batches)
            onnxruntime.InferenceSession = usual
            assert "torch" not in sys.modules
            assert os.environ["OMP_NUM_THREADS"] == os.environ["RAYON_NUM_THREADS"] == "1"
            note("task")

        return map_in_arrow(frame, task, schema)

    monkeypatch.setattr(kind, "mapInArrow", watching)
    for _ in range(2):
        as_predict(EXPORT, [*golden_rows("onnx"), {"text": None}], partitions=4)
    events = Counter(tuple(line.split()) for line in log.read_text().splitlines())
    workers = {pid for _, pid in events}
    assert [events["load", pid] for pid in workers] == [1, 1]
    assert sum(events["task", pid] for pid in workers) == 8


@slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("two_readers", {"none_label": "stray", "explain": True}),
        ("two_readers", {"effort": "low"}),
        ("titles", {}),
        ("titles", {"none_label": 0}),
        ("several_labels", {"none_label": "stray"}),
        ("pairs", {}),
        ("aspects", {}),
        ("finder", {}),
        ("photo_reader", {}),
        ("chain", {}),
        ("chain_onnx", {"explain": True}),
    ],
    ids=str,
)
def test_every_kind_of_model_answers_as_predict(kind, options, as_predict, tmp_path):
    found = as_predict(saved(kind, tmp_path), golden_rows(kind), precision="fp32", **options)
    assert any(row.get("scores") or row.get("aspects") for row in found)


@slow
def test_ratings_become_text_beside_a_none_label_that_is_text(as_predict, tmp_path):
    found = as_predict(saved("titles", tmp_path), golden_rows("titles"), precision="fp32", none_label="stray")
    assert {row["prediction"] for row in found} == {"1", "2", "5", "stray", None}


@slow
def test_in_int8_a_partition_gets_exactly_the_scores_of_a_file_of_its_rows(as_predict):
    rows = [{"text": f"{row['text']} {n % 1100}"} for n, row in enumerate(tiny.rows(CHUNK_ROWS + 200))]
    as_predict(SAVED / "onnx_int8", rows, partitions=None, tolerance=0)


@slow
def test_photos_are_paths_bytes_or_structs_and_a_bad_one_gets_a_warning(as_predict, frame_of, monkeypatch):
    red, blue = (photo.read_bytes() for photo in PHOTOS)
    kinds = [
        [*map(str, PHOTOS), "/missing.png", None],
        [red, blue, b"no photo", None],
        [{"bytes": red, "path": None}, {"bytes": None, "path": str(PHOTOS[1])}, {"bytes": b"x", "path": ""}, None],
    ]
    tables = [[{"text": "the film", "image": cell} for cell in cells] for cells in kinds]
    found = [as_predict(PHOTO_EXPORT, rows, effort="high") for rows in tables]
    for rows in found:
        assert [row["scores"] for row in rows] == [pytest.approx(row["scores"], abs=1e-4) for row in found[0]]
        assert [("image" in (row["warning"] or "")) for row in rows] == [False, False, True, False]
    assert found[0][0]["scores"] != pytest.approx(found[0][1]["scores"], abs=1e-3)
    monkeypatch.chdir(PHOTOS[0].parent)
    _, relative = frame_of([{"text": "the film", "image": "red.png"}])
    (row,) = rows_of(hf_fewprompt.spark.classify(relative, PHOTO_EXPORT, effort="high"))
    assert row["scores"] == pytest.approx(found[0][0]["scores"], abs=1e-4)


@slow
def test_columns_are_found_and_named_as_by_predict(as_predict):
    rows = [{"Review Text": "love it", "a.b`c": "hate it", "Prediction": 1, "scores": "mine"}]
    (usual,), (named,) = as_predict(EXPORT, rows), as_predict(EXPORT, rows, text_column="a.b`c")
    assert list(usual)[5:] == ["fewprompt_prediction", "confidence", "fewprompt_scores", "warning"]
    assert usual["fewprompt_scores"] != named["fewprompt_scores"]


@slow
def test_every_column_keeps_its_name_its_type_and_its_values(spark):
    from pyspark.sql.functions import col

    cells = """'love it', CAST(1.5 AS decimal(9, 2)), CAST(0.1 AS float), DATE'2020-02-29', X'00ff', NULL,
        TIMESTAMP'2020-01-01 01:02:03.000004', INTERVAL 3 DAYS, map('a', array(1, NULL)), named_struct('x.y', 1Y),
        'b'"""
    frame = spark.sql(f"SELECT {cells} FROM range(3)").toDF("text", *"aab", "`", "", "x y", "_0", "é.", "id", "text")
    frame = frame.select("*", col("b").alias("noted", metadata={"comment": "kept"}))
    answers = hf_fewprompt.spark.classify(frame, EXPORT, text_column=1)
    assert answers.schema.fields[:-4] == frame.schema.fields
    assert [tuple(row)[:-4] for row in answers.collect()] == list(map(tuple, frame.collect()))


@slow
def test_an_empty_frame_and_empty_partitions(as_predict, frame_of):
    rows = [{"text": "love it"}]
    (row,) = as_predict(EXPORT, rows, partitions=3)
    empty = hf_fewprompt.spark.classify(frame_of(rows)[1].where("id > 0"), EXPORT)
    assert (empty.columns, empty.collect()) == (list(row), [])


@slow
def test_a_row_that_cannot_be_read_gets_a_warning_and_fails_no_other(spark):
    cells = f"(0, 'love it'), (1, repeat('a', {MAX_CELL_CHARACTERS + 1})), (2, CAST(X'6c6f766520ff' AS string))"
    frame = spark.sql(f"SELECT * FROM VALUES {cells} AS rows(id, text)").coalesce(1)
    good, long, broken = rows_of(hf_fewprompt.spark.classify(frame, EXPORT).drop("text"))
    expected = hf_fewprompt.load(EXPORT).classify(["love it", "love \ufffd"])
    assert [good["scores"], broken["scores"]] == [pytest.approx(answer["scores"], abs=1e-4) for answer in expected]
    assert (long["prediction"], long["warning"]) == (None, "a cell is past the limit of 1,000,000 characters")
    as_bytes = frame.where("id != 1").selectExpr("id", "CAST(text AS binary) AS text")
    again, broken = rows_of(hf_fewprompt.spark.classify(as_bytes, EXPORT))
    assert again["scores"] == pytest.approx(good["scores"], abs=1e-4)
    assert (broken["prediction"], broken["warning"]) == (None, "the text is bytes that are not UTF-8; decode it first")


@slow
def test_rows_for_review_are_those_of_predict(trained, as_predict, frame_of):
    def noisy(count, seed):
        doubtful = [{"text": "the film love hate", "label": label} for label in tiny.LABELS] * (count // 4)
        return tiny.rows(count, seed=seed) + doubtful

    options, rows, checked = {"min_accuracy": 0.9, "precision": "fp32"}, noisy(60, 1), noisy(100, 2)
    marks = [row["review"] for row in as_predict(trained, rows, checked=checked, **options)]
    assert {*marks} == {True, False}
    frame, checked_frame = frame_of(rows)[1], frame_of(checked)[1]
    answers = hf_fewprompt.spark.classify(frame, trained, checked=checked_frame, **options)
    assert [row["review"] for row in rows_of(answers)] == marks
    with pytest.raises(FewPromptError, match="not drawn at random"):
        hf_fewprompt.spark.classify(frame.where("id >= 60"), trained, checked=checked, **options)


@slow
def test_each_frame_gets_the_model_that_was_in_the_folder_when_it_was_made(frame_of, tmp_path):
    rows, folder = golden_rows("onnx"), tmp_path / "model"
    frame, answers, expected = frame_of(rows)[1].repartition(2), [], []
    for kind in ("onnx", "chain_onnx"):
        shutil.copytree(SAVED / kind, folder)
        answers.append(hf_fewprompt.spark.classify(frame, folder))
        expected.append([answer["confidence"] for answer in hf_fewprompt.load(folder).classify(rows)])
        shutil.rmtree(folder)  # So the workers cannot be reading the driver's folder.
    assert expected[0] != pytest.approx(expected[1], abs=1e-2)
    for answered, confidences in zip(answers, expected, strict=True):
        assert [row["confidence"] for row in rows_of(answered)] == pytest.approx(confidences, abs=1e-4)


@slow
def test_a_model_may_be_in_memory_loaded_already_or_on_a_hub_that_only_the_driver_reaches(as_predict, hub, tmp_path):
    rows, folder = golden_rows("two_readers"), saved("two_readers", tmp_path)
    model = FewPromptModel.from_pretrained(folder)
    before = as_predict(model, rows, precision="fp32")
    assert as_predict(hf_fewprompt.load(tiny.perturb(model), precision="fp32"), rows) != before
    assert as_predict(hf_fewprompt.load(folder, precision="fp32", effort="low"), rows) != before
    hub.upload("someone/export", EXPORT)
    as_predict("someone/export", rows)


@slow
def test_a_stream(spark, frame_of, tmp_path):
    file, frame = frame_of(golden_rows("onnx"))
    stream = spark.readStream.schema(frame.schema).parquet(str(file.parent))
    with pytest.raises(FewPromptError, match="cannot be a stream"):
        hf_fewprompt.spark.classify(stream, EXPORT, checked=tiny.rows(), min_accuracy=0.9)
    writer = hf_fewprompt.spark.classify(stream, EXPORT).writeStream.format("memory").queryName("streamed")
    writer.option("checkpointLocation", str(tmp_path / "log")).trigger(availableNow=True).start().awaitTermination()
    assert rows_of(spark.table("streamed")) == rows_of(hf_fewprompt.spark.classify(frame, EXPORT))


@slow
@pytest.mark.parametrize(
    ("cells", "model", "options", "problem"),
    [
        ("'a' AS words", "onnx", {}, "has no 'text' column; its columns are 'words'"),
        ("'a' AS text", "onnx", {"text_column": "body"}, "has no 'body' column"),
        ("'a' AS text, 'b' AS text", "onnx", {}, "could be any of"),
        ("array('a') AS text", "onnx", {}, "'text' column is array<string>"),
        ("'a' AS text", "pairs", {}, "has no 'text_pair' column"),
        ("'a' AS text, 'b' AS photo", "onnx", {"image_column": "photo"}, "trained without photos"),
        ("'a' AS text, string(id) AS aspect", "onnx", {}, "asks about the aspects"),
        ("'a' AS text, named_struct('data', X'00') AS image", "onnx_photos", {}, "a photo must be a path"),
        ("'a' AS text", "onnx", {"device": "cuda"}, "device must be one of"),
        ("'a' AS text", "onnx", {"effort": "most"}, "effort must be one of"),
        ("'a' AS text", "onnx", {"min_accuracy": 0.9}, "need each other"),
        ("'a' AS text", "finder", {"explain": True}, "does not support 'explain'"),
        ("'a' AS text", "backbone", {}, "holds no model"),
    ],
)
def test_bad_columns_and_options_are_refused_before_any_action(cells, model, options, problem, spark):
    with pytest.raises(FewPromptError, match=problem):
        hf_fewprompt.spark.classify(spark.sql(f"SELECT {cells} FROM range(2)"), SAVED / model, **options)


@slow
def test_no_row_is_read_unless_a_column_is_in_doubt(spark, caplog):
    hf_fewprompt.spark.classify(spark.sql("SELECT string(raise_error('read')) AS text FROM range(1)"), EXPORT)
    assert not caplog.text
    hf_fewprompt.spark.classify(spark.sql("SELECT 'a' AS text, X'00' AS image"), EXPORT)
    assert "the 'image' column is left out" in caplog.text


@slow
def test_the_manual_and_the_docstring_run(spark, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples" / "data", tmp_path / "examples" / "data")
    shutil.copytree(EXPORT, tmp_path / "out" / "reviews")
    # The session was started elsewhere, and the JVM keeps its working directory.
    jvm_folder = Path(spark.sparkContext._jvm.System.getProperty("user.dir"))
    for name in ("examples", "out"):
        (jvm_folder / name).symlink_to(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    (snippet,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs" / "spark.md").read_text(), re.DOTALL)
    exec(snippet, {})
    assert pyarrow.parquet.read_table("out/answers").num_rows == 16
    assert doctest.testmod(hf_fewprompt.spark) == (0, 6)


def test_rows_that_are_no_spark_frame_are_refused():
    from hf_fewprompt.spark import classify

    with pytest.raises(FewPromptError, match="must be a Spark DataFrame"):
        classify(["love it"], EXPORT)


def test_without_pyspark_the_error_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "hf_fewprompt.spark", raising=False)
    monkeypatch.delitem(vars(hf_fewprompt), "spark", raising=False)
    monkeypatch.setitem(sys.modules, "pyspark.sql", None)
    with pytest.raises(ImportError, match="`spark` extra"):
        hf_fewprompt.spark.classify(None, EXPORT)

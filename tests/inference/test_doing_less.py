"""Large files: nothing is parsed or scored twice, a mistake needs no heavy import, and the wait is foretold."""

import itertools
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_fewprompt import FewPromptModel, load
from hf_fewprompt.data import json_files, table
from hf_fewprompt.inference import forecast, repeats, streaming
from hf_fewprompt.model import predictor
from hf_fewprompt.model.encoding import Limits, batches_by_length
from hf_fewprompt.model.predictor import Scores
from hf_fewprompt.model.problem import SINGLE_LABEL

from .. import tiny


@given(st.lists(st.lists(st.integers(0, 6), min_size=1, max_size=8), max_size=8), st.integers(1, 7))
def test_repeats_get_the_first_copys_scores_whatever_is_forgotten(chunks, capacity):
    memory, scored = repeats.Repeats(["text"], ["a"]), []
    memory.capacity = capacity
    for chunk, plan in zip(chunks, [memory.plan([(0, {"text": n}) for n in chunk]) for chunk in chunks], strict=True):
        scored += (fresh := [row["text"] for _, row in plan.fresh])
        odd = {row: "odd" for row, n in enumerate(fresh) if n % 2}
        found = plan.complete(Scores(SINGLE_LABEL, np.array(fresh)[:, None], odd, {"own": fresh}))
        assert found.logits[:, 0].tolist() == found.details["own"] == chunk
        assert list(found.warnings) == [row for row, n in enumerate(chunk) if n % 2]
    assert capacity < 7 or len(scored) == len(set(scored))


def test_predict_scores_copies_once_across_blocks(trained, monkeypatch):
    monkeypatch.setattr(predictor, "BLOCK_ROWS", 2)
    model, sizes = FewPromptModel.from_pretrained(trained, max_text_length=20), []
    model.prompt.register_forward_hook(lambda module, inputs, reading: sizes.append(len(reading.scores)))
    texts = ["film love love", "film hate hate", " film love love", "film love love " * 9] * 5
    with pytest.warns(UserWarning, match="At index 3, the text is cut"):
        assert model.predict(texts, precision="fp32") == ["positive", "negative", "positive", "positive"] * 5
    assert sum(sizes) == 3


@given(
    st.lists(st.integers(1, 5000), max_size=60),
    st.sampled_from(["cpu", "onnx", "cuda"]),
    st.none() | st.integers(1, 40),
)
def test_batches_hold_every_row_within_the_limits(lengths, device, size):
    limits = Limits.of(size, device)
    batches = list(batches_by_length(lengths, limits))
    assert sorted(itertools.chain(*batches)) == list(range(len(lengths)))
    for rows in batches:
        assert len(rows) <= (size or len(rows))
        assert len(rows) == 1 or len(rows) * max(lengths[row] for row in rows) <= limits.tokens


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_a_file_is_parsed_once(cli, trained, write_jsonl, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(table, "BYTES_KEPT_IN_MEMORY", 100)
    parsed, parse = [], json_files._parse
    monkeypatch.setattr(json_files, "_parse", lambda *given: parsed.append(given[2]) or parse(*given))
    file = write_jsonl([{**row, "photo": None} for row in tiny.rows(600)])
    assert cli("predict", trained, file, "--output", tmp_path / f"out{suffix}").status == 0
    assert parsed == list(range(1, 601))


def test_a_wrong_file_column_or_option_is_refused_before_any_heavy_import(trained, write_jsonl, python):
    code = """
import sys
sys.argv[0] = "fewprompt"
from hf_fewprompt.cli.main import main
model, file, out = sys.argv[1], sys.argv[2], ["--output-dir", "out"]
for command in (["predict", model], ["evaluate", model], ["suggest", model], ["distill", model, *out], ["train", *out]):
    assert main([*command, "missing.csv"]) == main([*command, file, "--text-column", "missing"]) == 2
for command in ("discover", "suggest", "audit"):
    assert main([command, "missing.csv"]) == main([command, file, "--output", file]) == 2
for wrong in (["--epochs", "-1"], ["--template", "{text}"], ["--start-from", model, "--class-prior", '{"x": 1}']):
    assert main(["train", file, *out, *wrong]) == 2
assert main(["predict", model, file, "--min-accuracy", "0.9"]) == main(["export", model, "--output-dir", model]) == 2
"""
    heavy = ("torch", "transformers", "datasets", "sklearn", "scipy")
    assert python(trained, write_jsonl(tiny.rows()), code=code, without=heavy).stderr.count("error:") == 21


def test_the_forecast_speaks_once_and_names_a_faster_tier_only_for_a_long_wait(trained):
    def said(rows, seconds_per_row):
        clock = itertools.count(0, 100 * seconds_per_row)
        teller = forecast.Forecast(rows, 1000, "Go faster.", lambda: next(clock))
        return list(filter(None, (teller.update(100) for _ in range(rows // 100))))

    assert said(2000, 0.001) == []
    assert said(20_000, 0.01) == ["20,000 rows will take about 3 minutes."]
    assert said(200_000, 0.036) == ["200,000 rows will take up to 2 hours. Go faster."]
    classifier = load(trained, device="cpu")
    assert "--fast" in forecast.faster_way(classifier, False)
    classifier.shortcuts = "learned"
    assert forecast.faster_way(classifier, False) == ""


def test_predict_gives_the_forecast(cli, trained, write_jsonl, monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK_ROWS", 8)
    monkeypatch.setattr(forecast, "LARGE_FILE_ROWS", 20)
    assert cli("predict", trained, write_jsonl(tiny.rows(30))).err.count("30 rows will take about") == 1


@pytest.mark.parametrize("door", [load, lambda folder: FewPromptModel.from_pretrained(folder).predict(["love it"])])
def test_the_caches_of_kernels_are_bounded_unless_the_user_has_set_them(trained, monkeypatch, door):
    monkeypatch.delenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", raising=False)
    monkeypatch.setenv("LRU_CACHE_CAPACITY", "7")
    door(trained)
    assert (os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"], os.environ["LRU_CACHE_CAPACITY"]) == ("64", "7")

import pyarrow.parquet
import pytest

from hf_fewprompt import classify_file, load

from ..test_golden import CHECKPOINTS, GOLDEN


@pytest.mark.parametrize(("none_label", "expected"), [("stray", {"1", "2", "5", "stray"}), (0, {0, 1, 2, 5})])
def test_in_parquet_ratings_are_text_only_beside_a_none_label_that_is(none_label, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(CHECKPOINTS / "format_3")
    output = tmp_path / "answers.parquet"
    classify_file(load("titles", precision="fp32"), GOLDEN["titles"]["rows"], output, none_label=none_label)
    assert set(pyarrow.parquet.read_table(output)["prediction"].to_pylist()) == {*expected, None}

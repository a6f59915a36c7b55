import csv

import openpyxl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hf_fewprompt import FewPromptError
from hf_fewprompt.data.examples import Source
from hf_fewprompt.data.readers import open_table
from hf_fewprompt.data.writers import check_output, write_rows

TEXTS = st.text('ab ,;"\n=-@很é😀', min_size=1).map(str.strip).filter(bool)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".jsonl", ".json", ".parquet"])
@given(st.lists(TEXTS, min_size=1, max_size=4))
@example([";\n;"])
def test_what_is_written_reads_back(tmp_path, suffix, texts):
    rows = [{"id": "007", "text": text, "label": "x"} for text in texts]
    write_rows(tmp_path / f"out{suffix}", list(rows[0]), [rows], rows)
    source = Source.open(tmp_path / f"out{suffix}")
    assert [row.text for row in source] == texts
    assert {row["id"] for _, row in source.table.rows()} == {"007"}


def test_a_spreadsheet_runs_no_formula_and_loses_no_digit(tmp_path):
    row = {"=head": "=1+1", "mention": "@you", "number": "-5", "id": 1234567890123456789, "text": "很好\x01"}
    for name in ("out.csv", "out.xlsx"):
        write_rows(tmp_path / name, list(row), [[row]])
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbf'=head")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file))[1][:3] == ["'=1+1", "'@you", "-5"]
    header, cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active.rows
    assert {cell.data_type for cell in (*header, *cells)} == {"s"}
    assert [cell.value for cell in cells][:4] == ["=1+1", "@you", "-5", "1234567890123456789"]


def test_parquet_takes_columns_whose_type_changes(tmp_path):
    rows = [{"late": None, "mixed": 1}] * 1500 + [{"late": 2.5, "mixed": "one"}]
    write_rows(tmp_path / "out.parquet", ["late", "mixed"], [rows[:1500], rows[1500:]], rows)
    found = [row for _, row in open_table(tmp_path / "out.parquet").rows()]
    assert (found[0], found[-1]) == ({"late": None, "mixed": "1"}, {"late": 2.5, "mixed": "one"})


def test_a_text_that_excel_would_cut_is_refused(tmp_path):
    with pytest.raises(FewPromptError, match="row 1 has a cell past Excel's 32,767"):
        check_output(tmp_path / "out.xlsx", open_table([{"text": "a" * 40_000}]))

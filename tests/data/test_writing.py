import csv
import datetime
import io
import json
from decimal import Decimal

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hf_fewprompt import FewPromptError
from hf_fewprompt.data.cells import as_json, for_csv_writer
from hf_fewprompt.data.outputs import Output
from hf_fewprompt.data.readers import open_table
from hf_fewprompt.data.writers import check_fits, write_answers, write_selection

FORMATS = [".csv", ".tsv", ".xlsx", ".jsonl", ".json", ".parquet"]
TEXTS = st.text("ab1 ,;\"'\t\r\n=-+@很é😀", min_size=1).filter(str.strip)


@pytest.fixture
def passed(tmp_path):
    """Writes a source's rows with one added column, as `predict` does."""

    def write(source, suffix):
        table, output = open_table(source), Output(tmp_path / f"out{suffix}")
        write_answers(output, table, {"added": 1.0}, [[{**row, "added": 0.5} for _, row in table.rows()]])
        return output.path

    return write


def rows_in(path):
    return [{name: cell for name, cell in row.items() if name != "added"} for _, row in open_table(path).rows()]


def cells_in(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [cells[:-1] for cells in csv.reader(file)]


@pytest.mark.parametrize("second", FORMATS)
@given(first=st.sampled_from(FORMATS), texts=st.lists(TEXTS, min_size=1, max_size=4))
@example(first=".csv", texts=[";\n;", "'=1", "_x000D_", "#N/A"])
@example(first=".tsv", texts=["1\r\t"])
@example(first=".tsv", texts=["a\nb\tc"])
def test_texts_pass_through_every_pair_of_formats(tmp_path, passed, first, second, texts):
    rows = [{"id": "007", "text": text} for text in texts]
    write_selection(Output(tmp_path / f"in{first}"), open_table(rows), rows)
    assert rows_in(passed(tmp_path / f"in{first}", second)) == rows


def test_a_spreadsheet_runs_no_formula_and_loses_no_digit(passed):
    row = {"=head": "=1+1", "mention": "@you", "sum": "-2+3", "id": 1234567890123456789, "text": "很好\x01"}
    assert passed([row], ".csv").read_bytes().startswith(b"\xef\xbb\xbf'=head")
    assert cells_in(passed([row], ".csv"))[1][:3] == ["'=1+1", "'@you", "'-2+3"]
    header, cells = openpyxl.load_workbook(passed([row], ".xlsx")).active.rows
    assert {cell.data_type for cell in (*header, *cells[:-1])} == {"s"}
    assert [cell.value for cell in cells][:4] == ["=1+1", "@you", "-2+3", "1234567890123456789"]


def test_numbers_amounts_and_headings_stay_as_typed(file, passed):
    header = ["", "text", "n", "n", "a", "b", "c", "d"]
    cells = ["0", "fine", "-1.5e-05", "-2E3", "-$5.00", "-5 €", "+4917012345", "-12%"]
    assert cells_in(passed(file(f"{','.join(header)}\n{','.join(cells)}\n"), ".csv")) == [header, cells]


def test_a_sheets_cells_keep_their_kinds(tmp_path, passed):
    day, moment = datetime.date(2024, 3, 1), datetime.datetime(2024, 3, 1, 12, 30, 5)
    book = openpyxl.Workbook()
    book.active.append(["text", *"abcdefgh"])
    book.active.append(["x", day, moment, datetime.time(9, 5), datetime.timedelta(hours=26), True, 0.15, 7, "#N/A"])
    book.active["G2"].number_format, book.active["H2"].number_format = "0%", "000"
    book.save(tmp_path / "in.xlsx")
    shown = ["x", "2024-03-01", "2024-03-01 12:30:05", "09:05:00", "26:00:00", "True", "15%", "007", "#N/A"]
    assert cells_in(passed(tmp_path / "in.xlsx", ".csv"))[1] == shown
    before, after = (
        [(cell.value, cell.data_type, cell.number_format) for cell in openpyxl.load_workbook(path).active[2][:9]]
        for path in (tmp_path / "in.xlsx", passed(tmp_path / "in.xlsx", ".xlsx"))
    )
    assert after == before


def test_a_float_keeps_every_digit_in_a_sheet(passed):
    assert rows_in(passed([{"text": "a", "n": 0.1 + 0.2}], ".xlsx")) == [{"text": "a", "n": 0.1 + 0.2}]


def test_parquet_keeps_its_schema_and_values(tmp_path, passed):
    columns = {
        "text": (["a", "b"], pyarrow.large_string()),
        "big": ([2**63 + 5, 1], pyarrow.uint64()),
        "small": ([0.1, None], pyarrow.float32()),
        "price": ([Decimal("-1.50"), None], pyarrow.decimal128(10, 2)),
        "when": ([1_700_000_000_123_456_789, 0], pyarrow.timestamp("ns", "UTC")),
        "tags": ([[("k", 1)], []], pyarrow.map_(pyarrow.string(), pyarrow.int32())),
    }
    path = tmp_path / "in.parquet"
    pyarrow.parquet.write_table(pyarrow.table({name: pyarrow.array(*typed) for name, typed in columns.items()}), path)
    original = pyarrow.parquet.read_table(path)
    assert pyarrow.parquet.read_table(passed(path, ".parquet")) == original.append_column("added", [[0.5, 0.5]])
    write_selection(Output(tmp_path / "some.parquet"), open_table(path), rows_in(path)[:1])
    assert pyarrow.parquet.read_table(tmp_path / "some.parquet") == original[:1]
    assert json.loads(passed(path, ".json").read_bytes())[0]["small"] == 0.1


@pytest.mark.parametrize(
    ("first", "last", "stored"),
    [
        (None, 2.5, (None, 2.5)),
        (1, "one", ("1", "one")),
        ({}, {}, ("{}", "{}")),
        ([{}], None, ("[{}]", None)),
        (2**60 + 1, 0.5, (str(2**60 + 1), "0.5")),
        (datetime.date(2024, 3, 1), datetime.datetime(2024, 3, 1, 9), ("2024-03-01", "2024-03-01 09:00:00")),
    ],
)
@pytest.mark.parametrize("count", [1, 1024])
def test_parquet_stores_as_text_what_no_type_holds(passed, first, last, stored, count):
    found = rows_in(passed([{"text": "a", "cell": first}] * count + [{"text": "b", "cell": last}], ".parquet"))
    assert (found[0]["cell"], found[-1]["cell"]) == stored


def test_a_text_that_excel_would_cut_is_refused(tmp_path):
    with pytest.raises(FewPromptError, match="row 1 has a cell past Excel's 32,767"):
        check_fits(Output(tmp_path / "out.xlsx"), open_table([{"text": "a" * 40_000}]))


FLOATS = st.floats() | st.sampled_from([1e-06, 1e308, -0.0])


@given(st.dictionaries(st.text("a\u2028很") | st.booleans(), FLOATS))
def test_scores_are_spelled_as_other_values_are(scores):
    plain = {str(name): None if v != v else str(v) if abs(v) == float("inf") else v for name, v in scores.items()}
    assert as_json({"a": scores}) == json.dumps({"a": plain}, ensure_ascii=False).replace("\u2028", "\\u2028")
    csv.writer(line := io.StringIO()).writerow(for_csv_writer(["", *scores.values()]))
    assert line.getvalue().strip('"\r\n').split(",")[1:] == ["" if v != v else repr(v) for v in scores.values()]

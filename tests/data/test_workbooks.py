import datetime
import re
import zipfile

import openpyxl
import pytest

from hf_fewprompt import FewPromptError
from hf_fewprompt.data.examples import Source
from hf_fewprompt.data.workbooks import sheet_names

from .helpers import read, texts_in

HEADER = ("id", "text", "label")


@pytest.fixture
def workbook(tmp_path):
    def write(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "rows.xlsx")
        return tmp_path / "rows.xlsx"

    return write


def test_excels_numbers_stay_as_they_show(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the survey"])
    sheet = book.create_sheet()
    for row in (HEADER, (7, "a", 1.0), (8, "b", None), (9, 2024, 0)):
        sheet.append(row)
    sheet["A2"].number_format = "000"
    book.save(tmp_path / "rows.xlsx")
    assert repr(read(tmp_path / "rows.xlsx")) == "[('a', 1), ('b', None), ('2024', 0)]"
    assert next(Source.open(tmp_path / "rows.xlsx").table.rows())[1]["id"] == "007"


def test_positions_count_from_column_a(workbook):
    path = workbook(Rows=[(None, "text", "label"), (None, "fine", "a")])
    assert texts_in(path, text="2") == ["fine"]
    with pytest.raises(FewPromptError, match=r"Column 1 .* is empty"):
        texts_in(path, text="1")


def test_of_several_sheets_with_texts_the_user_chooses(workbook):
    path = workbook(New=[("text",), ("fresh",)], Done=[HEADER, (1, "old", "a")])
    with pytest.raises(FewPromptError, match="'New', 'Done'; choose one with --sheet"):
        texts_in(path)
    assert (texts_in(path, sheet="new"), texts_in(f"{path}:Done")) == (["fresh"], ["old"])
    with pytest.raises(FewPromptError, match="no sheet 'Other'; its sheets are 'New', 'Done'"):
        texts_in(path, sheet="Other")


def test_excels_escapes_and_errors_do_not_reach_the_model(workbook):
    path = workbook(Rows=[("text", "label"), ("one_x000D_\ntwo _xD83D__xDE00_", "#N/A"), ("#REF!", "a")])
    assert read(path) == [("one\ntwo 😀", None), ("", "a")]


def test_a_damaged_sheet_is_one_line(workbook, tmp_path):
    with zipfile.ZipFile(workbook(Rows=[HEADER, (1, "a", "b")])) as whole:
        parts = {name: whole.read(name) for name in whole.namelist()}
    with zipfile.ZipFile(tmp_path / "cut.xlsx", "w") as cut:
        for name, content in parts.items():
            cut.writestr(name, content[:-200] if name.endswith("sheet1.xml") else content)
    with pytest.raises(FewPromptError, match="not a readable Excel workbook"):
        read(tmp_path / "cut.xlsx")


def test_opendocument_reads_as_excel_does(tmp_path):
    def row(*cells):
        return f"<table:table-row><table:table-cell/>{''.join(cells)}</table:table-row>"

    word = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    number = '<table:table-cell office:value-type="float" office:value="1"/>'
    rows = row(word("text"), word("label")) + row(word("Très bien"), number)
    sheet = f'<office:spreadsheet><table:table table:name="Rows">{rows}</table:table></office:spreadsheet>'
    with zipfile.ZipFile(tmp_path / "rows.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:document-content>{sheet}</office:document-content>")
    assert repr(read(tmp_path / "rows.ods", text="2")) == "[('Très bien', 1)]"


def edited(path, part, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert old in parts[part]
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content.replace(old, new) if name == part else content)
    return path


@pytest.mark.parametrize("number_format", [27, 31, 36, 57, 58, 71])
def test_dates_in_east_asian_formats_are_dates(tmp_path, number_format):
    book = openpyxl.Workbook()
    book.active.append(["text", "day"])
    book.active.append(["a", 45351])
    book.active["B2"].number_format = "mm-dd-yy"
    book.save(tmp_path / "rows.xlsx")
    path = edited(tmp_path / "rows.xlsx", "xl/styles.xml", b'numFmtId="14"', b'numFmtId="%d"' % number_format)
    assert next(Source.open(path, required=["text"]).table.rows())[1]["day"] == datetime.date(2024, 2, 29)


@pytest.mark.parametrize("has_odd_styles", [False, True])
def test_a_merged_label_counts_in_each_of_its_rows(workbook, has_odd_styles):
    path = workbook(Rows=[("Survey",), ("text", "label"), ("a", "x"), ("b",), ("c",), ("d", "y"), (), ("e",)])
    book = openpyxl.load_workbook(path)
    for cells in ("A1:B1", "B3:B5", "A6:A7", "B6:B7"):
        book.active.merge_cells(cells)
    book.save(path)
    if has_odd_styles:
        edited(path, "xl/styles.xml", b'patternType="gray125"', b'patternType="plaid"')
        with pytest.raises(ValueError, match="stylesheet"):
            openpyxl.load_workbook(path)
    assert read(path) == [("a", "x"), ("b", "x"), ("c", "x"), ("d", "y"), ("e", None)]


@pytest.mark.parametrize("value", [b"<v/>", b"<v>0</v>", b""])
def test_a_formula_with_no_saved_value_is_refused_where_it_is_read(workbook, value):
    path = workbook(Rows=[("text", "label"), ("a", "x"), ("b", "=B2")])
    with zipfile.ZipFile(path) as archive:
        written = re.search(rb"</f>(.*?)</c>", archive.read("xl/worksheets/sheet1.xml"))[1]
    edited(path, "xl/worksheets/sheet1.xml", written, value)
    with pytest.raises(FewPromptError, match="row 3: the formula under 'label' has no saved value"):
        read(path)
    assert texts_in(path, label="none") == ["a", "b"]
    edited(path, "xl/worksheets/sheet1.xml", b"><f>B2</f>" + value, b' t="str"><f>B2</f><v></v>')
    assert read(path) == [("a", "x"), ("b", None)]


def test_sheets_with_texts_are_listed_first(workbook, file):
    assert sheet_names(workbook(Notes=[("Made in May",)], Empty=[], Rows=[HEADER, (1, "a", "b")])) == ["Rows", "Notes"]
    assert sheet_names(file("text\na\n")) == []

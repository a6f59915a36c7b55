import zipfile

import openpyxl
import pytest

from hf_fewprompt import FewPromptError
from hf_fewprompt.data.examples import Source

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

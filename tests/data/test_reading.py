import csv
import io
import json

import openpyxl
import pandas as pd
import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Image
from hypothesis import given
from hypothesis import strategies as st

from hf_fewprompt import FewPromptError
from hf_fewprompt.data.examples import LabelSet, Source

from .. import tiny

ROWS = [
    ("007", 'The café was "fine", really; no fuss', "positive"),
    ("008", "NA", "negative"),
    ("009", "Two lines,\nboth bad – £5 wasted", "negative"),
    ("010", "null", "positive"),
]
CHINESE = [("1", "这个手机很好用，屏幕清晰", "好评"), ("2", "电池太差了，一天就坏", "差评")]
HEADER = ("id", "text", "label")


def delimited(rows, separator=",", ending="\n"):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, lineterminator=ending).writerows(rows)
    return buffer.getvalue()


def read(path, encoding=None, required=("text", "label"), **columns):
    return [(row.text, row.label) for row in Source.open(path, columns, required=required, encoding=encoding)]


@pytest.fixture
def file(tmp_path):
    def write(content, name="rows.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(content.encode(encoding) if isinstance(content, str) else content)
        return tmp_path / name

    return write


@given(
    separator=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    above=st.sampled_from([[], [["Reviews, March"]], [["Reviews", "", ""], []], [["Review"]]]),
    header=st.sampled_from([HEADER, ("ID", "Text ", " LABEL"), ("id", "Review", "Sentiment")]),
    gap=st.sampled_from([[], [[]], [["", "", ""]]]),
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(file, separator, ending, encoding, above, header, gap):
    path = file(delimited([*above, header, *ROWS[:2], *gap, *ROWS[2:], *gap], separator, ending), encoding=encoding)
    assert read(path) == [row[1:] for row in ROWS]
    assert [row[header[0]] for _, row in Source.open(path).table.rows()] == ["007", "008", "009", "010"]


@pytest.mark.parametrize("encoding", ["utf-8", "gb18030", "utf-16"])
def test_chinese_in_any_usual_encoding(file, encoding):
    assert read(file(delimited([HEADER, *CHINESE]), encoding=encoding)) == [row[1:] for row in CHINESE]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("text", ["I don’t like it", "cafés", "£5"])
def test_one_late_accent_decides_the_encoding(file, text, encoding):
    assert read(file("text,label\n" + "plain words,a\n" * 20_000 + f"{text},b\n", encoding=encoding))[-1] == (text, "b")


def test_the_encoding_can_be_named(file):
    path = file("text,label\nОчень хорошо,a\n", encoding="koi8-r")
    assert read(path, encoding="koi8-r") == [("Очень хорошо", "a")]
    for wrong in ("utf-8", "no-such"):
        with pytest.raises(FewPromptError, match=f"encoding '{wrong}'"):
            read(path, encoding=wrong)


def test_every_format_gives_the_same_rows(file, tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    records = frame.to_dict("records")
    frame.to_parquet(tmp_path / "rows.parquet")
    frame.to_excel(tmp_path / "rows.XLSX", index=False, startrow=2, startcol=1, engine="openpyxl")
    named = Dataset.from_list(records).cast_column("label", ClassLabel(names=["positive", "negative"]))
    named.to_parquet(tmp_path / "named.parquet")
    DatasetDict(train=named).save_to_disk(tmp_path / "saved")
    lines = "\r\n\r\n".join(map(json.dumps, records))
    sources = [
        *(tmp_path / name for name in ("rows.parquet", "rows.XLSX", "named.parquet", "saved")),
        file(lines, "rows.jsonl", "utf-8-sig"),
        file(lines, "lines.json"),
        file(f"```jsonl\n{lines}\n```\n", "fenced.jsonl"),
        file(f"```csv\n{delimited([HEADER, *ROWS])}```".replace(" ", "\xa0"), "pasted.csv"),
        file(json.dumps(records, indent=2), "array.json"),
        file(json.dumps({"version": 1, "data": records}), "wrapped.json"),
        file(frame.to_json(), "pandas.json"),
        file(delimited([HEADER, *ROWS], "\t", "\r\n"), "excel.txt", "utf-16"),
        frame,
        named,
        records,
    ]
    for source in sources:
        assert read(source) == [row[1:] for row in ROWS], source


def test_a_hub_data_set_is_loaded_by_name_subset_and_split(monkeypatch):
    calls = []
    rows = Dataset.from_dict({"sentence": ["a", "b"], "label": [1, -1]}).cast_column(
        "label", ClassLabel(names=tiny.LABELS)
    )

    def load_dataset(name, subset, split):
        calls.append((name, subset, split))
        return rows if split else DatasetDict(train=rows, test=rows.select([0]))

    monkeypatch.setattr("datasets.load_dataset", load_dataset)
    assert read("me/set") == read("me/set:en:dev") == [("a", "positive"), ("b", None)]
    assert calls == [("me/set", None, None), ("me/set", "en", "dev")]


def test_one_column_keeps_its_commas_and_quotes(file):
    texts = ["Good, cheap, fast", '"Best" ever; really', "bad, text"]
    for path in (file("\n".join(["text", *texts])), file("\n\n".join(texts), "rows.txt")):
        assert [text for text, _ in read(path, required=["text"])] == texts


def test_an_unquoted_tsv_keeps_every_row(file):
    assert read(file('text\tlabel\n"Oh no\ta\nfine\tb\nthe end"\ta\n', "rows.tsv")) == [
        ('"Oh no', "a"),
        ("fine", "b"),
        ('the end"', "a"),
    ]


def test_research_files_load_with_column_options(file):
    lines = [f"{n}\t{n % 2}\t{n}.jpg\tI like $T$ a lot\tParis\n" for n in range(5)]
    repeated = file("index\t#1 Label\t#2 ImageID\t#3 String\t#3 String\n" + "".join(lines), "train.tsv")
    short = file("index\t#1 ImageID\t#2 String\t#2 String\n" + "".join(lines), "test.tsv")
    expected = [("I like Paris a lot", str(n % 2)) for n in range(5)]
    assert read(repeated, text="#3 String", aspect="#3 String.1", label="#1 Label") == expected
    assert read(short, text="4", aspect="5", label="2") == expected
    with pytest.raises(FewPromptError, match="one name fewer"):
        read(short)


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


def test_images_come_from_a_folder_or_an_image_column(file, tmp_path):
    (tmp_path / "shots").mkdir()
    tiny.photo("red").save(tmp_path / "shots" / "a.png")
    file("file_name,text,label\nshots\\a.png,hi,x\n,ho,y\n", "metadata.csv")
    assert [row.image for row in Source.open(tmp_path)] == [str(tmp_path / "shots" / "a.png"), None]
    column = Dataset.from_dict({"text": ["a"], "label": ["x"], "image": [tiny.photo("red")]}).cast_column(
        "image", Image()
    )
    assert next(iter(Source.open(column))).image.startswith(b"\x89PNG")


def test_spellings_of_a_label_are_one_label():
    rows = list(
        Source.open([{"text": "a", "label": label} for label in ("positive. ", "Positive", "Positive", "NEGATIVE")])
    )
    labels = LabelSet.found_in(rows, "rows")
    assert (labels.names, labels.ids(rows, "rows")) == (["NEGATIVE", "Positive"], [1, 1, 1, 0])
    assert repr(read(pd.DataFrame({"text": ["a", "b"], "label": [1, None]}))) == "[('a', 1), ('b', None)]"


def test_a_label_map_names_labels_and_merges_those_with_one_name():
    rows = list(Source.open([{"text": "a", "label": label} for label in (1, 2, 5)]))
    named = LabelSet.found_in(rows[1:], "rows", {"2": "positive", "5": "negative"})
    assert (named.labels, named.id_of("Positive", "here")) == ([5, 2], 1)
    merged = LabelSet.found_in(rows, "rows", {"1": "negative", "2": "negative", "5": "positive"})
    assert (merged.labels, merged.ids(rows, "rows")) == (["negative", "positive"], [0, 0, 1])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label\n\n", "is empty"),
        ("a.csv", "stars,words\n1,a\n", "its columns are 'stars', 'words'"),
        ("a.csv", "review,comment,label\na,b,c\n", "any of 'review', 'comment'"),
        ("a.csv", "text,text,label\na,b,c\n", "any of 'text', 'text.1'"),
        ("a.csv", "text,label\nfine,a\ngood, really,b\n", "row 3 has 3 cells"),
        ("a.csv", 'text,label\n"open,a\nfine,b\n', "row 2: its double quotes"),
        ("a.csv", f"text,label\n{'a' * 1_100_000},b\n", "row 2: a cell is past the limit"),
        ("a.jsonl", json.dumps({"text": "a" * 1_100_000, "label": "b"}), "past the limit"),
        ("a.jsonl", '{"text": "a", "label": "b"}\n{"text": \n', "line 2 is not valid JSON"),
        ("a.jsonl", '{"text": "a", "label": ["b", "c"]}', "the label must be one value"),
        ("a.xlsx", "junk", "not a readable Excel workbook"),
        ("a.parquet", "junk", "not a readable Parquet file"),
        ("a.pdf", "junk", "save it as one of"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_refused_by_cause(file, name, content, cause):
    with pytest.raises(FewPromptError) as error:
        read(file(content, name))
    assert cause in str(error.value)
    assert "\n" not in str(error.value)


def test_too_many_labels_are_refused():
    with pytest.raises(FewPromptError, match="row 1001 is past the limit of 1,000 labels"):
        LabelSet.found_in(Source.open([{"text": "a", "label": n} for n in range(1100)]), "rows")

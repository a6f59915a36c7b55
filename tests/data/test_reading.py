import bz2
import gzip
import io
import json
import lzma
import tracemalloc
import zipfile

import pandas as pd
import pyarrow
import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Image
from hypothesis import given
from hypothesis import strategies as st

from hf_fewprompt import FewPromptError
from hf_fewprompt.data import decoding
from hf_fewprompt.data.examples import Source

from .. import tiny
from .helpers import delimited, read, texts_in

ROWS = [
    ("007", 'The café was "fine", really; no fuss', "positive"),
    ("008", "NA", "negative"),
    ("009", "Two lines,\nboth bad – £5 wasted", "negative"),
    ("010", "null", "positive"),
]
HEADER = ("id", "text", "label")


@given(
    separator=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    above=st.sampled_from([[], [["Reviews, March"]], [["Reviews", "", ""], []], [["Review"]], [["Topic", "Pans"], []]]),
    header=st.sampled_from([HEADER, ("ID", "Text ", " LABEL"), ("id", "Review", "Sentiment")]),
    gap=st.sampled_from([[], [[]], [["", "", ""]]]),
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(file, separator, ending, encoding, above, header, gap):
    path = file(delimited([*above, header, *ROWS[:2], *gap, *ROWS[2:], *gap], separator, ending), encoding=encoding)
    assert read(path) == [row[1:] for row in ROWS]
    assert [row[header[0]] for _, row in Source.open(path).table.rows()] == ["007", "008", "009", "010"]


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


def test_images_come_from_a_folder_or_an_image_column(file, tmp_path):
    (tmp_path / "shots").mkdir()
    tiny.photo("red").save(tmp_path / "shots" / "a.png")
    file("file_name,text,label\nshots\\a.png,hi,x\n,ho,y\n", "metadata.csv")
    assert [row.image for row in Source.open(tmp_path)] == [str(tmp_path / "shots" / "a.png"), None]
    column = Dataset.from_dict({"text": ["a"], "label": ["x"], "image": [tiny.photo("red")]}).cast_column(
        "image", Image()
    )
    assert next(iter(Source.open(column))).image.startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label\n\n", "is empty"),
        ("a.csv", "stars,words\n1,a\n", "its columns are 'stars', 'words'"),
        ("a.csv", "review,comment,label\na,b,c\n", "any of 'review', 'comment'"),
        ("a.csv", "text,text,label\na,b,c\n", "any of 'text', 'text.1'"),
        ("a.csv", "text,label\nfine,a\ngood, really,b\n", "row 3 has 3 cells"),
        ("a.csv", "id,text,note\n1,fine,\n2,cheap, but it leaks,\n3,bad,\n", "row 3 has 4 cells"),
        ("a.csv", "text,label,note\nfine,a\ncheap, but it leaks,b\nbad,b\n", "row 3 seems to have a text that is cut"),
        ("a.csv", "text,label\nGood, really,a\nBad, sadly,b\nFine, ok,a\n", "row 2 has 3 cells"),
        ("a.csv", "text,label\na,b\nlabel,text\nb,c\n", "row 3 is a second header"),
        ("a.csv", "text,label\na,b\nＬabel,text\nb,c\n", "row 3 is a second header"),
        ("a.csv", "text,label\na,b\n _LABEL,text\nb,c\n", "row 3 is a second header"),
        ("a.csv.gz", b"\x1f\x8b\x08\x00junk", "cannot be unpacked"),
        ("a.csv", 'text,label\n"open,a\nfine,b\n', "row 2: its double quotes"),
        ("a.csv", f"text,label\n{'a' * 1_100_000},b\n", "row 2: a cell is past the limit"),
        ("a.jsonl", json.dumps({"text": "a" * 1_100_000, "label": "b"}), "past the limit"),
        ("a.jsonl", '{"text": "a", "label": "b"}\n{"text": \n', "line 2 is not valid JSON"),
        ("a.jsonl", '{"text": "a", "label": ["b", "c"]}', "the label must be one value"),
        ("a.xlsx", "junk", "not a readable Excel workbook"),
        ("a.parquet", "junk", "not a readable Parquet file"),
        ("a.pdf", "junk", "save it as one of"),
    ],
    ids=lambda value: str(value[:30]),
)
def test_a_bad_file_is_refused_by_cause(file, name, content, cause):
    with pytest.raises(FewPromptError) as error:
        read(file(content, name))
    assert cause in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("header", ["When,Message,Kind,Medium", "When,Said,Kind,Medium"])
def test_a_data_row_of_usual_names_is_not_the_header(file, header):
    path = file(f"{header}\nMay,So good,Story,Video\nJune,Too dear,Post,Photo\nJuly,Fine,Reel,Link\n")
    assert texts_in(path, **({"text": "Said"} if "Said" in header else {})) == ["So good", "Too dear", "Fine"]


def test_a_title_above_one_column_is_skipped(file):
    assert texts_in(file("# Exported: Monday\ntext\nGood, really\nBad\n")) == ["Good, really", "Bad"]


@pytest.mark.parametrize("above", ["Report,March\n", "Topic,Pans\nDate,Monday\n\n"])
def test_a_title_as_wide_as_the_table_is_skipped(file, above):
    assert read(file(f"{above}text,label\ngood,a\nbad,b\n")) == [("good", "a"), ("bad", "b")]


def test_a_label_that_is_a_usual_name_makes_no_header(file):
    with pytest.raises(FewPromptError, match="--no-header"):
        read(file("What a good post.,comment\nBuy now!,spam\n"), text="1", label="2")


def test_a_file_with_no_header_loses_no_row(file):
    rows = [row[1:] for row in ROWS]
    path = file(delimited(rows))
    for columns in ({}, {"text": "1", "label": "2"}):
        with pytest.raises(FewPromptError, match="--no-header"):
            read(path, **columns)
    assert read(path, no_header=True, text="1", label="2") == rows


def test_one_column_under_an_unknown_name_is_never_cut(file):
    texts = ["Cheap, sturdy", "Late, again", "Fine"]
    path = file("\n".join(["Svar", *texts]))
    with pytest.raises(FewPromptError, match="--no-header"):
        texts_in(path, text="1")
    assert texts_in(path, text="Svar") == texts
    assert texts_in(path, no_header=True) == ["Svar", *texts]


@pytest.mark.parametrize("separator", ",;\t")
def test_a_table_named_txt_reads_as_a_table(file, separator):
    assert read(file(delimited([HEADER, *ROWS], separator), "rows.txt")) == [row[1:] for row in ROWS]


def test_a_text_may_begin_with_a_quotation(file):
    path = file('text,label\n"Cheap" is the word,a\n"Late, again",b\n')
    assert read(path) == [('"Cheap" is the word', "a"), ("Late, again", "b")]


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("export/rows.csv", content)
        archive.writestr("__MACOSX/export/._rows.csv", "junk")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [
        (".gz", gzip.compress),
        (".bz2", bz2.compress),
        (".xz", lzma.compress),
        (".zst", lambda content: pyarrow.compress(content, "zstd", asbytes=True)),
        (".zip", zipped),
    ],
)
def test_a_compressed_file_reads_as_the_plain_one(file, suffix, pack):
    assert read(file(pack(delimited([HEADER, *ROWS]).encode()), f"rows.csv{suffix}")) == [row[1:] for row in ROWS]


def test_standard_input_is_known_by_its_content(monkeypatch):
    frame, workbook = pd.DataFrame(ROWS, columns=HEADER), io.BytesIO()
    frame.to_excel(workbook, index=False)
    table, lines = frame.to_csv(index=False).encode(), frame.to_json(orient="records", lines=True).encode()
    for content in (table, gzip.compress(table), lines, frame.to_parquet(), workbook.getvalue()):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
        assert read("-") == [row[1:] for row in ROWS]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"Good, really\nBad, sadly\n")))
    assert texts_in("-") == ["Good, really", "Bad, sadly"]


def test_an_option_that_cannot_apply_is_refused(file):
    with pytest.raises(FewPromptError, match="--sheet is for workbooks"):
        read(file("text,label\na,b\n"), sheet="March")
    with pytest.raises(FewPromptError, match="--no-header is for CSV"):
        read(file('{"text": "a", "label": "b"}', "rows.jsonl"), no_header=True)


def test_reading_needs_neither_torch_nor_transformers(python, file):
    code = """sys.argv[0] = "fewprompt"
from hf_fewprompt.data import examples, language, outputs, parquet_output, writers
print(*[row.text for row in examples.Source.open(sys.argv[1])])"""
    assert python(file("text,label\nfine,a\n"), code=code, without=["torch", "transformers"]).stdout == "fine\n"


@pytest.mark.parametrize(("name", "start"), [("a.jsonl", '{"text": "a"}\n{"text": "'), ("a.csv", 'text\n"')])
@pytest.mark.parametrize("unit", ["word ", 'é \\", '])
def test_a_huge_cell_is_refused_before_it_fills_the_memory(file, monkeypatch, name, start, unit):
    monkeypatch.setattr(decoding, "_STRETCH", 10_000)
    path = file(start + unit * 2_000_000 + '"}\n', name)
    monkeypatch.setattr(decoding, "LINES_EXAMINED", 20)
    tracemalloc.start()
    with pytest.raises(FewPromptError, match="row 2: a cell is past the limit"):
        texts_in(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 5


def test_a_long_document_on_one_line_is_read(file, monkeypatch):
    monkeypatch.setattr(decoding, "_STRETCH", 1000)
    texts = [f"第{n}个包裹到得很快，包装也很好" for n in range(2000)]
    assert texts_in(file(json.dumps([{"text": text} for text in texts], ensure_ascii=False), "a.json")) == texts

import json
import shlex

import pandas as pd
import pytest
from datasets import Dataset

import hf_fewprompt
from hf_fewprompt.data.examples import Source

from .. import tiny

WORDS = ["hate", "love", "music"]
TEXTS = [f"{other} {word} {word} {word} {word}" for word in WORDS for other in ("the", "film", "book", "phone", "food")]


def test_groups_are_named_and_train_accepts_the_printed_labels(cli, encoder_option, write_jsonl, tmp_path):
    rows = [{"id": n, "text": text, "group": "mine"} for n, text in enumerate([*TEXTS, TEXTS[0], ""])]
    file, output = write_jsonl(rows), tmp_path / "groups.csv"
    result = cli("discover", file, "--count", 3, "--output", output, "--plots", tmp_path / "plots", *encoder_option)
    sheet = pd.read_csv(output)
    assert sorted(sheet.id) == list(range(17))
    assert set(sheet.group) == {"mine"}
    assert sheet.fewprompt_group[:16].tolist() == [1] * 6 + [2] * 5 + [3] * 5
    assert sheet.iloc[16][["fewprompt_group", "group_name", "typical"]].isna().all()
    assert all(
        name.split()[0].strip(",") == text.split()[-1] for name, text in sheet[["group_name", "text"]][:16].values
    )
    assert sheet.typical[:6].tolist() == [True] * 3 + [False] * 3
    assert sheet.text[:3].is_unique
    assert (tmp_path / "plots" / "groups.png").read_bytes().startswith(b"\x89PNG")

    option, value = shlex.split(result.out.splitlines()[-1])
    assert list(json.loads(value)) == sheet.group_name.dropna().unique().tolist()
    backbone = "--backbone", encoder_option[1]
    trained = cli("train", option, value, "--unlabeled-file", output, *backbone, "--output-dir", tmp_path / "model")
    assert (trained.status, "left out" in trained.err) == (0, False)
    assert [example.is_picked for example in Source.open(output, required=["text"])][:6] == [True] * 3 + [False] * 3

    cli("discover", output, "--count", 2, "--output", tmp_path / "again.csv", *encoder_option)
    assert list(pd.read_csv(tmp_path / "again.csv")) == list(sheet)


def test_every_door_gives_the_same_groups(sentence_backbone, write_jsonl):
    table = [{"text": text} for text in TEXTS]
    doors = TEXTS, write_jsonl(table), pd.DataFrame(table), Dataset.from_list(table)
    first, *others = (hf_fewprompt.discover(rows, count=3, sentence_backbone=sentence_backbone) for rows in doors)
    assert all((rows, rows.groups, rows.labels) == (first, first.groups, first.labels) for rows in others)
    assert len(hf_fewprompt.discover(TEXTS, max_rows=6, sentence_backbone=sentence_backbone)) == 6


def test_with_a_model_the_missing_category_comes_first(sentence_backbone):
    examples = [{"text": text, "label": text.split()[-1]} for text in TEXTS[:10]]
    model = hf_fewprompt.fit(examples, backbone=sentence_backbone, epochs=1, precision="fp32")
    rows = hf_fewprompt.discover(TEXTS, model=model, count=3)
    assert {row["text"] for row in rows[:5]} == set(TEXTS[10:])
    assert list(rows.labels) == ["hate", "love", rows[0]["group_name"]]
    assert rows.groups[0]["fit"] < rows.groups[-1]["fit"] == 1
    assert "Fit" in rows.to_text()


def test_photos_alone_are_grouped(cli, encoder_option, image_text_model, write_jsonl, tmp_path):
    names = [f"{colour}{n}.png" for colour in ("red", "blue") for n in range(3)]
    for n, name in enumerate(names):
        tiny.photo(name[:-5], n).save(tmp_path / name)
    file, output = write_jsonl([{"image": name} for name in names]), tmp_path / "sub" / "groups.jsonl"
    result = cli(
        "discover", file, "--count", 2, "--image-backbone", image_text_model, "--output", output, *encoder_option
    )
    assert result.status == 0, result.err
    sheet = pd.read_json(output, lines=True)
    assert sheet.groupby("group_name").image.agg(lambda paths: {path[:6] for path in paths}).map(len).tolist() == [1, 1]
    assert all((output.parent / path).exists() for path in sheet.image)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (TEXTS, {"count": 1}, "count must be from 2"),
        (TEXTS, {"count": 16}, "15 different row.s., too few for 16"),
        (["same", "Same", ""], {}, "1 different row"),
        ([{"text": "a", "aspect": "b", "text_pair": "c"}], {}, "and not both"),
        (TEXTS, {"max_rows": 1}, "max_rows must be 2"),
        (TEXTS, {"overwrite": True}, "needs an --output"),
        (TEXTS, {"precision": "int3"}, "precision must be"),
        (TEXTS, {"image_backbone": "siglip"}, "no photos"),
    ],
)
def test_bad_input_is_refused(rows, options, message):
    with pytest.raises(hf_fewprompt.FewPromptError, match=message):
        hf_fewprompt.discover(rows, **options)

import pandas as pd
import pytest

import hf_fewprompt

from .test_discover import TEXTS

ROWS = [{"id": n, "text": text, "label": text.split()[-1]} for n, text in enumerate(TEXTS)]


def test_a_wrong_label_comes_first_and_the_file_can_be_trained_on(cli, encoder_option, write_jsonl, tmp_path):
    wrong = [{"id": n, "text": "hello love love love love", "label": "music"} for n in (20, 21, 22)]
    file, output = write_jsonl([*ROWS, *wrong, {"id": 30, "text": "hello"}]), tmp_path / "audit.xlsx"
    result = cli("audit", file, "--output", output, *encoder_option)
    assert "left out 1 row(s) with no label" in result.err
    assert "3 of 18 rows" in result.out
    sheet = pd.read_excel(output)
    assert sheet[["id", "suggested"]][:3].values.tolist() == [[20, "love"], [21, "love"], [22, "love"]]
    assert sheet.doubt.is_monotonic_decreasing
    assert sheet.doubt[2] > 0.5 > sheet.doubt[3]

    again = hf_fewprompt.audit(sheet.assign(label=sheet.suggested), sentence_backbone=encoder_option[1])
    assert list(again[0]) == list(sheet)
    assert again[0]["doubt"] < 0.5
    trained = cli("train", output, "--backbone", encoder_option[1], "--epochs", 0, "--output-dir", tmp_path / "model")
    assert "18 labelled" in trained.out


def test_two_names_for_one_label_are_pointed_out(sentence_backbone):
    more = [row | {"text": f"it {row['text']}"} for row in ROWS]
    rows = [row | {"label": "sport"} if row["label"] == "music" and n % 2 else row for n, row in enumerate(ROWS + more)]
    found = hf_fewprompt.audit(rows, sentence_backbone=sentence_backbone)
    assert [pair[:2] for pair in found.confused] == [("music", "sport")]
    assert "may be one" in found.to_text()


def test_labels_keep_their_type_and_their_columns(sentence_backbone):
    numbered = [row | {"label": row["id"] // 5} for row in ROWS]
    assert all(
        row["suggested"] == row["label"] for row in hf_fewprompt.audit(numbered, sentence_backbone=sentence_backbone)
    )
    flags = [{"text": text, "love": int("love" in text), "music": int("music" in text)} for text in TEXTS]
    rows = hf_fewprompt.audit(flags, label_column=["love", "music"], sentence_backbone=sentence_backbone)
    assert {row["text"].split()[-1]: row["suggested"] for row in rows} == {
        "hate": "none",
        "love": "love",
        "music": "music",
    }


def test_each_aspect_of_a_list_is_a_row_of_its_own(sentence_backbone):
    aspects = [{"term": "food", "label": "good"}, {"term": "film", "label": "bad"}]
    rows = [{"text": f"{word} food and film", "aspects": aspects} for word in ("the", "this")]
    found = hf_fewprompt.audit(rows, sentence_backbone=sentence_backbone)
    assert sorted((row["aspect"], row["label"]) for row in found) == [("film", "bad")] * 2 + [("food", "good")] * 2


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (TEXTS, {}, "no 'label' column"),
        (ROWS[:5], {}, "at least two labels"),
        (ROWS[:5], {"labels": ["hate", "love"]}, "at least two labels"),
        (ROWS, {"labels": ["hate", "love"]}, "'music' is not among the labels"),
    ],
)
def test_bad_input_is_refused(rows, options, message):
    with pytest.raises(hf_fewprompt.FewPromptError, match=message):
        hf_fewprompt.audit(rows, **options)

import numpy as np
import pandas as pd

from hf_fewprompt.data.examples import Source
from hf_fewprompt.inference.suggestion import uncertain_and_varied

from .. import tiny


def test_unsure_rows_come_first_and_near_copies_last():
    texts = ["the battery is so so", "the battery is so so!", "middling plot", "wonderful"]
    chances = np.array([0.5, 0.51, 0.6, 0.99])
    assert uncertain_and_varied(texts, np.stack([chances, 1 - chances], 1), 2) == [0, 2]


def test_suggestions_can_be_filled_in_and_trained_on(cli, trained, backbone, write_jsonl, tmp_path):
    known, output = tiny.rows(6), tmp_path / "next.csv"
    pool = write_jsonl([{"id": n, "text": row["text"]} for n, row in enumerate(known + tiny.rows(40, seed=3))])
    arguments = (
        "suggest",
        trained,
        pool,
        "--count",
        5,
        "--include",
        write_jsonl(known, "known.jsonl"),
        "--output",
        output,
    )
    assert cli(*arguments).status == 0
    sheet = pd.read_csv(output)
    assert sheet.label.isna().tolist() == [False] * 6 + [True] * 5
    assert sheet.text[6:].is_unique
    assert not set(sheet.text[6:]) & set(sheet.text[:6])

    sheet.fillna({"label": "positive"}).to_csv(output, index=False)
    assert "may hold labels" in cli(*arguments).err
    assert (
        "11 labelled"
        in cli("train", output, "--output-dir", tmp_path / "model", "--backbone", backbone(), "--epochs", 0).out
    )


def test_photo_paths_still_lead_to_the_photos_from_another_folder(cli, mixed_folder, write_jsonl, tmp_path):
    tiny.photo("red").save(tmp_path / "a.png")
    cli(
        "suggest",
        mixed_folder,
        write_jsonl([{"text": "love", "image": "a.png"}]),
        "--output",
        tmp_path / "sub" / "next.xlsx",
    )
    assert (tmp_path / "a.png").samefile(next(iter(Source.open(tmp_path / "sub" / "next.xlsx"))).image)


def test_included_rows_keep_their_own_columns(cli, trained, write_jsonl):
    known = write_jsonl([{"Review": "love it", "label": "positive", "note": "checked"}], "known.jsonl")
    rows = cli("suggest", trained, write_jsonl([{"id": 7, "text": "hate it"}]), "--include", known).rows()
    assert rows == [
        {"text": "love it", "label": "positive", "note": "checked"},
        {"id": 7, "text": "hate it", "label": ""},
    ]

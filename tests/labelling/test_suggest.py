import json
import shutil

import pandas as pd
import pytest
from datasets import Dataset

from hf_fewprompt import FewPromptError, FewPromptModel, suggest
from hf_fewprompt.data.examples import Source
from hf_fewprompt.labelling import suggesting

from .. import tiny
from .test_discover import TEXTS, WORDS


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
    assert rows[1].pop("guess") in tiny.LABELS
    assert rows == [
        {"text": "love it", "label": "positive", "note": "checked"},
        {"id": 7, "text": "hate it", "label": "", "picked_as": "close call"},
    ]


def test_with_no_model_each_round_learns_from_the_last(cli, encoder_option, write_jsonl, tmp_path):
    pool, first, second = write_jsonl([{"text": text} for text in TEXTS]), tmp_path / "1.csv", tmp_path / "2.csv"
    assert cli("suggest", pool, "--count", 6, "--output", first, *encoder_option).status == 0
    sheet = pd.read_csv(first)
    assert set(sheet.text[:3].str.split().str[-1]) == set(WORDS)
    assert (sheet.guess.isna().all(), set(sheet.picked_as)) == (True, {"typical"})
    sheet.assign(label=sheet.text.str.split().str[-1]).to_csv(first, index=False)

    cli("suggest", pool, "--count", 5, "--include", first, "--output", second, *encoder_option)
    both = pd.read_csv(second)
    assert (list(both), both.text.is_unique) == (["text", "label", "guess", "picked_as"], True)
    assert both.guess[6:].tolist() == both.text[6:].str.split().str[-1].tolist()
    assert "close call" in set(both.picked_as[6:])
    assert all(example.is_picked for example in Source.open(second))


def test_names_alone_give_guesses_through_every_door(cli, encoder_option, write_jsonl):
    table, options = [{"text": text} for text in TEXTS], {"labels": WORDS, "sentence_backbone": encoder_option[1]}
    rows = cli("suggest", "--labels", json.dumps(WORDS), write_jsonl(table), "--count", 3, *encoder_option).rows()
    assert sorted((row["guess"], row["text"].split()[-1]) for row in rows) == [(word, word) for word in WORDS]
    for given in (TEXTS, pd.DataFrame(table), Dataset.from_list(table)):
        assert suggest(given, count=3, **options) == suggest(None, given, count=3, **options) == rows


def test_an_option_may_stand_between_the_model_and_the_file(cli, trained, write_jsonl):
    assert len(cli("suggest", trained, "--count", 2, write_jsonl([{"text": text} for text in TEXTS])).rows()) == 2


def test_a_large_pool_is_dealt_into_parts_and_many_labelled_rows_are_thinned(sentence_backbone, monkeypatch, caplog):
    monkeypatch.setattr(suggesting, "MAX_CANDIDATES", 4)
    known = [{"text": f"it {text}", "label": text.split()[-1]} for text in TEXTS[:11]]
    with caplog.at_level("INFO", "hf_fewprompt"):
        rows = suggest([*known, *TEXTS], count=7, max_rows=10, sentence_backbone=sentence_backbone)
    assert "10 of the 11 labelled rows" in caplog.text
    assert len({row["text"] for row in rows} & set(TEXTS)) == len(rows) == 7


def test_the_users_own_guess_is_kept(trained):
    (row,) = suggest(trained, [{"text": "love", "guess": "mine"}])
    assert (row["guess"], row["fewprompt_guess"] in tiny.LABELS) == ("mine", True)
    (again,) = suggest(trained, [row])
    assert again == row


def test_random_rows_need_no_model_and_show_no_guess():
    (row,) = suggest([{"text": "love", "guess": "love", "picked_as": "typical"}], random=True)
    assert row == {"text": "love", "label": "", "guess": "", "picked_as": "random"}
    assert suggest(["love"], random=True) == [{"text": "love", "label": "", "picked_as": "random"}]


def test_picked_rows_back_no_promise_of_accuracy(cli, trained, write_jsonl):
    rows, picked = tiny.rows(120, seed=1), [row | {"picked_as": "close call"} for row in tiny.rows(40, seed=2)]
    arguments = "predict", trained, write_jsonl(rows), "--min-accuracy", 0.6, "--checked"
    assert "were picked" in cli(*arguments, write_jsonl(picked, "picked.jsonl")).err
    mixed, alone = (cli(*arguments, write_jsonl(checked, "checked.jsonl")) for checked in (rows + picked, rows))
    assert ("left out 40 row(s)" in mixed.err, mixed.status, mixed.out) == (True, 0, alone.out)


def test_a_model_whose_encoder_is_gone_still_suggests(sentence_backbone, tmp_path, caplog):
    own = shutil.copytree(sentence_backbone, tmp_path / "encoder")
    model = FewPromptModel.from_backbone(own, WORDS)
    shutil.rmtree(own)
    assert len(suggest(model, TEXTS, count=4)) == 4
    assert "by their spelling" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": WORDS}, "has its own labels"),
        ({"random": True, "sentence_backbone": "any"}, "'sentence_backbone'"),
        ({"image_backbone": "any"}, "'image_backbone'"),
    ],
)
def test_options_that_would_do_nothing_are_refused(trained, options, message):
    with pytest.raises(FewPromptError, match=message):
        suggest(trained, TEXTS, **options)


def test_a_total_under_the_labelled_rows_is_no_label(sentence_backbone, caplog):
    known = [*({"text": text, "label": text.split()[-1]} for text in TEXTS[::2]), {"text": "Total", "label": 8}]
    rows = suggest(TEXTS, include=known, labels=WORDS, count=2, sentence_backbone=sentence_backbone)
    assert {row["guess"] for row in rows[-2:]} <= set(WORDS)
    assert caplog.text.count("looks like a total") == 1


def test_pairs_are_drawn_at_random_and_still_guessed(sentence_backbone):
    pairs = [{"text": text, "text_pair": other} for text in TEXTS[::5] for other in TEXTS[::5]]
    rows = suggest(pairs, labels=["same", "different"], count=9, sentence_backbone=sentence_backbone)
    assert {row["picked_as"] for row in rows} == {"random"}
    assert [row["guess"] for row in rows if row["text"] == row["text_pair"]] == ["same"] * 3

"""The labelling loop, through the page's requests."""

import io
import re
import threading

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest

from hf_fewprompt.apps.labelling_routes import ASSETS
from hf_fewprompt.labelling.guessing import fit_guesser
from hf_fewprompt.labelling.project import features, learner

from .. import tiny
from .conftest import Visitor

NAMES = ["food", "music", "sport"]


def texts(count):
    """Each begins with its label, three times."""
    others = [(first, second) for first in tiny.WORDS[:11] for second in tiny.WORDS[:11]]
    return [" ".join([NAMES[n % 3]] * 3 + [*others[n // 3]]) for n in range(count)]


def truth(row):
    return row["text"].split()[0]


def label_some(page, count, only_random=False):
    asked = []
    for _ in range(count):
        asked.append(row := page.next(only_random))
        page.answer(row, truth(row))
    return asked


def test_rows_are_picked_with_a_guess_and_every_fifth_is_drawn_with_none(visit):
    page = visit(texts(90), NAMES)
    asked = label_some(page, 26)
    drawn = [place for place, row in enumerate(asked) if row["picked_as"] == "random"]
    assert drawn == [10, 15, 20, 25]
    assert [(asked[place]["guess"], asked[place]["chances"]) for place in drawn] == [(None, None)] * 4
    assert [asked[place]["id"] for place in drawn] == page.project.features.rows[:4].tolist()
    assert asked[0]["picked_as"] == "typical"
    assert all(row["guess"] == [page.ids[truth(row)]] for row in asked[21:25])
    assert len({row["id"] for row in asked}) == page.state["labelled"] == 26
    assert (page.state["accuracy"]["rows"], page.state["accuracy"]["value"]) == (4, 1)


def test_the_rows_that_are_next_in_the_draw_are_neither_picked_nor_shown_as_typical(visit):
    page = visit(texts(30))
    reserved = set(page.project.features.rows[:6].tolist())
    typical = {row["id"] for group in page.ask("GET", "groups", count=9)["groups"] for row in group["typical"]}
    asked = []
    while row := page.next():
        asked.append((row["picked_as"] == "random", row["id"] in reserved))
        page.answer(row, skip=True)
    assert asked == [(False, False)] * 24 + [(True, True)] * 6
    assert not typical & reserved
    assert page.state["skipped"] == len(page.find(among="skipped")) == 30


def test_a_copy_of_an_answered_row_is_not_picked(visit):
    page = visit(texts(6) * 4, NAMES)
    picked = [row["text"] for row in label_some(page, 8) if row["picked_as"] != "random"]
    assert len(picked) == len(set(picked)) > 2
    assert page.find("food")[0]["copies"] == 4


def test_accuracy_is_of_the_blind_answers_with_each_row_left_out(visit):
    page = visit(texts(90), NAMES)
    label_some(page, 9)
    asked = label_some(page, 9, only_random=True)
    for _ in range(3):
        row = page.next(only_random=True)
        page.answer(row, NAMES[NAMES.index(truth(row)) - 1])
        page.answer(row, truth(row), picked_as="reviewed")
        asked.append(row)
    interval, accuracy = binomtest(9, 12).proportion_ci(method="wilson"), page.state["accuracy"]
    assert [*accuracy.values()] == pytest.approx([12, 0.75, interval.low, interval.high], abs=1e-3)

    curve = page.ask("GET", "curve")["curve"]
    assert [point["labelled"] for point in curve["points"]] == [5, 10, 21]
    assert curve["points"][-1] == {"labelled": 21, **accuracy}
    lesson = page.project.loop.lesson()
    early = fit_guesser(lesson.vectors[:5], lesson.targets[:5], lesson.names, False, lesson.parts, start=lesson.start)
    right = early.probabilities(lesson.vectors[9:]).argmax(1) == lesson.checks[1].argmax(1)
    assert curve["points"][0]["value"] == pytest.approx(right.mean())
    assert curve["gain"]["low"] < curve["gain"]["value"] == 0.75 - curve["points"][1]["value"] < curve["gain"]["high"]


def test_more_labels_help_until_the_guesses_stop_changing(visit):
    """The labels' names say nothing, and the first half of the answers show only one of them."""
    page = visit(texts(120), ["0", "1", "2"])

    def verdict_after(rows):
        for row in rows:
            page.answer(row, str(NAMES.index(truth(row))), picked_as="random")
        return page.ask("GET", "curve")["curve"]["verdict"]

    food, music, sport = (page.find(name) for name in NAMES)
    assert verdict_after([*food[:12], *music[:6], *sport[:6]]) == "helps"
    assert verdict_after([*food[12:20], *music[6:14], *sport[6:14]]) == "levelled"


def test_undo_brings_back_the_answer_before_and_two_tabs_lose_none(visit):
    first = visit(texts(30), NAMES)
    second = Visitor(first.project, first.client, "second")
    row = first.next()
    assert second.next()["id"] != row["id"]
    one, other = first.answer(row, "food"), second.answer(row, "sport")
    assert (one["replaced"], other["replaced"]) == ([], [[first.ids["food"]]])
    assert second.answer(row, skip=True)["action"] == 0
    assert first.labels_by_text() == {row["text"]: ["sport"]}
    for _ in range(2):  # A request may be sent twice.
        second.ask("POST", "undo", {"action": other["action"]})
    assert first.labels_by_text() == {row["text"]: ["food"]}
    assert second.answer(row, skip=True, picked_as="chosen")["action"] > other["action"]
    assert (first.labels_by_text(), first.state["skipped"]) == ({}, 1)


def test_answers_from_many_threads_are_all_kept(visit):
    page = visit(texts(30), NAMES)
    threads = [threading.Thread(target=page.answer, args=[row, truth(row)]) for row in page.find()]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert visit(texts(30)).counts == dict.fromkeys(NAMES, 10)


def test_a_tab_of_another_project_changes_nothing(visit):
    page = visit(texts(6), NAMES)
    reply = page.client.delete("/api/labels/1", headers={"x-project": "an earlier one"})
    assert (reply.status_code, [*page.counts]) == (409, NAMES)


def test_labels_are_renamed_merged_removed_and_restored_with_their_rows(visit):
    page = visit([{"text": text, "label": text.split()[0]} for text in texts(12)])
    ids = page.ids
    assert page.ask("POST", "labels", {"name": " FOOD "})["label"] == ids["food"]
    page.ask("PUT", f"labels/{ids['food']}", {"name": "meals", "description": "what we eat"})
    page.ask("POST", f"labels/{ids['music']}/merge", {"into": ids["sport"]})
    page.ask("POST", f"labels/{ids['sport']}/merge", {"into": ids["food"]})
    assert page.counts == {"meals": 12}
    page.ask("POST", f"labels/{ids['sport']}/restore")
    page.ask("DELETE", f"labels/{ids['food']}")
    assert (page.counts, page.state["labelled"], truth(page.next())) == ({"sport": 8}, 8, "food")
    page.ask("POST", "labels", {"name": "Music"})
    assert "Rename that one first" in page.refusal("POST", f"labels/{ids['music']}/restore")
    assert "merge them" in page.refusal("PUT", f"labels/{ids['sport']}", {"name": "music"})


def test_bad_requests_are_refused_in_a_line_and_change_nothing(visit):
    page = visit(texts(6), NAMES)
    row, before = page.next()["id"], page.state
    answer = {"rows": [row], "labels": [1], "picked_as": "chosen"}
    for message, *request in [
        ("not in this project", "POST", "answers", answer | {"rows": [row, 5]}),
        ("has been removed", "POST", "answers", answer | {"labels": [9]}),
        ("has one label", "POST", "answers", answer | {"labels": [1, 2]}),
        ("has one label", "POST", "answers", answer | {"labels": []}),
        ("'picked_as'", "POST", "answers", answer | {"picked_as": "luck"}),
        ("'action'", "POST", "undo", {"action": 0}),
        ("'action'", "POST", "undo", {"action": 2**70}),
        ("needs a name", "POST", "labels", {"name": " "}),
        ("at most 200", "POST", "labels", {"name": "x" * 201}),
        ("at most 1,000", "POST", "labels", {"name": "x", "description": "x" * 1001}),
        ("would not be read", "POST", "labels", {"name": "nan"}),
        ("into itself", "POST", "labels/1/merge", {"into": 1}),
        ("merged or removed", "POST", "labels/1/merge", {"into": 9}),
        ("at least two labels", "POST", "finish", {"trains": True}),
    ]:
        assert message in page.refusal(*request)
    assert "not in this project" in page.refusal("GET", "rows", like=2**70)
    assert page.state | {"seconds_left": 0} == before | {"seconds_left": 0}


def test_several_labels_are_guessed_and_cannot_be_switched_off_while_a_row_has_them(visit):
    page = visit(texts(30), NAMES)
    page.ask("PUT", "settings", {"is_multi_label": True})
    page.answer(row := page.next(), "food", "music")
    page.answer(page.next())
    assert (page.counts, page.state["labelled"]) == ({"food": 1, "music": 1, "sport": 0}, 2)
    assert len(page.next()["chances"]) == 3
    assert "2 row(s) have several labels or none" in page.refusal("PUT", "settings", {"is_multi_label": False})
    assert visit(texts(30)).labels_by_text()[row["text"]] == ["food", "music"]


def test_groups_have_names_shares_and_typical_rows(visit):
    groups = visit(texts(60)).ask("GET", "groups", count=3)["groups"]
    assert [group["share"] for group in groups] == pytest.approx([1 / 3] * 3)
    assert sorted(tuple({*map(truth, group["typical"])}) for group in groups) == [(name,) for name in NAMES]
    assert all(truth(group["typical"][0]) in group["name"] for group in groups)


def test_search_goes_by_words_by_meaning_and_by_a_row_and_shows_no_guess(visit):
    page = visit([*texts(45), "屏幕很好，电池很差", "The ＳＴＲＡẞＥ is 100%_good"], NAMES)
    assert [row["number"] for row in page.find("电池 屏幕")] == [46]
    assert [row["number"] for row in page.find("strasse %_")] == [47]
    assert page.find("music food") == []
    assert {*map(truth, page.find("sport sport sport the a", by="meaning")[:5])} == {"sport"}
    first, *_ = page.find("music")
    nearest = page.find(like=first["id"])
    assert truth(nearest[0]) == "music"
    assert first not in nearest
    assert "guess" not in first
    page.answer(first, "music")
    assert [len(page.find("music", among=among)) for among in ("unlabelled", page.ids["music"], 1)] == [14, 1, 0]
    assert [row["number"] for row in page.find(start=30)] == [*range(31, 48)]


def test_a_wrong_label_is_doubted_until_it_is_reviewed(visit):
    rows = [{"text": text, "label": text.split()[0]} for text in texts(45)]
    rows[7]["label"] = "food"
    page = visit(rows)
    (row,) = page.ask("GET", "doubts")["rows"]
    assert (row["number"], row["suggested"]) == (8, [page.ids["music"]])
    page.answer(row, "food", picked_as="reviewed")
    assert page.ask("GET", "doubts")["rows"] == []


def test_only_the_photos_that_rows_name_are_served(visit, image_text_model, tmp_path, write_jsonl):
    tiny.photo("red", size=(2000, 1000)).save(tmp_path / "red.tiff")
    (tmp_path / "notes.txt").write_text("private")
    photos = ["red.tiff", "notes.txt", "gone.png", "https://example.com/a.png", None]
    file = write_jsonl([{"text": f"row {n}" * bool(n), "image": photo} for n, photo in enumerate(photos)])
    page = visit(file, image_backbone=image_text_model)
    rows = page.find()
    replies = [page.client.get(f"/photos/{row['id']}") for row in rows]
    assert [reply.status_code for reply in replies] == [200, 404, 404, 404, 404]
    assert Image.open(io.BytesIO(replies[0].content), formats=["JPEG"]).size == (1024, 512)
    assert [bool(row["problem"]) for row in rows] == [False, True, True, True, False]
    for path in ("/photos/1", "/photos/red.tiff", "/red.tiff", "/%2e%2e/demo.css", "/project.sqlite", "/docs"):
        assert page.client.get(path).status_code in (404, 422)

    tiny.photo("blue").save(tmp_path / "gone.png")
    assert visit(file, image_backbone=image_text_model).find("row 2")[0]["problem"] is None


def test_the_page_is_served_whole_and_names_no_other_site(visit):
    client = visit(texts(3)).client
    assert client.get("/").headers["content-type"].startswith("text/html")
    for file in ASSETS.iterdir():
        assert client.get(f"/{file.name}").content == file.read_bytes()
        assert not re.findall(r"https?://(?!www\.w3\.org/)|innerHTML", file.read_text(encoding="utf-8"))


def test_rows_are_asked_and_answered_while_the_learner_is_busy(visit, monkeypatch):
    page, may_learn, learn = visit(texts(30), NAMES), threading.Event(), learner.Learner.learn
    asked = [page.next()]
    monkeypatch.setattr(learner.Learner, "learn", lambda *arguments: may_learn.wait() and learn(*arguments))
    try:
        for _ in range(6):
            asked.append(page.answer(asked[-1], truth(asked[-1]), goes_on=True)["row"])
    finally:
        may_learn.set()
    assert (len({row["id"] for row in asked}), page.state["labelled"]) == (7, 6)
    assert [row["picked_as"] == "random" for row in asked] == [False] * 3 + [True] * 4


def test_answers_are_still_kept_if_learning_fails(visit, monkeypatch):
    page = visit(texts(9), NAMES)
    monkeypatch.setattr(learner.Learner, "learn", lambda *_: 1 / 0)
    label_some(page, 5)
    assert (page.state["error"], page.state["labelled"]) == ("division by zero", 5)


def test_answered_rows_are_encoded_ahead_of_the_rest(visit, monkeypatch):
    project = visit(texts(30)).project
    project.loop.close()
    cache = project.features
    cache.is_encoded[:] = False
    monkeypatch.setattr(features, "ROWS_IN_A_ROUND", 4)
    assert cache.encode_round([cache.ids[7]])
    assert np.flatnonzero(cache.is_encoded).tolist() == [7, 27, 28, 29]

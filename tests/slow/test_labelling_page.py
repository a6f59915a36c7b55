"""The labelling page, in a real browser and as a process that is killed."""

import contextlib
import csv
import json
import os
import subprocess
import sys
import threading

import httpx
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from hf_fewprompt import label, load

from .. import tiny
from ..apps.test_labelling import NAMES, texts
from ..conftest import ROOT

pytestmark = pytest.mark.slow
MARKUP = "<img src=x id=injected>"


class Page:
    def __init__(self, browser, address, size=(1280, 800)):
        self.browser, self.address = browser, address
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": size[0] < 600}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        browser.get(address)
        self.find("main h1")

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(part => part.textContent)"
        return self.browser.execute_script(script, selector)

    def wait(self, condition, seconds=30):
        WebDriverWait(self.browser, seconds, 0.05).until(lambda _: condition())

    def shows(self, selector, expected, seconds=30):
        self.wait(lambda: expected in "".join(self.texts(selector)), seconds)

    def keys(self, *keys):
        ActionChains(self.browser, 0).send_keys(*keys).perform()

    def press(self, name):
        self.browser.find_element("xpath", f"//button[normalize-space()='{name}' and not(@disabled)]").click()

    @property
    def row(self):
        self.find(".question")
        return self.texts(".question .passage")[0]

    def answer(self, *keys):
        before = self.row
        self.keys(*keys)
        self.wait(lambda: self.row != before)

    @property
    def counts(self):
        cells = self.texts("#labels li :is(bdi, span)")
        return dict(zip(cells[::2], map(int, cells[1::2]), strict=True))

    def check_is_clean(self):
        """Nothing was fetched from elsewhere, became markup, or went wrong in a script."""
        fetched = self.browser.execute_script("return performance.getEntriesByType('resource').map(one => one.name)")
        assert [url for url in fetched if not url.startswith(self.address)] == []
        assert not self.texts("#injected")
        assert [entry for entry in self.browser.get_log("browser") if entry["source"] != "network"] == []


def test_from_groups_through_the_keyboard_to_a_review(browser, sentence_backbone, tmp_path):
    with label([*texts(60), MARKUP], tmp_path, port=0, block=False, sentence_backbone=sentence_backbone) as served:
        page = Page(browser, served.url)
        page.find(".group")
        page.find(".count").send_keys(Keys.BACKSPACE * 2, "6", Keys.ENTER)
        page.wait(lambda: len(page.texts(".group")) == 6)
        for name in NAMES:
            group = browser.find_element("xpath", f"//form[.//p[starts-with(., '{name}')]]")
            group.find_element("css selector", "[type=checkbox]").click()
            group.find_element("name", "name").send_keys(Keys.CONTROL, "a", Keys.NULL, name, Keys.ENTER)
            page.wait(lambda name=name: page.counts.get(name) == 3)

        page.keys("l")
        for _ in range(10):
            name = page.row.split()[0]
            is_right = page.texts("button.proposal bdi") == [name]
            page.answer(Keys.ENTER if is_right else str(NAMES.index(name) + 1) if name in NAMES else "s")
        assert (page.texts(".reason"), page.texts("button.proposal")) == (["Random check"], [])
        drawn, before = page.row, page.texts(".figure strong")[0]
        page.keys(Keys.ENTER)  # There is no guess to accept.
        page.answer("s")
        page.answer("u")
        assert (page.row, page.texts("button.proposal"), page.texts(".figure strong")[0]) == (drawn, [], before)
        page.answer(str(NAMES.index(drawn.split()[0]) + 1))
        page.keys("a")
        page.shows("main", "from 1 random row.")

        page.keys("/")
        page.find("[type=search]").send_keys("<img", Keys.ENTER)
        page.shows("main", "1 distinct row")
        page.keys(Keys.DOWN, "n", MARKUP, Keys.ENTER)
        page.wait(lambda: page.counts.get(MARKUP) == 1)
        assert page.texts(".passage") == [MARKUP]
        page.find("#labels li:last-child button").click()
        page.find("dialog select").send_keys("food")
        page.press("Merge into it")
        page.wait(lambda: [*page.counts] == NAMES)
        page.keys("u")
        page.wait(lambda: page.counts.get(MARKUP) == 1)

        page.find("#labels li a").click()
        page.shows(".rows .passage", "food food")
        page.keys(Keys.DOWN, "3")
        page.shows("#toast", "as sport")
        page.keys("r")
        page.shows(".rows", "or is it")
        while not page.texts("[data-chosen] .passage")[0].startswith("food"):
            page.keys(Keys.DOWN)
        page.keys("1")
        page.shows(".rows", "Reviewed")
        page.check_is_clean()
        page.keys("l")
        unsaved = page.row
    page.keys("1")
    page.shows("#toast", "Not saved")
    assert page.row == unsaved


def test_several_labels_photos_and_long_chinese_texts_on_a_phone(
    browser, sentence_backbone, image_text_model, tmp_path
):
    rows = [{"text": f"{n}{tiny.CHINESE * 30}结尾", "image": tiny.photo("red", n)} for n in range(6)]
    backbones = {"sentence_backbone": sentence_backbone, "image_backbone": image_text_model}
    with label(rows, tmp_path, labels=["屏幕", "电池"], multi_label=True, port=0, block=False, **backbones) as served:
        page = Page(browser, f"{served.url}/#label/random", (375, 700))
        assert page.row.endswith("结尾")
        page.wait(lambda: page.find("img.photo").get_property("naturalWidth") == 40)
        page.answer("1", "2", Keys.ENTER)
        page.answer("2", "2", Keys.ENTER)
        page.wait(lambda: page.counts == {"屏幕": 1, "电池": 1})
        for key, selector in {"g": ".group", "f": ".primary", "a": ".verdict", "l": ".question", "/": ".rows"}.items():
            page.keys(key)
            page.find(f"main {selector}")
            assert browser.execute_script("return document.documentElement.scrollWidth") <= 375
        page.address = served.url
        page.check_is_clean()


def test_finishing_trains_a_model_while_labelling_goes_on(browser, tmp_path):
    with (ROOT / "examples" / "data" / "tickets.csv").open(encoding="utf-8") as file:
        rows = [row | {"Team": row["Team"] * (n > 1)} for n, row in enumerate(csv.DictReader(file))]
    with label(rows, tmp_path, label_column="Team", port=0, block=False) as served:
        page = Page(browser, f"{served.url}/#finish")
        page.press("Train the model")
        page.shows(".result", "Training the model")
        page.keys("l")
        page.answer("1")
        page.keys("f")
        page.shows(".result", "1 more row since")
        page.wait(lambda: "Training the model" not in page.texts(".result h2")[0], 600)
        assert page.texts(".result h2") == ["Your model is ready"], page.texts(".result")
    (answer,) = load(page.texts(".result pre")[1]).classify([rows[0]])
    assert answer["prediction"] == "Billing"


def test_a_kill_loses_no_answer_that_was_confirmed(sentence_backbone, write_jsonl, tmp_path):
    file, folder, confirmed = write_jsonl([{"text": text} for text in texts(300)]), tmp_path / "project", {}
    options = [
        "--project",
        folder,
        "--labels",
        json.dumps(NAMES),
        "--port",
        0,
        "--sentence-backbone",
        sentence_backbone,
    ]
    command, enough = [sys.executable, "-m", "hf_fewprompt", "label", file, *options], threading.Event()

    def answer_until_killed(url, tab):
        with httpx.Client(base_url=f"{url}/api", trust_env=False) as client, contextlib.suppress(httpx.TransportError):
            while row := client.post("next", json={"tab": tab}).json()["row"]:
                labels = [NAMES.index(row["text"].split()[0]) + 1]
                given = {"rows": [row["id"]], "labels": labels, "picked_as": row["picked_as"]}
                client.post("answers", json=given).raise_for_status()
                confirmed[row["id"]] = labels
                if len(confirmed) >= 20:
                    enough.set()

    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            url = process.stdout.readline().strip()
            for tab in (tabs := [threading.Thread(target=answer_until_killed, args=[url, name]) for name in "ab"]):
                tab.start()
            assert enough.wait(60)
        finally:
            process.kill()
    for tab in tabs:
        tab.join()
    assert (folder / "project.sqlite-wal").exists()  # It had no time to tidy up.
    with label(file, folder, port=0, block=False, sentence_backbone=sentence_backbone) as served:
        found = [httpx.get(f"{served.url}/api/rows?among=labelled&start={n}", trust_env=False) for n in (0, 30)]
    kept = {row["id"]: row["labels"] for reply in found for row in reply.json()["rows"]}
    assert confirmed.items() <= kept.items()

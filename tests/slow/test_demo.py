"""The demo page, in a real browser."""

import contextlib
import csv
import os
import socket
import threading
import time
from pathlib import Path

import openpyxl
import pytest

from hf_fewprompt import fit, load
from hf_fewprompt.apps.demo import Demo, launch
from hf_fewprompt.apps.jobs import Job

from .. import tiny
from ..conftest import ROOT

pytestmark = pytest.mark.slow
DATA = ROOT / "examples" / "data"


@contextlib.contextmanager
def serving(model, name, folder):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADIO_TEMP_DIR", str(folder))
        demo = Demo(load(model), name, folder)
        launch(demo.page, port)
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            demo.page.close(verbose=False)


@pytest.fixture(scope="module")
def uploads(tmp_path_factory):
    return tmp_path_factory.mktemp("uploads")


@pytest.fixture(scope="module")
def posts(tmp_path_factory, uploads):
    """A real model, which reads aspects and photos."""
    fit(DATA / "posts_train.csv", output_dir=(folder := tmp_path_factory.mktemp("demo") / "posts"))
    with serving(folder, "posts", uploads) as address:
        yield address


@pytest.fixture
def gate(monkeypatch):
    """Holds reasons, and a file after its first rows, until it is set. `stopped` has the jobs that were given up."""
    gate, report = threading.Event(), Job.report
    gate.stopped = []

    def held(job, done, total):
        report(job, done, total)
        is_watched = threading.current_thread().name.startswith("ThreadPoolExecutor")
        while is_watched and (done or total == 1) and job.is_wanted and not gate.is_set():
            time.sleep(0.05)
        gate.stopped += [job] * (not job.is_wanted)
        return job.is_wanted

    monkeypatch.setattr(Job, "report", held)
    yield gate
    gate.set()


class Page:
    def __init__(self, browser, address, size=(1100, 800)):
        self.browser, self.address = browser, address
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": size[0] < 600}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        browser.get(address)
        self.box("Text")

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(part => part.innerText)"
        return self.browser.execute_script(script, selector)

    def box(self, label):
        path = f"//label[.//span[normalize-space()='{label}']]//*[self::textarea or self::input]"
        return self.browser.find_element("xpath", path)

    def wait(self, condition):
        from selenium.common import StaleElementReferenceException
        from selenium.webdriver.support.wait import WebDriverWait

        WebDriverWait(self.browser, 30, 0.2, [StaleElementReferenceException]).until(lambda _: condition())

    def shows(self, selector, expected):
        """Returns the text of this part, once it holds what is expected."""
        self.wait(lambda: expected in "".join(self.texts(selector)))
        return "".join(self.texts(selector))

    def press(self, name):
        path = f"//button[normalize-space()='{name}' and not(@disabled) and not(ancestor::*[@aria-hidden='true'])]"
        self.browser.find_element("xpath", path).click()

    def paste(self, label, text):
        box = self.box(label)
        self.browser.execute_script("arguments[0].focus(), arguments[0].select()", box)
        self.browser.execute_cdp_cmd("Input.insertText", {"text": text})

    def choose(self, label, option):
        self.find(f"input[aria-label='{label}']").click()
        self.find(f"[role=option][aria-label='{option}']").click()
        self.find("h1").click()

    def attach(self, photo):
        self.find("input[type=file]").send_keys(str(photo))
        self.find(f"img[src*='{photo.name}']")

    def upload(self, file):
        self.press("A file")
        self.find("#upload input[type=file]").send_keys(str(file))
        self.shows("#result", "The first rows")

    def screenshot(self, name):
        """docs/demo.png is the one named "demo"."""
        if folder := os.environ.get("FEWPROMPT_SCREENSHOTS"):
            time.sleep(0.5)
            self.browser.save_screenshot(Path(folder, f"{name}.png"))


@pytest.fixture
def page(browser, posts):
    return Page(browser, posts)


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def test_a_visitor_learns_what_the_model_does_and_why_it_answers(page):
    assert page.find("h1").text == "posts"
    assert "reads a text and its photo, and answers with one of 2 labels: negative positive" in page.find(".about").text
    page.box("Text").send_keys("The speaker crackles at any volume, but the camera takes lovely pictures.")
    page.box("Aspect").send_keys("speaker")
    page.attach(DATA / "images" / "31.png")
    page.press("Classify")
    page.shows("#answer .verdict", "negative")
    reasons = page.shows("#reasons", "Why negative?")
    assert all(words in reasons for words in ("counted most", "The photo", "speaker was ____ ."))
    assert "reader" not in reasons
    assert {"speaker", "crackles"} & {*page.texts(".passage mark")}
    page.screenshot("demo")

    page.box("Text").send_keys(" <b id='injected'>")
    page.press("Classify")
    page.shows("#reasons", "<b id='injected'>")
    assert not page.texts("#injected")
    requested = page.browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert [url for url in requested if not url.startswith((page.address, "data:", "blob:"))] == []


def test_the_label_comes_before_the_reasons_which_hold_up_nobody(page, gate):
    page.paste("Text", "The strap broke in a week, and support never answered. " * 80)
    page.press("Classify")
    page.shows("#answer .verdict", "negative")
    page.shows("#reasons [aria-busy]", "Finding the words")
    page.screenshot("busy")

    first = page.browser.current_window_handle
    page.browser.switch_to.new_window()
    other = Page(page.browser, page.address)
    other.paste("Text", "The screen is bright and sharp.")
    other.press("Classify")
    other.shows("#answer .verdict", "positive")
    other.shows("#reasons [aria-busy]", "Finding the words")
    assert not gate.stopped
    page.browser.close()
    page.browser.switch_to.window(first)
    page.wait(lambda: len(set(gate.stopped)) == 1)

    page.paste("Text", "I love the camera.")
    page.press("Classify")
    page.shows("#answer .verdict", "positive")
    page.wait(lambda: len(set(gate.stopped)) == 2)
    gate.set()
    assert "strap" not in page.shows("#reasons", "Why positive?")


@pytest.mark.parametrize(("name", "content"), [("fake.png", b"only words"), ("empty.jpg", b"")])
def test_a_broken_photo_is_named_in_sight_on_a_phone(browser, posts, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    page = Page(browser, posts, (375, 560))
    page.box("Text").send_keys("The camera takes lovely pictures, but the speaker crackles.")
    page.attach(tmp_path / name)
    page.press("Classify")
    warning = page.shows(".notice", f"The image '{name}' is corrupt")
    assert "The answer uses the text alone." in warning
    assert "/" not in warning
    in_sight = "const box = arguments[0].getBoundingClientRect(); return box.top >= 0 && box.bottom <= innerHeight + 1"
    page.wait(lambda: browser.execute_script(in_sight, page.find(".notice")))
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 375
    page.screenshot("phone")


def test_an_old_answer_is_marked_when_the_input_changes(page):
    def is_marked():
        script = "return getComputedStyle(document.querySelector('#answer'), '::before').content"
        return "The input has changed" in page.browser.execute_script(script)

    page.box("Text").send_keys("The screen is bright and sharp.")
    page.press("Classify")
    page.shows("#answer .verdict", "positive")
    assert not is_marked()
    page.box("Aspect").send_keys("screen")
    page.wait(is_marked)
    page.press("Classify")
    page.shows("#reasons", "screen was")
    assert not is_marked()


def test_a_long_file_shows_its_progress_and_can_be_cancelled(page, gate, uploads, tmp_path):
    page.upload(write_csv(tmp_path / "many.csv", [["text"], *([f"Order {n} was late."] for n in range(2000))]))
    page.press("Classify the file")
    assert " of 2,000 rows done. About " in page.shows("#result", " left.")
    page.screenshot("progress")
    page.press("Cancel")
    page.shows("#result", "Cancelled")
    page.wait(lambda: gate.stopped and not list(uploads.rglob("*many-predictions*")))
    assert gate.stopped[0].done < 2000
    page.press("Classify the file")
    page.shows("#result", "rows done")


def test_a_workbook_is_read_by_choices_from_its_own_sheets_and_columns(page, tmp_path):
    book = openpyxl.Workbook()
    book.active.title = "January"
    for row in [["text", "aspect"], ["Lovely screen.", "screen"]]:
        book.active.append(row)
    later = book.create_sheet("February")
    for row in [["The lid broke, but the screen is lovely.", part] for part in ("lid", "screen")] + [[None, "lid"]]:
        later.append(row)
    book.save(tmp_path / "shop.xlsx")

    page.upload(tmp_path / "shop.xlsx")
    page.choose("Sheet", "February")
    page.shows("#result", "The lid broke")
    page.box("The first row names the columns").click()
    page.shows("#result", "rows, of 3")
    page.choose("Text column", "column 1")
    page.press("Classify the file")
    page.shows(".notice", "Choose the column that holds the aspects.")
    page.choose("Aspect column", "column 2")
    page.press("Classify the file")
    summary = page.shows("#result", "2 rows classified")
    assert "Only the sheet “February” was read, and not “January”." in summary
    assert "With a warning" in summary
    assert summary.count("1 · 50.0%") == 2
    page.screenshot("file")

    page.browser.execute_cdp_cmd("Page.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    page.find("#download").click()
    page.wait((tmp_path / "shop-predictions.csv").exists)
    assert "lid,negative," in (tmp_path / "shop-predictions.csv").read_text()


def test_each_of_several_labels_is_explained_and_is_only_text(browser, make_model, tmp_path):
    labels = [*tiny.WORDS[10:24], "<img src=x id=injected>", "${1+1} {{x}}"]
    make_model(labels=labels, mixed=True, problem_type="multi_label_classification").save_pretrained(tmp_path / "tags")
    scores = load(tmp_path / "tags").classify(["love the screen"])[0]["scores"]
    given = sorted((label for label in labels if scores[label] > 0.5), key=lambda label: -scores[label])
    assert len(given) > 1
    with serving(tmp_path / "tags", "tags", tmp_path) as address:
        page = Page(browser, address)
        page.box("Text").send_keys("love the screen")
        page.press("Classify")
        page.shows("#reasons", "counted most")
        assert page.texts(".why h2") == [f"Why {label}?" for label in given]
        assert page.texts(".tag") == labels
        assert not page.texts("#injected")
        page.screenshot("several")

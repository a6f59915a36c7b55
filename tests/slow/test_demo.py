import contextlib
import os
import shutil
import socket
import subprocess
import sys

import pytest

from hf_fewprompt import fit

from .. import tiny
from ..conftest import ROOT

pytestmark = pytest.mark.slow
DATA = ROOT / "examples" / "data"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not shutil.which("chromedriver"):
        pytest.skip("needs chromium and chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    as_root = ["--no-sandbox"] * (os.geteuid() == 0)
    for flag in (
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--window-size=1100,760",
        only_loopback,
        *quiet,
        *as_root,
    ):
        options.add_argument(flag)
    options.add_argument(f"--user-data-dir={tmp_path_factory.mktemp('profile')}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.implicitly_wait(30)
        yield driver


@contextlib.contextmanager
def serving(model):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "hf_fewprompt", "demo", str(model), "--port", str(port)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline().strip() == f"http://127.0.0.1:{port}"
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    fit(DATA / "posts_train.csv", output_dir=(folder := tmp_path_factory.mktemp("demo") / "posts"))
    with serving(folder) as found:
        yield found


class Page:
    def __init__(self, browser, address, size=(1100, 760)):
        self.browser, self.address = browser, address
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": size[0] < 600}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        browser.get(address)
        self.box("Text")

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def box(self, label):
        path = f"//label[.//span[normalize-space()='{label}']]//*[self::textarea or self::input]"
        return self.browser.find_element("xpath", path)

    def wait(self, condition):
        from selenium.common import StaleElementReferenceException
        from selenium.webdriver.support.wait import WebDriverWait

        WebDriverWait(self.browser, 30, 0.1, [StaleElementReferenceException]).until(lambda _: condition())

    def press(self, button, label, expected):
        """Returns the text of the box with this label, once it holds what is expected."""
        self.browser.find_element("xpath", f"//button[normalize-space()='{button}']").click()
        self.wait(lambda: expected in self.box(label).get_attribute("value"))
        return self.box(label).get_attribute("value")

    def attach(self, photo):
        self.find("input[type=file]").send_keys(str(photo))
        self.find(f"img[src*='{photo.name}']")


@pytest.fixture
def page(browser, address):
    return Page(browser, address)


def test_a_visitor_learns_what_the_model_does_and_why_it_answers(page):
    assert page.find("h1").text == "posts"
    assert "reads a text and its photo, and answers with one of 2 labels: negative, positive" in page.find("body").text
    page.box("Text").send_keys("The speaker crackles at any volume, but the camera takes lovely pictures.")
    page.box("Aspect").send_keys("speaker")
    page.attach(DATA / "images" / "31.png")
    assert "photo reader" in page.press("Classify", "Answer", "negative, with a confidence")
    assert page.box("The prompt").get_attribute("value").endswith("speaker was ____ .")
    reasons = page.find("#reasons").find_elements("css selector", ".highlighted, .hl")
    assert {"speaker", "crackles"} & {word.text for word in reasons}
    if screenshot := os.environ.get("FEWPROMPT_SCREENSHOT"):
        page.browser.save_screenshot(screenshot)

    page.box("Text").send_keys(" <b id='injected'>")
    page.press("Classify", "The prompt", "<b id='injected'>")
    assert not page.browser.execute_script("return document.getElementById('injected')")
    requested = page.browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert [url for url in requested if not url.startswith((page.address, "data:", "blob:"))] == []


@pytest.mark.parametrize(("name", "content"), [("fake.png", b"only words"), ("empty.jpg", b"")])
def test_a_broken_photo_is_named_in_sight_on_a_phone(browser, address, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    page = Page(browser, address, (375, 560))
    page.box("Text").send_keys("The camera takes lovely pictures, but the speaker crackles.")
    page.attach(tmp_path / name)
    warning = page.press("Classify", "Warning", f"The image '{name}' is corrupt")
    assert "The answer uses the text alone." in warning
    assert "/" not in warning
    in_sight = "const box = arguments[0].getBoundingClientRect(); return box.top >= 0 && box.bottom <= innerHeight + 1"
    page.wait(lambda: browser.execute_script(in_sight, page.box("Warning")))


def test_an_old_answer_is_marked_when_the_input_changes(page):
    page.box("Text").send_keys("The screen is bright and sharp.")
    page.press("Classify", "Answer", "positive")
    assert not page.find("#changed").is_displayed()
    page.box("Aspect").send_keys("screen")
    page.wait(page.find("#changed").is_displayed)
    page.press("Classify", "The prompt", "screen was")
    page.wait(lambda: not page.find("#changed").is_displayed())


def test_a_file_is_classified_and_summarised(page):
    page.browser.find_element("xpath", "//button[@role='tab' and normalize-space()='A file']").click()
    page.find("#upload input[type=file]").send_keys(str(DATA / "posts_test.csv"))
    page.find("#upload .filename")
    assert "model's counts" in page.press("Classify the file", "Summary", "10 rows of posts_test.csv are classified")
    page.wait(lambda: "50.0%" in page.find("#shares").text)
    assert page.find("#download a").get_attribute("download") == "posts_test-predictions.csv"


def test_every_label_shows_as_text_and_the_prompt_is_plain(browser, make_model, tmp_path):
    labels = [*tiny.WORDS[10:24], "<img src=x id=injected>", "${1+1} {{x}}"]
    make_model(labels=labels, mixed=True).save_pretrained(tmp_path)
    with serving(tmp_path) as address:
        page = Page(browser, address)
        page.box("Text").send_keys("屏幕很好")
        page.attach(DATA / "images" / "01.png")
        prompt = page.press("Classify", "The prompt", "屏幕很好")
        assert "[the photo]" in prompt
        assert not {"⟨", "[SEP]", "[CLS]", "[MASK]"} & {*prompt, *prompt.split()}
        page.wait(lambda: all(page.find("body").text.count(label) >= 2 for label in labels))
        assert not browser.execute_script("return document.getElementById('injected')")

import os
import shutil
import socket
import subprocess
import sys

import pytest

from ..conftest import ROOT

pytestmark = pytest.mark.slow
DATA = ROOT / "examples" / "data"


@pytest.fixture
def browser(tmp_path):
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
    options.add_argument(f"--user-data-dir={tmp_path / 'profile'}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.implicitly_wait(60)
        yield driver


@pytest.fixture
def page(cli, tmp_path):
    assert cli("train", DATA / "posts_train.csv", "--output-dir", tmp_path / "model").status == 0
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "hf_fewprompt", "demo", str(tmp_path / "model"), "--port", str(port)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline().strip() == f"http://127.0.0.1:{port}"
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def test_text_aspect_and_photo_give_probabilities_and_the_prompt(browser, page):
    from selenium.webdriver.support.wait import WebDriverWait

    def box(label):
        return browser.find_element(
            "xpath", f"//label[.//span[normalize-space()='{label}']]//*[self::textarea or self::input]"
        )

    def classify(expected):
        browser.find_element("xpath", "//button[normalize-space()='Classify']").click()
        WebDriverWait(browser, 60).until(
            lambda _: expected in box("The prompt that the model read").get_attribute("value")
        )

    browser.get(page)
    box("Text").send_keys("The screen is bright and sharp, but the battery is flat by lunchtime.")
    box("Aspect").send_keys("battery")
    browser.find_element("css selector", "input[type=file]").send_keys(str(DATA / "images" / "01.png"))
    browser.find_element("css selector", "img[src*='01.png']")
    classify("battery was")
    assert "⟨image" in box("The prompt that the model read").get_attribute("value")
    assert browser.find_element("css selector", "h2.output-class").text == "negative"
    if screenshot := os.environ.get("FEWPROMPT_SCREENSHOT"):
        browser.save_screenshot(screenshot)

    box("Text").send_keys(" <b id='injected'>")
    classify("<b id='injected'>")
    assert not browser.execute_script("return document.getElementById('injected')")
    requested = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert [url for url in requested if not url.startswith((page, "data:", "blob:"))] == []

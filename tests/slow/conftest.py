import shutil

import pytest

from benchmarks.browser import chromium


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromedriver"):
        pytest.skip("needs chromium and chromedriver")
    with chromium() as driver:
        driver.implicitly_wait(30)
        yield driver

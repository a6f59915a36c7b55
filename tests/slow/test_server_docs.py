"""The server's documentation, in a browser that can reach nothing else."""

import pytest

from hf_fewprompt import Classifier, serve

from ..scorers import Scripted


@pytest.mark.slow
def test_the_example_can_be_sent_from_the_page(browser):
    with serve(Classifier(scorer := Scripted()), port=0, block=False) as server:
        browser.get(server.url)
        for selector in (".opblock-post .opblock-summary-control", ".try-out__btn", ".execute"):
            browser.find_element("css selector", selector).click()
        assert '"label": "b"' in browser.find_element("css selector", ".live-responses-table .highlight-code").text
        assert scorer.texts[-1] == ["The battery lasts all week."]
        assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []

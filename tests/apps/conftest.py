import contextlib
import functools
import time

import httpx
import pytest
from fastapi.testclient import TestClient

from hf_fewprompt.apps.labelling_routes import labelling_app
from hf_fewprompt.inference.sources import Reading
from hf_fewprompt.labelling.embedding import Embedding
from hf_fewprompt.labelling.encoder import Encoder
from hf_fewprompt.labelling.project.opening import open_project


def http_client(url, **options):
    """It takes no proxy from the environment, and spends no time on loading certificates."""
    return httpx.Client(base_url=url, trust_env=False, verify=False, timeout=60, **options)


class Visitor:
    """Makes the requests of one tab of the labelling page. Labels go by their names."""

    def __init__(self, project, client, tab="first"):
        self.project, self.client, self.tab = project, client, tab

    def ask(self, method, path, body=None, **parameters):
        reply = self.client.request(method, f"/api/{path}", json=body, params=parameters)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def refusal(self, method, path, body=None, **parameters):
        reply = self.client.request(method, f"/api/{path}", json=body, params=parameters)
        assert 400 <= reply.status_code < 500
        return reply.json()["error"]

    @property
    def state(self):
        self.project.loop.lesson()
        return self.ask("GET", "state")["state"]

    @property
    def ids(self):
        return {label.name: label.id for label in self.project.labels.in_use}

    @property
    def counts(self):
        return {label["name"]: label["rows"] for label in self.state["labels"] if label["merged_into"] is None}

    def next(self, only_random=False):
        return self.ask("POST", "next", {"tab": self.tab, "only_random": only_random})["row"]

    def answer(self, row, *names, skip=False, picked_as=None, goes_on=False):
        labels, picked_as = None if skip else [self.ids[name] for name in names], picked_as or row.get("picked_as")
        given = {"rows": [row["id"]], "labels": labels, "picked_as": picked_as or "chosen"}
        return self.ask("POST", "answers", given | {"next": {"tab": self.tab} if goes_on else None})

    def find(self, query="", **parameters):
        return self.ask("GET", "rows", query=query, **parameters)["rows"]

    def labels_by_text(self):
        names = {own: name for name, own in self.ids.items()}
        return {row["text"]: [names[own] for own in row["labels"]] for row in self.find(among="labelled")}

    def written(self):
        return self.ask("POST", "finish", {"trains": False})["state"]["finished"]["file"]


@pytest.fixture(scope="session")
def made_encoder():
    return functools.cache(Encoder)


@pytest.fixture
def visit(tmp_path, sentence_backbone, made_encoder, monkeypatch):
    """Opens the project, after closing it if it is open, and waits until its rows are encoded."""
    for_rows = Encoder.for_rows.__func__
    monkeypatch.setattr(Encoder, "for_rows", functools.partial(for_rows, made_encoder))

    def open_page(rows, labels=None, multi_label=None, folder=None, image_backbone=None, **reading):
        closing.close()
        embedding = Embedding(sentence_backbone, image_backbone, precision="fp32")
        opening = open_project(rows, folder or tmp_path / "project", labels, multi_label, Reading(**reading), embedding)
        project = closing.enter_context(opening)
        while not project.features.is_encoded.all():
            assert not project.loop.error
            time.sleep(0.005)
        project.loop.notice_change()
        client = closing.enter_context(TestClient(labelling_app(project), base_url="http://127.0.0.1:7870"))
        return Visitor(project, client)

    with contextlib.ExitStack() as closing:
        open_page.close = closing.close
        yield open_page

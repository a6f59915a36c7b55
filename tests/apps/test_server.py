"""The server, over real connections to the loopback address."""

import base64
import contextlib
import gc
import io
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import huggingface_hub
import pytest
from fastapi.openapi.models import OpenAPI
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from scipy.special import softmax

import hf_fewprompt
from hf_fewprompt import Classifier, FewPromptError, serve
from hf_fewprompt.apps import intake
from hf_fewprompt.apps.server import KEY_VARIABLE
from hf_fewprompt.inference.protocol import Request
from hf_fewprompt.model.predictor import UNLIKE

from .. import tiny
from ..conftest import ROOT
from ..scorers import FINDER, Scripted, logits_of
from .conftest import http_client

PATIENCE = 30


class Served:
    def __init__(self, server, client, scorer):
        self.server, self.client, self.scorer = server, client, scorer

    def post(self, inputs, route="/", **parameters):
        return self.client.post(route, content=json.dumps({"inputs": inputs, "parameters": parameters}))

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples if sample.name == f"fewprompt_{name}")
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def wait_until_queued(self, count):
        wait_until(lambda: self.metric("queued_requests") == count)

    def begin(self, body, length=None):
        """A connection on which a request has been sent, or only the start of one."""
        connection = socket.create_connection(("127.0.0.1", self.client.base_url.port), PATIENCE)
        head = f"POST / HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length or len(body)}\r\n\r\n"
        connection.sendall(head.encode() + body)
        return connection


def wait_until(condition):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.005)


def refusal(reply):
    return f"{reply.status_code} {reply.json()['error']}"


def encoded(picture):
    picture.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


@contextlib.contextmanager
def served(model=None, **options):
    model = Classifier(scorer := Scripted(**model or {})) if isinstance(model, dict | None) else (scorer := model)
    with serve(model, port=0, block=False, **options) as server, http_client(server.url) as client:
        try:
            yield Served(server, client, scorer)
        finally:
            if isinstance(scorer, Scripted):
                scorer.go_on.set()


@pytest.fixture(scope="module")
def plain():
    with served(max_rows=20, max_bytes=50_000) as running:
        yield running


@pytest.fixture
def online(seeded, monkeypatch, tmp_path):
    """`InferenceClient` refuses even the loopback address when it is offline."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


def test_inference_client_works_unchanged(plain, online):
    classify, logits = InferenceClient(plain.server.url).text_classification, logits_of("good")
    assert [item.label for item in classify("good")] == ["b", "a", "c"]
    assert [item.score for item in classify("good", top_k=2)] == pytest.approx(softmax(logits)[[1, 0]], abs=1e-6)
    assert classify("good", top_k=1, function_to_apply="none")[0].score == logits[1]
    assert classify("zzz")[0].warning == UNLIKE
    with pytest.raises(HfHubHTTPError, match="top_k must be 1 or more"):
        classify("good", top_k=0)


def test_it_listens_on_the_loopback_address_and_only_to_its_own_user(plain):
    assert plain.server.url.startswith("http://127.0.0.1:")
    for headers in ({"host": "example.com"}, {"origin": "https://example.com"}):
        assert plain.client.post("/", json={"inputs": "good"}, headers=headers).status_code == 403


def test_whole_rows_are_those_of_classify(plain):
    texts = ["good", "zzz", "", "很好", "half an emoji \ud83d"]
    expected = Classifier(Scripted()).classify(texts, none_label="other")
    assert plain.post(texts, "/classify", none_label="other").json() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "400 The body cannot be read as JSON"),
        (b"\xff\xfe\xfd", "400 The body cannot be read as JSON"),
        (b"[" * 40_000, "400 The body cannot be read as JSON"),
        (b'{"inputs": "a", "inputs": "b"}', "400 The body cannot be read as JSON: 'inputs' is given twice"),
        (b'{"inputs": {"\\ud83d": "a"}}', "400 Input 1: the model does not read"),
        (b'{"inputs": "refuse"}', "400 That row is refused."),
        (json.dumps({"inputs": ["a"] * 21}), "413 A request has at most 20 rows."),
        (json.dumps({"inputs": "a" * 50_000}), "413 A request is at most 50,000 bytes."),
        ([b'{"inputs": "', *[b"a" * 10_000] * 6, b'"}'], "413 A request is at most 50,000 bytes."),
        (json.dumps({"inputs": ["a"] * 17, "parameters": {"explain": True}}), "413 A request for reasons has"),
        (json.dumps({"inputs": "a" * 2001, "parameters": {"explain": True}}), "413 A text to explain has"),
    ],
    ids=range(11),
)
def test_a_bad_request_is_refused_in_one_line_and_the_next_is_answered(plain, content, message):
    assert refusal(plain.client.post("/classify", content=content)).startswith(message)
    assert plain.client.post("/", content=iter([b'{"inputs"', b': "good"}'])).status_code == 200
    assert plain.metric("queued_requests") == 0


def test_too_large_a_body_is_refused_before_it_is_sent(plain):
    with plain.begin(b"", length=10**10) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_wrong_routes_and_parameters_in_the_url_are_refused(plain):
    replies = [plain.post("good", "/?top_k=1"), plain.post("good", "/predict"), plain.client.get("/classify")]
    assert [refusal(reply)[:16] for reply in replies] == ["400 Give 'top_k'", "404 Not Found", "405 Method Not A"]


def test_a_failure_is_logged_and_not_shown_to_the_client(plain, caplog):
    message = refusal(plain.post("crash"))
    assert (message[:3], "secret" in message, "a secret detail" in caplog.text) == ("500", False, True)


def test_a_full_queue_is_refused_and_a_client_that_leaves_gives_up_its_place():
    with served(max_queue=2) as running, ThreadPoolExecutor() as clients:
        first = clients.submit(running.post, "hold")
        assert running.scorer.is_held.wait(PATIENCE)
        with running.begin(b'{"inputs": "unwanted"}'):
            running.wait_until_queued(2)
            full = running.post("one more")
            assert refusal(full).startswith("429 The queue is at its limit of 2 requests")
            assert full.headers["retry-after"] == "1"
            assert running.client.get("/health").json() == {"status": "ok"}
        running.wait_until_queued(1)
        running.scorer.go_on.set()
        assert [first.result().status_code, running.post("last").status_code] == [200, 200]
        assert running.scorer.texts[1:] == [["hold"], ["last"]]
        assert [running.metric("requests_total", route="/", status=s) for s in ("200", "429", "499")] == [2, 1, 1]


def test_the_bodies_in_the_queue_are_limited_together(monkeypatch):
    monkeypatch.setattr(intake, "LARGEST_BODIES_QUEUED", 1)
    with served(max_bytes=100) as running:
        with running.begin(b" " * 90, length=100):
            running.wait_until_queued(1)
            assert refusal(running.post("good")).startswith("429 The queue is at its limit of 100 bytes")
        running.wait_until_queued(0)
        assert running.post("good").status_code == 200


def test_a_request_leaves_memory_without_waiting_for_the_garbage_collector(plain, monkeypatch, request):
    """A command collects rarely, and a request may hold many megabytes."""
    read, alive = Request.read, weakref.WeakValueDictionary()
    monkeypatch.setattr(Request, "read", lambda *given: alive.setdefault(object(), read(*given)))
    request.addfinalizer(gc.enable)
    gc.disable()
    assert [plain.post("good").status_code, plain.post(["a"] * 17, "/classify", explain=True).status_code] == [200, 413]
    with plain.begin(b'{"inputs": "hold"}'):
        assert plain.scorer.is_held.wait(PATIENCE)
        assert alive
    wait_until(lambda: not alive)


def test_a_body_that_never_ends_is_given_up(plain, monkeypatch):
    monkeypatch.setattr(intake, "UPLOAD_SECONDS", 0.01)
    with plain.begin(b"{", length=100) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_closing_finishes_what_was_accepted_and_refuses_the_rest(monkeypatch):
    monkeypatch.setattr("hf_fewprompt.apps.serving.SECONDS_TO_FINISH", 0)
    with served() as running, ThreadPoolExecutor() as clients:
        accepted = [clients.submit(running.post, "hold")]
        assert running.scorer.is_held.wait(PATIENCE)
        accepted += [clients.submit(running.post, [f"row {n}" for n in range(200)])]
        running.wait_until_queued(2)
        (closing := threading.Thread(target=running.server.close)).start()
        wait_until(lambda: running.client.get("/health").status_code == 503)
        assert refusal(running.post("late")) == "503 The server is shutting down."
        running.scorer.go_on.set()
        assert [len(reply.result().json()) for reply in accepted] == [1, 200]
        closing.join()


def test_ctrl_c_while_closing_refuses_what_is_left(monkeypatch):
    monkeypatch.setattr(intake, "time", mock.Mock(**{"sleep.side_effect": KeyboardInterrupt}))
    with served() as running, ThreadPoolExecutor() as clients:
        accepted = clients.submit(running.post, "hold")
        assert running.scorer.is_held.wait(PATIENCE)
        with pytest.raises(KeyboardInterrupt):
            running.server.close()
        assert refusal(accepted.result()) == "503 The server is shutting down."


def test_a_key_is_needed_for_all_but_health_and_the_documentation(monkeypatch, online):
    monkeypatch.setenv(KEY_VARIABLE, "sesame\n")
    with served() as running:
        for wrong in (b"", b"Bearer", b"Bearer sesam", b"Bearer sesame2", b"Basic sesame", b"Bearer \xe9"):
            asked = [("POST", "/"), ("POST", "/classify"), ("GET", "/metrics")]
            replies = [running.client.request(*request, headers={"authorization": wrong}) for request in asked]
            assert [reply.status_code for reply in replies] == [401] * 3
        proxied = {"host": "example.com"}
        assert all(running.client.get(p, headers=proxied).is_success for p in ("/health", "/docs", "/openapi.json"))
        assert InferenceClient(running.server.url, token="sesame").text_classification("good")[0].label == "b"


@pytest.mark.parametrize("key", ["", " ", "two words", "clé"])
def test_an_unusable_key_is_refused(monkeypatch, key):
    monkeypatch.setenv(KEY_VARIABLE, key)
    with pytest.raises(FewPromptError, match=f"^{KEY_VARIABLE} is blank, or has a space"):
        serve("unread")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"host": ""}, "not an address of this computer"),
        ({"host": None}, "not an address of this computer"),
        ({"host": "a..b"}, "not an address of this computer"),
        ({"port": 70_000}, "A port is a whole number"),
        ({"max_rows": 0}, "max_rows must be"),
        ({"max_bytes": "1MB"}, "max_bytes must be"),
        ({"effort": "low"}, "loaded already"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(FewPromptError, match=message):
        serve(Classifier(Scripted()), **{"port": 0, "block": False, **options})


@pytest.mark.parametrize("command", ["serve", "demo"])
def test_a_command_refuses_a_port_that_is_in_use(cli, plain, mixed_folder, command):
    result = cli(command, mixed_folder, "--port", plain.client.base_url.port)
    assert (result.status, "is in use" in result.err) == (2, True)


def test_metrics_count_rows_and_take_no_label_from_a_request():
    with served(FINDER) as running:
        running.post([{"text": text, "aspect": "it"} for text in ("good", "zzz", "")])
        running.post(["the screen", "nothing"], "/classify")
        running.client.get("/a-secret-path")
        counts = {"batch_rows_sum": 5, "batch_rows_count": 2, "out_of_scope_rows_total": 1, "warned_rows_total": 1}
        assert {name: running.metric(name) for name in counts} == counts
        assert [running.metric("predictions_total", label=label) for label in "abc"] == [0, 3, 0]
        assert running.metric("request_seconds_count", route="/classify") == 1
        assert running.metric("requests_total", route="other", status="404") == 1
        assert "secret" not in running.client.get("/metrics").text


@pytest.mark.parametrize("model", [{}, FINDER, {"roles": ("text", "text_pair", "image")}])
def test_the_documented_example_and_parameters_work(model):
    with served(model) as running:
        OpenAPI.model_validate(document := running.client.get("/openapi.json").json())
        for route in ("/", "/classify"):
            operation = document["paths"][route]["post"]
            request = operation["requestBody"]["content"]["application/json"]
            names = request["schema"]["properties"]["parameters"]["properties"]
            values = {"top_k": 1, "function_to_apply": "none", "truncation": True, "none_label": "x", "explain": False}
            (answer,) = running.post(request["example"]["inputs"], route, **{n: values[n] for n in names}).json()
            described = operation["responses"]["200"]["content"]["application/json"]["schema"]["items"]
            fields, described = (answer[0], described["items"]) if route == "/" else (answer, described)
            assert fields.keys() <= described["properties"].keys()


def test_photos_and_reasons(mixed_folder, monkeypatch):
    classifier, photo = hf_fewprompt.load(mixed_folder, precision="fp32"), tiny.photo("red")
    row = {"text": "love the screen", "aspect": "screen"}
    with served(classifier) as running:
        explained = running.post(row | {"image": encoded(photo)}, "/classify", explain=True).json()
        assert explained == classifier.classify([row | {"image": photo}], explain=True)
        assert "corrupt or not an image" in running.post(row | {"image": "AAAA"}).json()[0][0]["warning"]
        monkeypatch.setattr(intake, "MAX_PIXELS", 15_000)
        large = {"image": encoded(Image.new("1", (100, 100)))}
        assert running.post([large]).status_code == 200
        assert refusal(running.post([large] * 2)) == "413 A request's photos together have at most 15,000 pixels."
        monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
        assert running.post([large]).status_code == 413


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.slow
def test_the_command_serves_an_export_without_torch_and_finishes_on_sigterm(trained, tmp_path):
    folder = hf_fewprompt.export(trained, tmp_path / "onnx")
    command = [sys.executable, "-X", "importtime", "-m", "hf_fewprompt", "serve", str(folder), "--port", "0"]
    with (
        (log := tmp_path / "log").open("w") as errors,
        subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=errors, text=True) as process,
    ):
        try:
            with http_client(process.stdout.readline().strip()) as client:
                running, body = Served(None, client, None), json.dumps({"inputs": "love love"}).encode()
                with running.begin(body[:5], len(body)) as connection:
                    running.wait_until_queued(1)
                    process.send_signal(signal.SIGTERM)
                    wait_until(lambda: client.get("/health").status_code == 503)
                    process.send_signal(signal.SIGTERM)
                    connection.sendall(body[5:])
                    reply = connection.makefile("rb").read()
            assert json.loads(reply.partition(b"\r\n\r\n")[2])[0][0]["label"] == "positive"
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
    assert not {line.split("|")[-1].strip() for line in log.read_text().splitlines()} & {"torch", "transformers"}

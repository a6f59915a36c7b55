import os
import signal
import socket

import pytest
from fastapi import FastAPI, Request
from fastapi.testclient import TestClient

from hf_fewprompt import FewPromptError
from hf_fewprompt.apps.guards import Guard
from hf_fewprompt.apps.serving import listen, stopping_on_signals

OWN = "http://127.0.0.1:7870"


def guarded(**options):
    app = FastAPI()

    @app.api_route("/{path:path}", methods=["GET", "POST"])
    async def read(request: Request):
        await request.body()
        return "served"

    return TestClient(Guard(app, max_bytes=100, **options), base_url=OWN)


@pytest.fixture(scope="module")
def client():
    return guarded()


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"origin": OWN, "sec-fetch-site": "same-origin"},
        {"host": "localhost:9000", "origin": "http://localhost:9000"},
        {"host": "[::1]:7870", "sec-fetch-site": "none"},
    ],
)
def test_the_page_itself_and_programs_on_this_computer_are_served(client, headers):
    reply = client.post("/api", headers=headers)
    assert reply.json() == "served"
    assert "default-src 'self'" in reply.headers["content-security-policy"]
    assert "access-control-allow-origin" not in reply.headers


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize(
    "headers",
    [
        {"host": "example.com:7870"},
        {"host": "example.com:7870", "origin": "http://example.com:7870", "sec-fetch-site": "same-origin"},
        {"host": "127.0.0.1.example.com"},
        {"host": "localhost:7870@example.com"},
        {"host": ""},
        {"origin": "https://example.com"},
        {"origin": "http://127.0.0.1:8888"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"},
        {"sec-fetch-site": "same-site", "sec-fetch-dest": "iframe"},
    ],
)
def test_other_hosts_and_other_sites_are_refused(client, method, headers):
    assert [client.request(method, path, headers=headers).status_code for path in ("/", "/api")] == [403, 403]


def test_a_link_from_elsewhere_opens_the_page_and_nothing_else(client):
    link = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    asked = [("GET", "/"), ("GET", "/api"), ("POST", "/")]
    assert [client.request(*request, headers=link).status_code for request in asked] == [200, 403, 403]


def test_a_server_for_other_computers_takes_any_name_but_no_other_site():
    client, host = guarded(any_host=True), {"host": "example.com"}
    origins = [{}, {"origin": "https://example.com"}, {"origin": "https://example.org"}]
    assert [client.post("/api", headers=host | origin).status_code for origin in origins] == [200, 200, 403]


def test_a_body_must_be_within_the_limit_even_if_it_comes_in_chunks(client):
    bodies = [b"x" * 100, b"x" * 101, iter([b"x" * 50] * 2), iter([b"x" * 50] * 3)]
    assert [client.post("/api", content=body).status_code for body in bodies] == [200, 413, 200, 413]


def test_a_port_that_is_taken_is_refused_only_if_it_was_asked_for():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with listen(None, port) as other:
            assert other.getsockname()[0] == "127.0.0.1"
            assert other.getsockname()[1] != port
        with pytest.raises(FewPromptError, match=f"Port {port} is in use"):
            listen(port, 0)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_kill_is_taken_as_ctrl_c_only_while_serving():
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt), stopping_on_signals():
        signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) == before


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_second_kill_does_not_end_the_cleaning_up():
    with stopping_on_signals():
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_IGN

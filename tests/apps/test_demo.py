import os
import signal
import socket
import subprocess
import sys

import pillow_heif
import pytest
from gradio_client import Client, handle_file

from .. import tiny
from ..conftest import ROOT


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.slow
@pytest.mark.parametrize(("stop", "suffix"), [("SIGINT", "png"), ("SIGTERM", "heic")])
def test_uploaded_photos_are_gone_when_the_demo_stops(mixed_folder, tmp_path, monkeypatch, stop, suffix):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    photo, temporary = tmp_path / f"private.{suffix}", tmp_path / "temporary"
    pillow_heif.register_heif_opener()
    tiny.photo("red").save(photo)
    temporary.mkdir()

    def copies():
        return [file for file in temporary.rglob("*") if file.is_file() and file.read_bytes() == photo.read_bytes()]

    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "hf_fewprompt", "demo", str(mixed_folder), "--port", str(port)]
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env={**os.environ, "TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
        text=True,
        # A test run in the background would pass on that it ignores Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as server:
        try:
            client = Client(server.stdout.readline().strip(), verbose=False, analytics_enabled=False)
            _, reasons = client.predict("love it", "screen", handle_file(photo), api_name="/classify")
            client.close()
            assert "[the photo]" in reasons
            assert copies()
            server.send_signal(getattr(signal, stop))
            assert server.wait(60) == 0
        finally:
            server.kill()
    assert not copies()

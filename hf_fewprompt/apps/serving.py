"""Serves an ASGI app on the loopback address, from a thread of its own."""

import contextlib
import errno
import signal
import socket
import threading
import time
from collections.abc import Iterator

import uvicorn
from starlette.types import ASGIApp

from ..model.errors import FewPromptError

LOOPBACK = "127.0.0.1"
HIGHEST_PORT = 65535
SECONDS_TO_FINISH = 5


def listen(port: int | None, usual: int) -> socket.socket:
    """Takes the port before any long work. With none it is the usual one, or else any that is free, as with 0."""
    if port is not None and not (isinstance(port, int) and 0 <= port <= HIGHEST_PORT):
        raise FewPromptError(f"A port is a whole number up to {HIGHEST_PORT}, not {port!r}.")
    try:
        return socket.create_server((LOOPBACK, usual if port is None else port))
    except OSError as error:
        if port is None:
            return listen(0, usual)
        fault = "is in use" if error.errno == errno.EADDRINUSE else "cannot be used"
        raise FewPromptError(f"Port {port} {fault}; choose another with --port.") from error


@contextlib.contextmanager
def serving(app: ASGIApp, listener: socket.socket) -> Iterator[str]:
    """Yields the address once it answers."""
    # Or a reply's body would wait up to 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    quiet = {"log_config": None, "access_log": False}
    config = uvicorn.Config(app, lifespan="off", ws="none", timeout_graceful_shutdown=SECONDS_TO_FINISH, **quiet)  # type: ignore[arg-type]
    server = uvicorn.Server(config)
    (thread := threading.Thread(target=server.run, args=[[listener]], daemon=True)).start()
    try:
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        yield f"http://{LOOPBACK}:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()


@contextlib.contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Makes a closed terminal or a `kill` clean up as Ctrl-C does. One that `nohup` ignores stays ignored."""
    stops = (getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name))
    with contextlib.ExitStack() as restoring:
        for stop in (stop for stop in stops if signal.getsignal(stop) == signal.SIG_DFL):
            restoring.callback(signal.signal, stop, signal.signal(stop, signal.default_int_handler))
        yield

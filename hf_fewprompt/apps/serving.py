"""Serves an ASGI app from a thread of its own, on the loopback address unless another is asked for."""

import atexit
import contextlib
import errno
import signal
import socket
import threading
import time
from collections.abc import Iterator
from typing import Self

import uvicorn
from starlette.types import ASGIApp

from ..model.errors import FewPromptError

LOOPBACK = "127.0.0.1"
HIGHEST_PORT = 65535
SECONDS_TO_FINISH = 5
# Longer than clients and load balancers keep an idle connection, or a request could be sent on one as it closes.
IDLE_SECONDS = 75


class Server:
    """A server that is running. As a context manager, it closes at the end of the block.

    Attributes:
        url: Its address.
    """

    def __init__(self, url: str, closing: contextlib.ExitStack) -> None:
        self.url, self._closing, self._closed = url, closing, threading.Event()
        atexit.register(self.close)  # This also keeps the server alive when nothing else refers to it.

    def wait(self) -> None:
        """Returns when the server is closed, or on Ctrl-C."""
        with contextlib.suppress(KeyboardInterrupt):
            while not self._closed.wait(0.5):  # On Windows, a wait with no end cannot be interrupted.
                pass

    def close(self) -> None:
        """Stops the server, and the work behind it."""
        self._closing.close()
        self._closed.set()
        atexit.unregister(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def listen(port: int | None, usual: int = 0, host: str = LOOPBACK) -> socket.socket:
    """Takes the port before any long work. With none it is the usual one, or else any that is free, as with 0."""
    if port is not None and not (isinstance(port, int) and 0 <= port <= HIGHEST_PORT):
        raise FewPromptError(f"A port is a whole number up to {HIGHEST_PORT}, not {port!r}.")
    family = socket.AF_INET6 if ":" in str(host) else socket.AF_INET
    wrong_host = FewPromptError(f"The host {host!r} is not an address of this computer.")
    if not host:  # As from a variable that is not set. To a socket, it means every address.
        raise wrong_host
    try:
        address = socket.getaddrinfo(host, None, family)[0][4][0]
    except (OSError, UnicodeError, TypeError) as error:
        raise wrong_host from error
    try:
        return socket.create_server((address, usual if port is None else port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRNOTAVAIL:
            raise wrong_host from error
        if port is None:
            return listen(0, usual, host)
        fault = "is in use" if error.errno == errno.EADDRINUSE else "cannot be used"
        raise FewPromptError(f"Port {port} {fault}; choose another with --port.") from error


@contextlib.contextmanager
def serving(app: ASGIApp, listener: socket.socket) -> Iterator[str]:
    """Yields the address once it answers."""
    # Or a reply's body would wait up to 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    config = uvicorn.Config(
        app,
        http="h11",  # httptools is faster, but reads headers of any size into memory.
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=SECONDS_TO_FINISH,
    )
    server, (host, port, *_) = uvicorn.Server(config), listener.getsockname()
    (thread := threading.Thread(target=server.run, args=[[listener]], daemon=True)).start()
    try:
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        server.should_exit = True
        thread.join()


@contextlib.contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Makes a closed terminal or a `kill` clean up as Ctrl-C does. One that `nohup` ignores stays ignored."""

    def interrupt(*received: object) -> None:
        for stop in stops:  # A launcher may pass on a signal that has already come, which must not end the cleaning up.
            signal.signal(stop, signal.SIG_IGN)
        raise KeyboardInterrupt

    names = ("SIGTERM", "SIGHUP", "SIGBREAK") if threading.current_thread() is threading.main_thread() else ()
    known = (getattr(signal, name) for name in names if hasattr(signal, name))
    stops = [stop for stop in known if signal.getsignal(stop) == signal.SIG_DFL]
    with contextlib.ExitStack() as restoring:
        for stop in stops:
            restoring.callback(signal.signal, stop, signal.signal(stop, interrupt))
        yield

"""Keeps a server on this computer to its own user: any page in their browser can send requests to it."""

import re
from collections.abc import Mapping

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, since a tunnel may give another.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_RESPONSE_HEADERS = {
    # The page loads nothing from elsewhere, cannot be framed, and cannot turn a text into markup.
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class LocalOnly:
    """ASGI middleware that refuses other Host names, other sites' requests, and bodies over `max_bytes`."""

    def __init__(self, app: ASGIApp, max_bytes: int = 2**20) -> None:
        self.app, self.max_bytes = app, max_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        refusal = None if scope["type"] == "lifespan" else self._refusal(scope, Headers(scope=scope))
        await (JSONResponse({"error": refusal[1]}, refusal[0]) if refusal else self.app)(scope, receive, send_guarded)

    def _refusal(self, scope: Scope, headers: Mapping[str, str]) -> tuple[int, str] | None:
        # Another site can make its own name lead here, and is then no other site to the browser.
        if not _LOOPBACK_HOST.fullmatch(host := headers.get("host", "")):
            return 403, "This server answers only to 127.0.0.1 and localhost."
        # A link from elsewhere, such as a notebook, may open the page. Whoever made the link cannot read it.
        is_visit = (scope.get("method"), scope["path"], headers.get("sec-fetch-dest")) == ("GET", "/", "document")
        is_own = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        if not (is_own or is_visit) or headers.get("origin", f"http://{host}") != f"http://{host}":
            return 403, "Requests from other sites are refused."
        if "transfer-encoding" in headers:
            return 411, "A request must say how long it is."
        if int(headers.get("content-length", 0)) > self.max_bytes:
            return 413, f"A request is at most {self.max_bytes:,} bytes."
        return None

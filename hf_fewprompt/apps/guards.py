"""Keeps a server on this computer to its own user: any page in their browser can send requests to it."""

import re
from collections.abc import Mapping

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, since a tunnel may give another.
_LOOPBACK_HOST = re.compile(r"(127(\.\d{1,3}){3}|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_PAGES = ("/", "/docs")
# A page loads nothing from elsewhere, and cannot be framed.
_POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
_NO_TEXT_AS_MARKUP = "require-trusted-types-for 'script'"
_RESPONSE_HEADERS = [
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


class Guard:
    """ASGI middleware that refuses other Host names, other sites' requests, and bodies over `max_bytes`.

    Args:
        any_host: Answers to every name, as a server must that other computers reach.
        page_policy: What its pages may do, as further directives of their Content Security Policy.
    """

    def __init__(
        self, app: ASGIApp, max_bytes: int = 2**20, any_host: bool = False, page_policy: str = _NO_TEXT_AS_MARKUP
    ) -> None:
        self.app, self.max_bytes, self.any_host = app, max_bytes, any_host
        self.headers = [(b"content-security-policy", (_POLICY + page_policy).encode()), *_RESPONSE_HEADERS]
        self.too_large = 413, f"A request is at most {max_bytes:,} bytes."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def receive_guarded() -> Message:
            """A body that comes in chunks does not say how long it is."""
            nonlocal received
            received += len((message := await receive()).get("body", b""))
            if received > self.max_bytes:
                raise HTTPException(*self.too_large)
            return message

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *self.headers]
            await send(message)

        refusal = None if scope["type"] == "lifespan" else self._refusal(scope, dict(Headers(scope=scope).items()))
        app = JSONResponse({"error": refusal[1]}, refusal[0]) if refusal else self.app
        await app(scope, receive_guarded, send_guarded)

    def _refusal(self, scope: Scope, headers: Mapping[str, str]) -> tuple[int, str] | None:
        # Another site can make its own name lead here, and is then no other site to the browser.
        if not (_LOOPBACK_HOST.fullmatch(host := headers.get("host", "")) or self.any_host):
            return 403, "This server answers only to 127.0.0.1 and localhost."
        # A link from elsewhere, such as a notebook, may open the page. Whoever made the link cannot read it.
        is_visit = (scope.get("method"), headers.get("sec-fetch-dest")) == ("GET", "document")
        is_own = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        is_own_origin = headers.get("origin") in (None, f"http://{host}", f"https://{host}")
        if not (is_own_origin and (is_own or (is_visit and scope["path"] in _PAGES))):
            return 403, "Requests from other sites are refused."
        return self.too_large if int(headers.get("content-length", 0)) > self.max_bytes else None
